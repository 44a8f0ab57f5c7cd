//! Parts of a slice that travel as one message, with no copy by the program.
#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::plain::Form;
use super::{Receivable, Sendable};
use crate::base::{Error, ErrorKind, Result};
use crate::datatype::{Datatype, Order};

/// Some places in a slice of `T`, in an order. Make it once, and apply it to any slice that is long enough.
///
/// The message holds only the selected values, so the other end may select differently or use a plain slice.
///
/// ```
/// use tagrail::Selection;
/// # tagrail::run(|world| {
/// let (me, mut grid) = (world.rank(), [0, 1, 2, 3, 4, 5, 6, 7, 8u32]);
/// let first_column = Selection::strided(0, 3, 1, 3)?;
/// let last_column = Selection::subarray(&[3, 3], &[0..3, 2..3])?;
/// world.to(me).mode(tagrail::Mode::Buffered).send_view(first_column.of(&grid)?)?;
/// world.from(me).receive_view(last_column.of_mut(&mut grid)?)?;
/// assert_eq!(grid, [0, 1, 0, 3, 4, 3, 6, 7, 6]);
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
#[doc(alias = "MPI_Datatype")]
#[derive(Clone, Debug)]
pub struct Selection<T> {
    pub(super) datatype: Datatype,
    items: PhantomData<fn(T) -> T>,
}

impl<T: Sendable> Selection<T> {
    /// `count` rows of `length` values. The first begins at index `first`, and each `stride` after the last,
    /// which may be zero or negative.
    #[doc(alias = "MPI_Type_vector")]
    pub fn strided(first: usize, count: usize, length: usize, stride: isize) -> Result<Self> {
        let item = Form::sent::<T>().datatype();
        let rows = Datatype::vector(count, length, stride, &item)?;
        Self::new(Datatype::hindexed_block(1, vec![Self::offset(first)?], &rows)?)
    }

    /// The box of `ranges` in an array of `sizes`, whose last index runs fastest.
    #[doc(alias = "MPI_Type_create_subarray")]
    pub fn subarray(sizes: &[usize], ranges: &[Range<usize>]) -> Result<Self> {
        if let Some(range) = ranges.iter().find(|range| range.start > range.end) {
            return Err(Error::new(ErrorKind::Argument, format!("the range {range:?} runs backwards")));
        }
        let (starts, lengths) = ranges.iter().map(|range| (range.start, range.len())).unzip();
        Self::new(Datatype::subarray(sizes.into(), lengths, starts, Order::C, &Form::sent::<T>().datatype())?)
    }

    /// A row of `length` values from each of `indices`.
    #[doc(alias = "MPI_Type_create_indexed_block")]
    pub fn indexed(indices: &[usize], length: usize) -> Result<Self> {
        let offsets = indices.iter().map(|&index| Self::offset(index)).collect::<Result<_>>()?;
        Self::new(Datatype::hindexed_block(length, offsets, &Form::sent::<T>().datatype())?)
    }

    /// These places in `data`, to be sent; an error if one lies beyond its end.
    pub fn of<'a>(&'a self, data: &'a [T]) -> Result<View<'a, T>> {
        self.check(data).map(|()| View { datatype: &self.datatype, data })
    }

    /// These places in `room`, to be received into; an error if one lies beyond its end.
    pub fn of_mut<'a>(&'a self, room: &'a mut [T]) -> Result<ViewMut<'a, T>>
    where
        T: Receivable,
    {
        self.check(room).map(|()| ViewMut { datatype: &self.datatype, room })
    }

    fn new(datatype: Datatype) -> Result<Self> {
        if datatype.true_lower_bound() < 0 {
            return Err(Error::new(ErrorKind::Argument, "the selection reaches below index 0"));
        }
        Ok(Self { datatype, items: PhantomData })
    }

    fn offset(index: usize) -> Result<isize> {
        let offset = index.checked_mul(size_of::<T>()).and_then(|bytes| bytes.try_into().ok());
        offset.ok_or_else(|| Error::new(ErrorKind::Count, format!("no slice has an index of {index}")))
    }

    fn check(&self, slice: &[T]) -> Result<()> {
        let end = (self.datatype.true_lower_bound() + self.datatype.true_extent()).cast_unsigned();
        if end <= size_of_val(slice) {
            return Ok(());
        }
        let (needed, length) = (end.div_ceil(size_of::<T>()), slice.len());
        Err(Error::new(
            ErrorKind::Buffer,
            format!("the selection spans {needed} values, but the slice has {length}"),
        ))
    }
}

/// Selected values to send, from [`Selection::of`].
#[derive(Clone, Copy, Debug)]
pub struct View<'a, T> {
    /// It covers only what travels of whole values inside `data`.
    pub(super) datatype: &'a Datatype,
    pub(super) data: &'a [T],
}

/// Selected places to receive into, from [`Selection::of_mut`]. All others stay as they are.
#[derive(Debug)]
pub struct ViewMut<'a, T> {
    /// It covers only what travels of whole values inside `room`.
    pub(super) datatype: &'a Datatype,
    pub(super) room: &'a mut [T],
}

impl<'a, T> ViewMut<'a, T> {
    /// The whole slice.
    pub fn into_slice(self) -> &'a mut [T] {
        self.room
    }
}
