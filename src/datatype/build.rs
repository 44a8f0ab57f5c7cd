//! The datatype constructors, over three operations on type maps: repeat, join and resize.
#![forbid(unsafe_code)]

use super::layout::{Bounds, Contents, Layout, Map};
use super::plan::{Joiner, Plan};
use super::{Datatype, Element};
use crate::base::{Error, ErrorKind, Result};

/// Packing and dropping recurse as deep as types are nested, so this bounds their stack.
pub(super) const MAX_DEPTH: usize = 256;

impl Datatype {
    /// The same layout as a type of its own.
    pub fn dup(&self) -> Result<Self> {
        Self::build(Some(self.map().clone()), Contents::Dup { of: self.clone() })
    }

    /// `count` items in a row.
    pub fn contiguous(count: usize, of: &Self) -> Result<Self> {
        Self::build(of.map().row(count), Contents::Contiguous { count, of: of.clone() })
    }

    /// `count` rows of `length` items, each `stride` items after the last.
    pub fn vector(count: usize, length: usize, stride: isize, of: &Self) -> Result<Self> {
        let map = || of.map().row(length)?.repeat(count, stride.checked_mul(of.extent())?);
        Self::build(map(), Contents::Vector { count, length, stride, of: of.clone() })
    }

    /// `count` rows of `length` items, each `stride` bytes after the last.
    pub fn hvector(count: usize, length: usize, stride: isize, of: &Self) -> Result<Self> {
        let map = of.map().row(length).and_then(|row| row.repeat(count, stride));
        Self::build(map, Contents::Hvector { count, length, stride, of: of.clone() })
    }

    /// Rows of `lengths` items, at `displacements` that count items.
    pub fn indexed(lengths: Vec<usize>, displacements: Vec<isize>, of: &Self) -> Result<Self> {
        same_length(&[lengths.len(), displacements.len()])?;
        let map = rows(&displacements, of.extent(), |index| (lengths[index], of));
        Self::build(map, Contents::Indexed { lengths, displacements, of: of.clone() })
    }

    /// Rows of `lengths` items, at `displacements` in bytes.
    pub fn hindexed(lengths: Vec<usize>, displacements: Vec<isize>, of: &Self) -> Result<Self> {
        same_length(&[lengths.len(), displacements.len()])?;
        let map = rows(&displacements, 1, |index| (lengths[index], of));
        Self::build(map, Contents::Hindexed { lengths, displacements, of: of.clone() })
    }

    /// Rows of one `length`, at `displacements` that count items.
    pub fn indexed_block(length: usize, displacements: Vec<isize>, of: &Self) -> Result<Self> {
        let map = rows(&displacements, of.extent(), |_| (length, of));
        Self::build(map, Contents::IndexedBlock { length, displacements, of: of.clone() })
    }

    /// Rows of one `length`, at `displacements` in bytes.
    pub fn hindexed_block(length: usize, displacements: Vec<isize>, of: &Self) -> Result<Self> {
        let map = rows(&displacements, 1, |_| (length, of));
        Self::build(map, Contents::HindexedBlock { length, displacements, of: of.clone() })
    }

    /// Rows of `lengths` items of `types`, at `displacements` in bytes.
    #[doc(alias = "MPI_Type_create_struct")]
    pub fn structure(lengths: Vec<usize>, displacements: Vec<isize>, types: Vec<Self>) -> Result<Self> {
        same_length(&[lengths.len(), displacements.len(), types.len()])?;
        let map = rows(&displacements, 1, |index| (lengths[index], &types[index]));
        Self::build(map, Contents::Struct { lengths, displacements, types })
    }

    /// The same data with other bounds.
    pub fn resized(lower_bound: isize, extent: isize, of: &Self) -> Result<Self> {
        let map = of.map().clone().resize(lower_bound, extent);
        Self::build(map, Contents::Resized { lower_bound, extent, of: of.clone() })
    }

    pub(super) fn map(&self) -> &Map {
        &self.layout().map
    }

    /// A `map` of `None` stands for an overflow.
    pub(super) fn build(map: Option<Map>, contents: Contents) -> Result<Self> {
        let overflow = || Error::new(ErrorKind::Count, "the datatype's size or extent does not fit 63 bits");
        let depth = 1 + contents.types().iter().map(|part| part.layout().depth).max().unwrap_or(0);
        if depth > MAX_DEPTH {
            let message = format!("datatypes nest at most {MAX_DEPTH} deep; list the parts in one struct");
            return Err(Error::new(ErrorKind::Type, message));
        }
        let map = map.filter(|map| map.checked_bounds().is_some()).ok_or_else(overflow)?;
        Ok(Self::derived(Layout::new(map, contents, depth)))
    }
}

