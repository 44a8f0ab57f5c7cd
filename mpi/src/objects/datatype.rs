//! Datatypes, and the step from a buffer, a count and a datatype to the engine's `Source` or `Target`.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::hint::cold_path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use tagrail::datatype::{Datatype, Element, Source, Target};
use tagrail::memory::Region;

use super::attributes::Attributes;
use super::lock;
use super::registry::Registry;
use crate::abi::*;
use crate::argument::{self, Buffer};
use crate::failure::{Result, ensure};

static DERIVED: Registry<Type, DatatypeHandle> = Registry::new("datatype", MPI_ERR_TYPE, MPI_DATATYPE_NULL);

pub struct Type {
    pub layout: Datatype,
    pub origin: Origin,
    handle: DatatypeHandle,
    pub committed: AtomicBool,
    pub name: Mutex<Vec<u8>>,
    pub attributes: Attributes,
}

/// What `MPI_Type_get_contents` needs besides the layout.
#[derive(Clone)]
pub enum Origin {
    Named,
    /// A predefined type without a name, with the precision and range that selected it.
    Fortran {
        combiner: c_int,
        limits: Vec<c_int>,
    },
    /// `lengths` are a distributed array's `dargs`, of which its layout ignores some.
    Derived {
        is_large: bool,
        parts: Arc<[Arc<Type>]>,
        lengths: Vec<c_int>,
    },
}

#[derive(Clone, Copy)]
struct Predefined {
    handle: DatatypeHandle,
    /// 0 for a pair with padding.
    dense_size: u8,
    element: Option<Element>,
}

/// By the place of the handle.
static PREDEFINED: [Predefined; 256] = {
    let mut table = [Predefined { handle: MPI_DATATYPE_NULL, dense_size: 0, element: None }; 256];
    let mut index = 0;
    while index < Element::ALL.len() {
        let (element, mut row) = (Element::ALL[index], 0);
        while !DATATYPES[row].1.eq_ignore_ascii_case(element.name()) {
            row += 1;
        }
        let handle = DATATYPES[row].0;
        let dense_size = if element.size() == element.extent() { element.size() as u8 } else { 0 };
        assert!(table[handle.place()].element.is_none());
        table[handle.place()] = Predefined { handle, dense_size, element: Some(element) };
        index += 1;
    }
    table
};

impl Type {
    fn new(
        layout: Datatype,
        origin: Origin,
        handle: DatatypeHandle,
        name: &str,
        committed: bool,
    ) -> Arc<Self> {
        let (name, attributes) = (Mutex::new(name.into()), Attributes::new(handle));
        Arc::new(Self { layout, origin, handle, committed: committed.into(), name, attributes })
    }

    pub fn register(layout: Datatype, origin: Origin, committed: bool) -> Result<DatatypeHandle> {
        DERIVED.insert_with(|handle| Self::new(layout, origin, handle, "", committed))
    }

    /// Equal arguments give the same handle, since such a type is never freed.
    pub fn fortran(element: Element, combiner: c_int, limits: &[c_int]) -> Result<DatatypeHandle> {
        static MADE: Mutex<BTreeMap<(c_int, Vec<c_int>), DatatypeHandle>> = Mutex::new(BTreeMap::new());
        let (mut made, key) = (lock(&MADE), (combiner, limits.to_vec()));
        if let Some(&handle) = made.get(&key) {
            return Ok(handle);
        }
        let handle =
            Self::register(element.into(), Origin::Fortran { combiner, limits: limits.into() }, true)?;
        Ok(*made.entry(key).or_insert(handle))
    }

    pub fn is_predefined(&self) -> bool {
        !matches!(self.origin, Origin::Derived { .. })
    }

    /// A handle for a type that another was made of. That of a derived type is new, for the program to free.
    pub fn reissue(&self) -> Result<DatatypeHandle> {
        if self.is_predefined() {
            return Ok(self.handle);
        }
        Self::register(self.layout.clone(), self.origin.clone(), self.committed.load(Relaxed))
    }
}

impl DatatypeHandle {
    pub fn of(element: Element) -> Self {
        PREDEFINED.iter().find(|entry| entry.element == Some(element)).expect("each has a handle").handle
    }

    /// What it is, if it has a name.
    #[inline(always)]
    pub fn element(self) -> Option<Element> {
        let entry = &PREDEFINED[self.place()];
        entry.element.filter(|_| entry.handle == self)
    }

