//! The loops of the predefined reductions, over packed elements at any alignment.
#![allow(unsafe_code)]

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::ops::{Add, Mul, Sub};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use rustc_apfloat::{Float, ieee};

use super::element::{Class, Number};
use super::{Element, Operator};

/// Given `(left, right, out, bytes)`, sets each element of `out` to `left op right`.
///
/// All three must be valid for `bytes`, and `out` must be one of the operands or apart from both.
pub(super) type Kernel = unsafe fn(*const u8, *const u8, *mut u8, usize);

/// The kernel that applies a closure to each two elements of a type whose every bit pattern is valid.
macro_rules! kernel {
    ($type:ty, $operation:expr) => {
        // SAFETY: the promise of a kernel's caller.
        Some(|left, right, out, bytes| unsafe { each::<$type>(left, right, out, bytes, $operation) })
    };
}

/// As `kernel!`, for numbers that the processor's vectors hold.
macro_rules! vector_kernel {
    ($type:ty, $operation:expr) => {
        // SAFETY: the promise of a kernel's caller.
        Some(|left, right, out, bytes| unsafe {
            widest::<$type, { 64 / size_of::<$type>() }>(left, right, out, bytes, $operation)
        })
    };
}

macro_rules! integer_kernel {
    ($signed:ty, $unsigned:ty, $is_signed:expr, $operator:expr) => {
        match $operator {
            Operator::Min if $is_signed => vector_kernel!($signed, Ord::min),
            Operator::Max if $is_signed => vector_kernel!($signed, Ord::max),
            Operator::Min => vector_kernel!($unsigned, Ord::min),
            Operator::Max => vector_kernel!($unsigned, Ord::max),
            Operator::Sum => vector_kernel!($unsigned, <$unsigned>::wrapping_add),
            Operator::Product => vector_kernel!($unsigned, <$unsigned>::wrapping_mul),
            Operator::LogicalAnd => kernel!($unsigned, |a, b| ((a != 0) & (b != 0)).into()),
            Operator::LogicalOr => kernel!($unsigned, |a, b| ((a != 0) | (b != 0)).into()),
            Operator::LogicalXor => kernel!($unsigned, |a, b| ((a != 0) ^ (b != 0)).into()),
            Operator::BitAnd => vector_kernel!(u8, |a, b| a & b),
            Operator::BitOr => vector_kernel!(u8, |a, b| a | b),
            Operator::BitXor => vector_kernel!(u8, |a, b| a ^ b),
            Operator::MinLocation | Operator::MaxLocation => None,
        }
    };
}

macro_rules! real_kernel {
    ($kernel:ident, $type:ty, $operator:expr) => {
        match $operator {
            // Of two NaNs a processor keeps the first, but a compiler may swap them.
            Operator::Sum => $kernel!($type, |a, b| if is_nan(a) { a } else { a + b }),
            Operator::Product => $kernel!($type, |a, b| if is_nan(a) { a } else { a * b }),
            Operator::Min => $kernel!($type, |a, b| if b < a || is_nan(a) { b } else { a }),
            Operator::Max => $kernel!($type, |a, b| if b > a || is_nan(a) { b } else { a }),
            _ => None,
        }
    };
}

/// The kernel for `operator` on `element`, if it applies, and the element's size.
#[inline(always)]
pub(super) fn find(operator: Operator, element: Element) -> Option<(Kernel, usize)> {
    static TABLE: [([Option<Kernel>; Operator::ALL.len()], usize); Element::ALL.len()] = {
        let (mut table, mut at) = ([([None; _], 0); _], 0);
        while at < Element::ALL.len() * Operator::ALL.len() {
            let (element, operator) =
                (Element::ALL[at / Operator::ALL.len()], Operator::ALL[at % Operator::ALL.len()]);
            table[element as usize].0[operator as usize] = choose(operator, element);
            table[element as usize].1 = element.size();
            at += 1;
        }
        table
    };
    let (kernels, size) = &TABLE[element as usize];
    Some((kernels[operator as usize]?, *size))
}

