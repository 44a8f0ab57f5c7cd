//! Operations that all ranks of a communicator do together.
#![forbid(unsafe_code)]

use bytemuck::Pod;

use super::Communicator;
use super::loan::Collective;
use crate::base::{ErrorKind, Result};
use crate::datatype::{Element, Operator, Reduction};

/// How a reduction combines two numbers. Integers wrap. With the same ranks in the same places, a result has
/// the same bits on every rank and in every run.
#[doc(alias = "MPI_Op")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduce {
    /// `a + b`
    Sum,
    /// `a * b`
    Product,
    /// `a.min(b)`
    Min,
    /// `a.max(b)`
    Max,
    /// `a & b`, for integers
    BitAnd,
    /// `a | b`, for integers
    BitOr,
    /// `a ^ b`, for integers
    BitXor,
}

impl Reduce {
    fn of<T: Number>(self) -> Result<Reduction> {
        let operator = match self {
            Self::Sum => Operator::Sum,
            Self::Product => Operator::Product,
            Self::Min => Operator::Min,
            Self::Max => Operator::Max,
            Self::BitAnd => Operator::BitAnd,
            Self::BitOr => Operator::BitOr,
            Self::BitXor => Operator::BitXor,
        };
        Reduction::new(operator, &T::ELEMENT.into())
    }
}

/// A type that [`Reduce`] applies to.
pub trait Number: Pod {
    #[doc(hidden)]
    const ELEMENT: Element;
}

macro_rules! numbers {
    ($($number:ty: $element:ident),*) => {$(
        impl Number for $number {
            const ELEMENT: Element = Element::$element;
        }
        const _: () = assert!(size_of::<$number>() == Element::$element.size());
    )*};
}

numbers!(i8: Int8, i16: Int16, i32: Int32, i64: Int64, i128: Integer16, isize: Long);
numbers!(u8: Uint8, u16: Uint16, u32: Uint32, u64: Uint64, usize: UnsignedLong, f32: Float, f64: Double);

/// All ranks make these calls in the same order, each with the same root and as many values.
impl Communicator<'_> {
    /// Waits until all ranks have called it.
    #[doc(alias = "MPI_Barrier")]
    pub fn barrier(&self) -> Result<()> {
        self.engine.collect(&self.comm, crate::collective::Collective::Barrier)
    }

    /// Replaces every rank's `data` with that of `root`.
    #[doc(alias = "MPI_Bcast")]
    pub fn broadcast<T: Pod>(&self, root: usize, data: &mut [T]) -> Result<()> {
        self.collect(Collective::Broadcast(self.member(root, ErrorKind::Root)?), None, data)
    }

    /// Combines the ranks' `data` value by value, into that of `root`. The others' stays as it is.
    #[doc(alias = "MPI_Reduce")]
    pub fn reduce<T: Number>(&self, root: usize, data: &mut [T], operation: Reduce) -> Result<()> {
        let reduce = Collective::Reduce(self.member(root, ErrorKind::Root)?, operation.of::<T>()?);
        if self.rank() == root {
            self.collect(reduce, None, data)
        } else {
            self.collect(reduce, Some(data), &mut [])
        }
    }

    /// Combines the ranks' `data` value by value, into that of every rank.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let mut ranks = [1];
    /// world.allreduce(&mut ranks, tagrail::Reduce::Sum)?;
    /// assert_eq!(ranks, [world.size()]);
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Allreduce")]
    pub fn allreduce<T: Number>(&self, data: &mut [T], operation: Reduce) -> Result<()> {
        self.collect(Collective::Allreduce(operation.of::<T>()?), None, data)
    }

    /// Gives `root` every rank's `data`, in the order of the ranks.
    #[doc(alias = "MPI_Gather")]
    pub fn gather<T: Pod>(&self, root: usize, data: &[T]) -> Result<Option<Vec<T>>> {
        let gather = Collective::Gather(self.member(root, ErrorKind::Root)?);
        let mut all = (self.rank() == root).then(|| self.room_for_all(data)).transpose()?;
        self.collect(gather, Some(data), all.as_deref_mut().unwrap_or_default())?;
        Ok(all)
    }

    /// Gives each rank every rank's `data`, in the order of the ranks.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let processes = world.allgather(&[std::process::id()])?;
    /// assert_eq!(processes[world.rank()], std::process::id());
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Allgather")]
    pub fn allgather<T: Pod>(&self, data: &[T]) -> Result<Vec<T>> {
        let mut all = self.room_for_all(data)?;
        self.collect(Collective::Allgather, Some(data), &mut all)?;
        Ok(all)
    }

    fn room_for_all<T: Pod>(&self, data: &[T]) -> Result<Vec<T>> {
        super::zeros(data.len().saturating_mul(self.size()))
    }

    fn collect<T: Pod>(&self, collective: Collective, data: Option<&[T]>, into: &mut [T]) -> Result<()> {
        collective.run(self.engine, &self.comm, data, into)
    }
}