    #[inline]
    fn predefined(self) -> Option<&'static Arc<Type>> {
        static TYPES: [OnceLock<Arc<Type>>; Element::ALL.len()] = [const { OnceLock::new() }; _];
        let element = self.element()?;
        Some(
            TYPES[element as usize]
                .get_or_init(|| Type::new(element.into(), Origin::Named, self, element.name(), true)),
        )
    }

    #[inline]
    pub fn get(self) -> Result<&'static Type> {
        self.predefined().map_or_else(|| DERIVED.get(self), |datatype| Ok(&**datatype))
    }

    pub fn share(self) -> Result<Arc<Type>> {
        self.predefined().map_or_else(|| DERIVED.share(self), |datatype| Ok(datatype.clone()))
    }

    pub fn layout(self) -> Result<&'static Datatype> {
        Ok(&self.get()?.layout)
    }

    /// The layout of a datatype that may carry data.
    #[inline]
    pub fn committed(self) -> Result<&'static Datatype> {
        let datatype = self.get()?;
        let committed = datatype.committed.load(Relaxed);
        ensure!(committed, MPI_ERR_TYPE, "the datatype is not committed; call MPI_Type_commit first");
        Ok(&datatype.layout)
    }

    pub fn free(self) -> Result {
        ensure!(!self.get()?.is_predefined(), MPI_ERR_TYPE, "a predefined datatype cannot be freed");
        self.share()?.attributes.clear()?;
        DERIVED.remove(self).map(drop)
    }

    /// The length of `count` items at `buffer`, if they are plain bytes that need no further check.
    #[inline(always)]
    fn plain_bytes(self, buffer: Buffer, count: i64) -> Option<usize> {
        let entry = &PREDEFINED[self.place()];
        if entry.handle != self || entry.dense_size == 0 || !(0..1 << 56).contains(&count) {
            cold_path();
            return None;
        }
        // Null and the named addresses of both ABIs lie between -2 and 2.
        if buffer.0.addr().wrapping_add(2) <= 4 {
            cold_path();
            return (count == 0).then_some(0);
        }
        Some(count as usize * usize::from(entry.dense_size))
    }

    /// The same items as memory that is on loan until the operation ends.
    #[inline(always)]
    pub fn plain(self, buffer: Buffer, count: i64) -> Option<Region> {
        // SAFETY: MPI lends the buffer until then.
        self.plain_bytes(buffer, count).map(|bytes| unsafe { Region::new(buffer.0, bytes) })
    }

    #[inline(always)]
    pub fn source(self, buffer: Buffer, count: i64) -> Result<Source> {
        match self.plain_bytes(buffer, count) {
            // SAFETY: MPI lends the buffer until the operation ends.
            Some(bytes) => Ok(unsafe { Source::contiguous(buffer.0, bytes) }),
            None => self.any_source(buffer, count),
        }
    }

    #[inline(always)]
    pub fn target(self, buffer: Buffer, count: i64) -> Result<Target> {
        match self.plain_bytes(buffer, count) {
            // SAFETY: as in `source`.
            Some(bytes) => Ok(unsafe { Target::contiguous(buffer.0, bytes) }),
            None => self.any_target(buffer, count),
        }
    }

    #[inline(never)]
    fn any_source(self, buffer: Buffer, count: i64) -> Result<Source> {
        let (count, layout) = self.check(buffer, count)?;
        // SAFETY: as in `source`.
        Ok(unsafe { Source::new(buffer.0, count, layout) }?)
    }

    #[inline(never)]
    fn any_target(self, buffer: Buffer, count: i64) -> Result<Target> {
        let (count, layout) = self.check(buffer, count)?;
        // SAFETY: as in `source`.
        Ok(unsafe { Target::new(buffer.0, count, layout) }?)
    }

    fn check(self, buffer: Buffer, count: i64) -> Result<(usize, &'static Datatype)> {
        /// `MPI_BOTTOM` is null too, but then the datatype holds addresses, and none lies in the first page.
        const FIRST_PAGE: usize = 4096;
        // MPICH lets an empty buffer go without a datatype, and programs rely on that.
        let datatype = if count == 0 && self == MPI_DATATYPE_NULL { MPI_BYTE } else { self };
        let (count, layout) = (argument::count(count, "count")?, datatype.committed()?);
        if count > 0 && layout.size() > 0 {
            ensure!(!buffer.is(MPI_IN_PLACE), MPI_ERR_BUFFER, "this buffer cannot be MPI_IN_PLACE");
            ensure!(
                !buffer.is(MPI_BUFFER_AUTOMATIC),
                MPI_ERR_BUFFER,
                "this buffer cannot be MPI_BUFFER_AUTOMATIC"
            );
            let is_null = buffer.is(MPI_BOTTOM) && layout.true_lower_bound().unsigned_abs() < FIRST_PAGE;
            ensure!(!is_null, MPI_ERR_BUFFER, "the buffer is a null pointer, but the count is {count}");
        }
        Ok((count, layout))
    }
}
