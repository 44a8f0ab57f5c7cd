//! The operations of reductions.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::Value;
use crate::api::memory::{Data, Room};
use crate::api::plain::Form;
use crate::base::Result;
use crate::datatype::{self, Element, Operator, Reduction};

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

/// How a reduction combines two values of `T`: a [`Reduce`], or an associative closure.
///
/// A closure gets the value of the lower ranks first, so it need not commute.
///
/// ```
/// # tagrail::run(|world| {
/// let mut best = [[0.25, world.rank() as f64]];
/// world.allreduce(&mut best, |a: [f64; 2], b: [f64; 2]| if b[0] < a[0] { b } else { a })?;
/// assert_eq!(best, [[0.25, 0.0]]);
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
#[doc(alias("MPI_Op_create", "MPI_MINLOC", "MPI_MAXLOC"))]
#[derive(Clone, Debug)]
pub struct Operation<T>(pub(super) Result<Reduction>, PhantomData<fn(T, T) -> T>);

impl Reduce {
    #[inline]
    pub(in crate::api) fn operator(self) -> Operator {
        match self {
            Reduce::Sum => Operator::Sum,
            Reduce::Product => Operator::Product,
            Reduce::Min => Operator::Min,
            Reduce::Max => Operator::Max,
            Reduce::BitAnd => Operator::BitAnd,
            Reduce::BitOr => Operator::BitOr,
            Reduce::BitXor => Operator::BitXor,
        }
    }
}

impl<T: Number> From<Reduce> for Operation<T> {
    #[inline]
    fn from(reduce: Reduce) -> Self {
        Self(Reduction::new(reduce.operator(), &T::ELEMENT.into()), PhantomData)
    }
}

impl<T: Value, F: Fn(T, T) -> T + Send + Sync + 'static> From<F> for Operation<T> {
    fn from(combine: F) -> Self {
        let apply = move |left: *const u8, right: *mut u8, count: usize| {
            let (left, right) = (left.cast::<T>(), right.cast::<T>());
            for at in 0..count {
                // SAFETY: both hold `count` values, laid out as `T` is, and any bytes make its fields.
                unsafe {
                    let value = combine(left.add(at).read_unaligned(), right.add(at).read_unaligned());
                    right.add(at).write_unaligned(value);
                }
            }
        };
        let function = datatype::Operation::User(Arc::new(apply));
        Self(Reduction::new(function, &Form::received::<T>().datatype()), PhantomData)
    }
}

impl<T: Value> Operation<T> {
    /// Sets each value of `right` to its combination with that of `left`.
    #[doc(alias = "MPI_Reduce_local")]
    pub fn apply(&self, left: &[T], mut right: &mut [T]) -> Result<()> {
        // SAFETY: the reduction ends in this call.
        let (left, right) = unsafe { (left.source(), right.target()) };
        self.0.clone()?.reduce_local(&left, &right)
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