pub(super) fn same_length(lengths: &[usize]) -> Result<()> {
    if lengths.iter().all(|&length| length == lengths[0]) {
        return Ok(());
    }
    let message = format!("a datatype's lists must be equally long, but have {lengths:?} entries");
    Err(Error::new(ErrorKind::Argument, message))
}

/// Joins a row at each of `displacements`, which count `unit`s. `row` gives its length and type.
fn rows<'a>(
    displacements: &[isize],
    unit: isize,
    row: impl Fn(usize) -> (usize, &'a Datatype),
) -> Option<Map> {
    Map::join(displacements.iter().enumerate().map(|(index, displacement)| {
        let (length, of) = row(index);
        Some((displacement.checked_mul(unit)?, of.map().row(length)?))
    }))
}

impl Bounds {
    pub fn new(lower: isize, upper: isize) -> Option<Self> {
        upper.checked_sub(lower).map(|_| Self { lower, upper })
    }

    /// Widens `all` to hold `part` at `offset`.
    fn cover(all: &mut Option<Self>, part: Option<Self>, offset: isize) -> Option<()> {
        if let Some(part) = part {
            let (lower, upper) = (part.lower.checked_add(offset)?, part.upper.checked_add(offset)?);
            let old = all.unwrap_or(Self { lower, upper });
            *all = Some(Self::new(old.lower.min(lower), old.upper.max(upper))?);
        }
        Some(())
    }
}

/// Each operation gives `None` on overflow.
impl Map {
    const EMPTY: Self = Self {
        plan: Plan::block(0),
        elements: 0,
        external_size: 0,
        uniform: None,
        data: None,
        room: None,
        marks: None,
        alignment: 1,
    };

    pub fn element(element: Element) -> Self {
        let uniform = Some(element);
        if let Some((value, index)) = element.pair() {
            let parts = [(0, value), (value.size().next_multiple_of(index.alignment()), index)];
            let pair = Self::join(parts.map(|(at, part)| Some((at.cast_signed(), Self::element(part)))));
            return Self { uniform, ..pair.expect("a pair is small") };
        }
        let data = Some(Bounds { lower: 0, upper: element.size().cast_signed() });
        let (plan, alignment) = (Plan::block(element.size()), element.alignment());
        Self {
            plan,
            elements: 1,
            external_size: element.external_size(),
            uniform,
            data,
            room: data,
            marks: None,
            alignment,
        }
    }

    /// `count` copies, each one extent after the last.
    pub fn row(&self, count: usize) -> Option<Self> {
        self.repeat(count, self.extent())
    }

    /// `count` copies, each `stride` bytes after the last.
    pub fn repeat(&self, count: usize, stride: isize) -> Option<Self> {
        let Some(steps) = count.checked_sub(1) else { return Some(Self::EMPTY) };
        isize::try_from(self.plan.size.checked_mul(count)?).ok()?;
        let (elements, external_size) = (self.elements * count, self.external_size * count);
        let mut all = Self { plan: self.plan.repeat(count, stride), elements, external_size, ..*self };
        all.cover(self, isize::try_from(steps).ok()?.checked_mul(stride)?)?;
        Some(all)
    }

    /// The `parts` one after the other, each at its offset.
    pub fn join(parts: impl IntoIterator<Item = Option<(isize, Self)>>) -> Option<Self> {
        let (mut all, mut plans) = (Self::EMPTY, Joiner::default());
        for part in parts {
            let (offset, part) = part?;
            all.cover(&part, offset)?;
            if part.elements > 0 {
                all.uniform = part.uniform.filter(|_| all.elements == 0 || all.uniform == part.uniform);
                all.alignment = all.alignment.max(part.alignment);
                all.elements += part.elements;
                all.external_size += part.external_size;
                plans.push(offset, part.plan)?;
            }
        }
        Some(Self { plan: plans.finish(), ..all })
    }

    pub fn resize(self, lower: isize, extent: isize) -> Option<Self> {
        Some(Self { marks: Some(Bounds { lower, upper: lower.checked_add(extent)? }), ..self })
    }

    fn cover(&mut self, part: &Self, offset: isize) -> Option<()> {
        Bounds::cover(&mut self.data, part.data, offset)?;
        Bounds::cover(
            &mut self.room,
            part.room.and(part.checked_bounds()).filter(|_| part.marks.is_none()),
            offset,
        )?;
        Bounds::cover(&mut self.marks, part.marks, offset)
    }
}