const fn choose(operator: Operator, element: Element) -> Option<Kernel> {
    use Operator::*;
    match (element.class(), operator) {
        (Class::Integer(number), _) | (Class::Logical(number), LogicalAnd | LogicalOr | LogicalXor) => {
            scalar(operator, number)
        }
        (Class::Real(number), _) | (Class::Complex(number), Sum) => scalar(operator, number),
        (Class::Byte, BitAnd | BitOr | BitXor) => scalar(operator, Number::U8),
        (Class::Complex(Number::F16), Product) => complex_product::<Half>(),
        (Class::Complex(Number::F32), Product) => complex_product::<f32>(),
        (Class::Complex(Number::F64), Product) => complex_product::<f64>(),
        (Class::Complex(Number::F128), Product) => complex_product::<Quad>(),
        (Class::Complex(Number::Extended), Product) => complex_product::<Extended>(),
        (Class::Pair(..), _) => match element {
            Element::FloatInt => location::<f32, i32>(operator),
            Element::DoubleInt => location::<f64, i32>(operator),
            Element::LongInt => location::<i64, i32>(operator),
            Element::TwoInt | Element::TwoInteger => location::<i32, i32>(operator),
            Element::ShortInt => location::<i16, i32>(operator),
            Element::LongDoubleInt => location::<Extended, i32>(operator),
            Element::TwoReal => location::<f32, f32>(operator),
            Element::TwoDoublePrecision => location::<f64, f64>(operator),
            _ => None,
        },
        _ => None,
    }
}

const fn scalar(operator: Operator, number: Number) -> Option<Kernel> {
    match number {
        Number::I8 | Number::U8 => integer_kernel!(i8, u8, matches!(number, Number::I8), operator),
        Number::I16 | Number::U16 => integer_kernel!(i16, u16, matches!(number, Number::I16), operator),
        Number::I32 | Number::U32 => integer_kernel!(i32, u32, matches!(number, Number::I32), operator),
        Number::I64 | Number::U64 => integer_kernel!(i64, u64, matches!(number, Number::I64), operator),
        Number::I128 => integer_kernel!(i128, u128, true, operator),
        Number::F32 => real_kernel!(vector_kernel, f32, operator),
        Number::F64 => real_kernel!(vector_kernel, f64, operator),
        Number::F16 => real_kernel!(kernel, Half, operator),
        Number::F128 => real_kernel!(kernel, Quad, operator),
        Number::Extended => real_kernel!(kernel, Extended, operator),
    }
}

const fn complex_product<T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>>() -> Option<Kernel> {
    kernel!([T; 2], |[a, b], [c, d]| [a * c - b * d, a * d + b * c])
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Pair<Value, Index>(Value, Index);

const fn location<Value: Copy + PartialOrd, Index: Copy + PartialOrd>(operator: Operator) -> Option<Kernel> {
    match operator {
        Operator::MinLocation => kernel!(Pair<Value, Index>, |a, b| a.better(b, Ordering::Less)),
        Operator::MaxLocation => kernel!(Pair<Value, Index>, |a, b| a.better(b, Ordering::Greater)),
        _ => None,
    }
}

impl<Value: Copy + PartialOrd, Index: Copy + PartialOrd> Pair<Value, Index> {
    /// The one whose value lies on the `wanted` side; of equal ones, that with the lower index.
    fn better(self, other: Self, wanted: Ordering) -> Self {
        let (Self(value, index), Self(other_value, other_index)) = (self, other);
        let other_wins = match other_value.partial_cmp(&value) {
            Some(Ordering::Equal) => other_index < index,
            Some(side) => side == wanted,
            None => !is_nan(other_value),
        };
        if other_wins { other } else { self }
    }
}

fn is_nan<T: PartialOrd>(value: T) -> bool {
    value.partial_cmp(&value).is_none()
}

#[inline(always)]
unsafe fn each<T: Copy>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
    op: impl Fn(T, T) -> T,
) {
    let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
    for at in 0..bytes / size_of::<T>() {
        // SAFETY: the element lies within `bytes` of each.
        unsafe {
            out.add(at).write_unaligned(op(left.add(at).read_unaligned(), right.add(at).read_unaligned()))
        }
    }
}

