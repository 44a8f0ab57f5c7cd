//! Puts, gets and accumulates. Plain items in mapped memory take a short way, and all others the engine's.

use tagrail::datatype::{Element, Source, Target};
use tagrail::engine;
use tagrail::memory::Region;
use tagrail::window::{Access, Change, Control, Update};

use super::*;
use crate::objects::request;

/// Where a request's handle goes.
type Place<'a> = &'a Cell<RequestHandle>;

/// A buffer, a count and a datatype.
#[derive(Clone, Copy)]
struct Items(Buffer, i64, DatatypeHandle);

/// The target's side of an access.
#[derive(Clone, Copy)]
struct Aim {
    win: WinHandle,
    rank: c_int,
    displacement: i64,
    count: i64,
    datatype: DatatypeHandle,
}

#[inline(always)]
pub(super) fn target(rank: c_int) -> Result<u32> {
    rank.try_into().map_err(|_| failure!(MPI_ERR_RANK, "the target is rank {rank}, but ranks count from 0"))
}

impl Items {
    fn source(self) -> Result<Source> {
        self.2.source(self.0, self.1)
    }

    fn target(self) -> Result<Target> {
        self.2.target(self.0, self.1)
    }

    /// Refuses items of another type than the target's. Integers of one size are taken for names of the same.
    fn check_elements(self, element: Option<Element>) -> Result<Self> {
        let (Self(_, count, datatype), kind) = (self, |it: Element| (it.size(), it.is_discrete()));
        let suits = count == 0
            || datatype.layout()?.size() == 0
            || datatype.layout()?.uniform_element().map(kind) == element.map(kind);
        ensure!(
            suits,
            MPI_ERR_TYPE,
            "an accumulate needs the same predefined type at the origin and at the target"
        );
        Ok(self)
    }
}

impl Aim {
    /// The memory of `items`, if they are plain and like the target's.
    #[inline(always)]
    fn plain(self, Items(buffer, count, datatype): Items) -> Option<Region> {
        datatype.plain(buffer, count).filter(|_| count == self.count && datatype == self.datatype)
    }

    /// The target's words and memory, if it is mapped and the call needs no request.
    #[inline(always)]
    fn mapped(self, bytes: usize, request: Option<Place>) -> Option<(&'static Control, Region)> {
        self.win.shortcut().filter(|_| request.is_none())?.core.reach(
            self.rank.cast_unsigned(),
            self.displacement,
            bytes,
        )
    }

    #[inline(always)]
    fn put(self, origin: Items, request: Option<Place>) -> Result {
        if let Some(data) = self.plain(origin)
            && let Some((control, room)) = self.mapped(data.bytes(), request)
        {
            return Ok(Access::Put(data.into()).apply_plainly(control, room)?);
        }
        self.start(request, move || origin.source().map(Access::Put))
    }

    #[inline(always)]
    fn get(self, origin: Items, request: Option<Place>) -> Result {
        if let Some(into) = self.plain(origin)
            && let Some((control, room)) = self.mapped(into.bytes(), request)
        {
            return Ok(Access::Get(into.into()).apply_plainly(control, room)?);
        }
        self.start(request, move || origin.target().map(Access::Get))
    }

    #[inline(always)]
    fn update(self, origin: Items, result: Option<Items>, op: OpHandle, request: Option<Place>) -> Result {
        let change = op.change()?;
        ensure!(
            change != Change::Keep || result.is_some(),
            MPI_ERR_OP,
            "MPI_NO_OP needs a call with a result"
        );
        let origin = (change != Change::Keep).then_some(origin);
        let (data, into) = (origin.map(|items| self.plain(items)), result.map(|items| self.plain(items)));
        if !matches!((data, into), (Some(None), _) | (_, Some(None)))
            && let (data, into) = (data.flatten(), into.flatten())
            && let Some((control, room)) = data.or(into).and_then(|items| self.mapped(items.bytes(), request))
            && let Some(element) = self.datatype.element()
        {
            let (data, result) = (data.map_or(Source::EMPTY, Source::from), into.map(Target::from));
            return Ok(Access::Update { update: Update::new(change, element)?, data, result }
                .apply_plainly(control, room)?);
        }
        self.start(request, move || {
            let layout = self.layout()?;
            let element = layout.uniform_element();
            if self.count == 0 || layout.size() == 0 {
                return origin.map_or(Ok(Source::EMPTY), Items::source).map(Access::Put);
            }
            let update = Update::new(
                change,
                element.ok_or_else(|| failure!(MPI_ERR_TYPE, "an accumulate needs elements of one type"))?,
            )?;
            let data = origin.map_or(Ok(Source::EMPTY), |origin| origin.check_elements(element)?.source())?;
            let result = result.map(|result| result.check_elements(element)?.target()).transpose()?;
            Ok(Access::Update { update, data, result })
        })
    }

