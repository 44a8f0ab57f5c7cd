//! Which types can be sent and received, and which of their bytes travel.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::HashMap;

use bytemuck::{AnyBitPattern, NoUninit, Zeroable};

use crate::datatype::{Datatype, Element};

/// A type that can be sent: one without padding ([`NoUninit`]), or a struct that derives [`Plain`](crate::Plain).
///
/// Such a struct travels as its fields, in their declared order and without its padding, which is neither read
/// nor written. A C program takes it with the matching `MPI_Type_create_struct`.
///
/// ```
/// #[derive(Clone, Copy, Debug, PartialEq, tagrail::Plain)]
/// struct Particle {
///     kind: u8,
///     place: [f64; 3],
/// }
/// # tagrail::run(|world| {
/// let sent = Particle { kind: 7, place: [0.5; 3] };
/// world.to(world.rank()).mode(tagrail::Mode::Buffered).send(&[sent])?;
/// let (received, status) = world.from_any().receive_value::<Particle>()?;
/// assert_eq!((received, status.bytes), (sent, 25));
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
///
/// Any bytes must be valid for each field:
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, tagrail::Plain)]
/// struct Switch(u32, [bool; 2]);
/// ```
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, tagrail::Plain)]
/// struct Label(&'static u8);
/// ```
/// ```compile_fail
/// #[derive(Clone, Copy, tagrail::Plain)]
/// enum Side { Left, Right }
/// ```
///
/// # Safety
/// Only the derive may implement it. The bytes of `FIELDS`, or without any all bytes, are always initialized.
#[diagnostic::on_unimplemented(
    note = "derive `tagrail::Plain` for a struct of numbers, with padding or without"
)]
pub unsafe trait Sendable: Copy + 'static {
    #[doc(hidden)]
    const FIELDS: &'static [Field] = &[];
}

/// A type that can be received: one for which all bytes are valid ([`AnyBitPattern`]), or a struct that derives
/// [`Plain`](crate::Plain).
///
/// # Safety
/// Only the derive may implement it. The bytes of `FIELDS`, or without any all bytes, may take any values.
#[diagnostic::on_unimplemented(
    note = "derive `tagrail::Plain` for a struct of numbers, with padding or without"
)]
pub unsafe trait Receivable: Zeroable + Copy + 'static {
    #[doc(hidden)]
    const FIELDS: &'static [Field] = &[];
}

// SAFETY: that trait promises the same of all bytes.
unsafe impl<T: NoUninit> Sendable for T {}
// SAFETY: as above.
unsafe impl<T: AnyBitPattern> Receivable for T {}

/// A field of a struct: items in a row.
#[doc(hidden)]
#[derive(Debug)]
pub struct Field {
    offset: usize,
    count: usize,
    item: Form,
}

impl Field {
    /// The `T`s in the `bytes` from `offset`.
    pub const fn of<T: Sendable>(offset: usize, bytes: usize) -> Self {
        let count = if size_of::<T>() == 0 { 0 } else { bytes / size_of::<T>() };
        Self { offset, count, item: Form::sent::<T>() }
    }
}

/// Which bytes of a type travel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Form {
    id: TypeId,
    size: usize,
    fields: &'static [Field],
}

impl Form {
    pub const fn sent<T: Sendable>() -> Self {
        Self { id: TypeId::of::<T>(), size: size_of::<T>(), fields: T::FIELDS }
    }

    pub const fn received<T: Receivable>() -> Self {
        Self { id: TypeId::of::<T>(), size: size_of::<T>(), fields: T::FIELDS }
    }

    /// Whether all of them do.
    pub const fn is_whole(self) -> bool {
        self.fields.is_empty()
    }

    /// How many do.
    pub const fn bytes(self) -> usize {
        let (mut bytes, mut fields) = (if self.is_whole() { self.size } else { 0 }, self.fields);
        while let [field, rest @ ..] = fields {
            (bytes, fields) = (bytes + field.count * field.item.bytes(), rest);
        }
        bytes
    }

    /// Its datatype, which each thread makes once.
    pub fn datatype(self) -> Datatype {
        thread_local!(static MADE: RefCell<HashMap<TypeId, Datatype, foldhash::fast::RandomState>> = RefCell::default());
        MADE.try_with(|made| made.borrow_mut().entry(self.id).or_insert_with(|| self.build()).clone())
            .unwrap_or_else(|_| self.build())
    }

    fn build(self) -> Datatype {
        let fields = self.fields.iter();
        let layout = if self.is_whole() {
            Datatype::contiguous(self.size, &Element::Byte.into())
        } else {
            let lengths = fields.clone().map(|field| field.count).collect();
            let offsets = fields.clone().map(|field| field.offset.cast_signed()).collect();
            Datatype::structure(lengths, offsets, fields.map(|field| field.item.build()).collect())
        };
        layout
            .and_then(|layout| Datatype::resized(0, self.size.cast_signed(), &layout))
            .expect("the compiler bounds a type's size, and how deep it nests")
    }
}