/// As [`each`], `N` at a time. Each block is read whole before it is written, which lets the compiler use vectors
/// even where `out` is an operand: those of NEON and SSE2 always, and wider ones where a caller enables them.
#[inline(always)]
unsafe fn blocks<T: Copy, const N: usize>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
    op: impl Fn(T, T) -> T,
) {
    let block = |mut left: [T; N], right: [T; N]| {
        // Otherwise the compiler gathers one element from each of several blocks into its vectors.
        compiler_fence(SeqCst);
        (0..N).for_each(|at| left[at] = op(left[at], right[at]));
        left
    };
    let whole = bytes - bytes % size_of::<[T; N]>();
    // SAFETY: the caller's promise.
    unsafe {
        each(left, right, out, whole, block);
        each(left.add(whole), right.add(whole), out.add(whole), bytes - whole, op);
    }
}

/// As [`each`], with the widest vectors that pay on this processor and at this length.
#[inline(always)]
unsafe fn widest<T: Copy, const N: usize>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
    op: impl Fn(T, T) -> T,
) {
    macro_rules! with {
        ($(#[$features:meta])?) => {{
            $(#[$features])?
            #[inline(never)]
            unsafe fn run<T: Copy, const N: usize>(l: *const u8, r: *const u8, out: *mut u8, bytes: usize, op: impl Fn(T, T) -> T) {
                // SAFETY: the caller's promise.
                unsafe { blocks::<T, N>(l, r, out, bytes, op) }
            }
            run::<T, N>(left, right, out, bytes, op)
        }};
    }
    // SAFETY: the caller's promise, and the processor has what each arm enables.
    unsafe {
        match bytes {
            // The compiler sees that this loop is short, and keeps it so.
            ..32 => each(left, right, out, bytes, op),
            #[cfg(target_arch = "x86_64")]
            512.. if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512dq") => {
                with!(#[target_feature(enable = "avx512bw,avx512dq")])
            }
            #[cfg(target_arch = "x86_64")]
            128.. if is_x86_feature_detected!("avx2") => with!(#[target_feature(enable = "avx2")]),
            _ => with!(),
        }
    }
}

/// A floating-point format that Rust lacks, computed in software.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Soft<Format, Bits>(Bits, PhantomData<Format>);

type Half = Soft<ieee::Half, u16>;
type Quad = Soft<ieee::Quad, u128>;
#[cfg(target_arch = "x86_64")]
type Extended = Soft<ieee::X87DoubleExtended, u128>;
#[cfg(not(target_arch = "x86_64"))]
type Extended = Quad;

trait Storage: Copy + Into<u128> + TryFrom<u128> + Default {}
impl Storage for u16 {}
impl Storage for u128 {}

impl<Format: Float, Bits: Storage> Soft<Format, Bits> {
    /// The padding of an x87 number may hold anything.
    fn value(self) -> Format {
        Format::from_bits(self.0.into() & u128::MAX >> (128 - Format::BITS))
    }
}

macro_rules! soft_arithmetic {
    ($($trait:ident $method:ident),*) => {$(
        impl<Format: Float, Bits: Storage> $trait for Soft<Format, Bits> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                let bits = self.value().$method(other.value()).value.to_bits();
                Self(bits.try_into().unwrap_or_default(), PhantomData)
            }
        }
    )*};
}

soft_arithmetic!(Add add, Sub sub, Mul mul);

impl<Format: Float, Bits: Storage> PartialEq for Soft<Format, Bits> {
    fn eq(&self, other: &Self) -> bool {
        self.value() == other.value()
    }
}

impl<Format: Float, Bits: Storage> PartialOrd for Soft<Format, Bits> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.value().partial_cmp(&other.value())
    }
}