    fn layout(self) -> Result<&'static tagrail::datatype::Datatype> {
        if self.count == 0 && self.datatype == MPI_DATATYPE_NULL { MPI_BYTE } else { self.datatype }
            .committed()
    }

    #[inline(never)]
    fn start(self, request: Option<Place>, access: impl FnOnce() -> Result<Access>) -> Result {
        let Self { win, rank, displacement, count, .. } = self;
        let (window, mut started) = (win.get()?, None);
        if rank != MPI_PROC_NULL {
            let (access, count) = (access()?, argument::count(count, "target_count")?);
            let is_address = window.flavor == MPI_WIN_FLAVOR_DYNAMIC;
            ensure!(
                displacement >= 0 || is_address,
                MPI_ERR_DISP,
                "the displacement is {displacement}, but it cannot be negative"
            );
            let place = engine::Place { rank: target(rank)?, displacement, count, datatype: self.layout()? };
            started = window.engine.access(&window.core, place, access, request.is_some())?;
        }
        request.inspect(|place| place.set(request::started(started, win.cast())));
        Ok(())
    }
}

#[inline(always)]
pub fn put(
    origin: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    rank: c_int,
    displacement: i64,
    target_count: i64,
    target_type: DatatypeHandle,
    win: WinHandle,
) -> Result {
    Aim { win, rank, displacement, count: target_count, datatype: target_type }
        .put(Items(origin, count, datatype), None)
}

pub fn rput(
    origin: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    rank: c_int,
    displacement: i64,
    target_count: i64,
    target_type: DatatypeHandle,
    win: WinHandle,
    request: Place,
) -> Result {
    Aim { win, rank, displacement, count: target_count, datatype: target_type }
        .put(Items(origin, count, datatype), Some(request))
}

#[inline(always)]
pub fn get(
    origin: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    rank: c_int,
    displacement: i64,
    target_count: i64,
    target_type: DatatypeHandle,
    win: WinHandle,
) -> Result {
    Aim { win, rank, displacement, count: target_count, datatype: target_type }
        .get(Items(origin, count, datatype), None)
}

pub fn rget(
    origin: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    rank: c_int,
    displacement: i64,
    target_count: i64,
    target_type: DatatypeHandle,
    win: WinHandle,
    request: Place,
) -> Result {
    Aim { win, rank, displacement, count: target_count, datatype: target_type }
        .get(Items(origin, count, datatype), Some(request))
}

#[inline(always)]
pub fn accumulate(
    origin: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    rank: c_int,
    displacement: i64,
    target_count: i64,
    target_type: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
) -> Result {
    Aim { win, rank, displacement, count: target_count, datatype: target_type }.update(
        Items(origin, count, datatype),
        None,
        op,
        None,
    )
}

pub fn raccumulate(
    origin: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    rank: c_int,
    displacement: i64,
    target_count: i64,
    target_type: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
    request: Place,
) -> Result {
    Aim { win, rank, displacement, count: target_count, datatype: target_type }.update(
        Items(origin, count, datatype),
        None,
        op,
        Some(request),
    )
}

#[inline(always)]
pub fn get_accumulate(
    origin: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    result: Buffer,
    result_count: i64,
    result_type: DatatypeHandle,
    rank: c_int,
    displacement: i64,
    target_count: i64,
    target_type: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
) -> Result {
    Aim { win, rank, displacement, count: target_count, datatype: target_type }.update(
        Items(origin, count, datatype),
        Some(Items(result, result_count, result_type)),
        op,
        None,
    )
}

pub fn rget_accumulate(
    origin: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    result: Buffer,
    result_count: i64,
    result_type: DatatypeHandle,
    rank: c_int,
    displacement: i64,
    target_count: i64,
    target_type: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
    request: Place,
) -> Result {
    Aim { win, rank, displacement, count: target_count, datatype: target_type }.update(
        Items(origin, count, datatype),
        Some(Items(result, result_count, result_type)),
        op,
        Some(request),
    )
}

#[inline(always)]
pub fn fetch_and_op(
    origin: Buffer,
    result: Buffer,
    datatype: DatatypeHandle,
    rank: c_int,
    displacement: i64,
    op: OpHandle,
    win: WinHandle,
) -> Result {
    ensure!(
        datatype.element().is_some() || datatype.get()?.is_predefined(),
        MPI_ERR_TYPE,
        "this call takes only a predefined type"
    );
    Aim { win, rank, displacement, count: 1, datatype }.update(
        Items(origin, 1, datatype),
        Some(Items(result, 1, datatype)),
        op,
        None,
    )
}

#[inline(always)]
pub fn compare_and_swap(
    origin: Buffer,
    compare: Buffer,
    result: Buffer,
    datatype: DatatypeHandle,
    rank: c_int,
    displacement: i64,
    win: WinHandle,
) -> Result {
    let aim = Aim { win, rank, displacement, count: 1, datatype };
    if let (Some(data), Some(expected), Some(result)) =
        (datatype.plain(origin, 1), datatype.plain(compare, 1), datatype.plain(result, 1))
        && datatype.element().is_some_and(Element::is_discrete)
        && let Some((control, room)) = aim.mapped(data.bytes(), None)
    {
        return Ok(Access::Swap { data: data.into(), expected: expected.into(), result: result.into() }
            .apply_plainly(control, room)?);
    }
    aim.start(None, move || {
        let suits = datatype.get()?.is_predefined()
            && datatype.layout()?.uniform_element().is_some_and(Element::is_discrete);
        ensure!(suits, MPI_ERR_TYPE, "a compare-and-swap takes only a predefined integer, logical or byte");
        Ok(Access::Swap {
            data: datatype.source(origin, 1)?,
            expected: datatype.source(compare, 1)?,
            result: datatype.target(result, 1)?,
        })
    })
}
