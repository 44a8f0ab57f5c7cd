//! Reductions: an operation bound to a datatype, which combines two packed streams into one.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use super::kernels::{self, Kernel};
use super::{Datatype, Element, Source, Target};
use crate::base::{Error, ErrorKind, Result};
use crate::memory::Region;

/// A predefined operation. Integers wrap, and a NaN loses to any number in `Min` and `Max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the MPI operation of that name")]
pub enum Operator {
    Sum,
    Product,
    Min,
    Max,
    LogicalAnd,
    LogicalOr,
    LogicalXor,
    BitAnd,
    BitOr,
    BitXor,
    MinLocation,
    MaxLocation,
}

impl Operator {
    pub(crate) const ALL: [Self; 12] = {
        use Operator::*;
        [
            Sum,
            Product,
            Min,
            Max,
            LogicalAnd,
            LogicalOr,
            LogicalXor,
            BitAnd,
            BitOr,
            BitXor,
            MinLocation,
            MaxLocation,
        ]
    };

    #[cold]
    #[inline(never)]
    fn refusal(self, element: Option<Element>) -> Error {
        let name = element.map_or("a datatype without one type of element", Element::name);
        Error::new(ErrorKind::Operation, format!("the operation {self:?} does not apply to {name}"))
    }
}

/// Given `(left, right, count)`, sets each of `count` items from `right` to `left op right`.
///
/// Both are laid out by the datatype. It runs on one of the program's own threads, inside a call to the
/// library but under none of its locks.
pub type UserFunction = Arc<dyn Fn(*const u8, *mut u8, usize) + Send + Sync>;

/// An associative operation. Operands always keep their ranks' order, so it need not commute.
#[derive(Clone)]
pub enum Operation {
    /// One of MPI's.
    Predefined(Operator),
    /// The program's own.
    User(UserFunction),
}

impl From<Operator> for Operation {
    fn from(operator: Operator) -> Self {
        Self::Predefined(operator)
    }
}

/// An operation on items of one datatype.
#[derive(Clone)]
pub struct Reduction(Form);

#[derive(Clone)]
enum Form {
    Kernel(Predefined),
    User { function: UserFunction, datatype: Datatype },
}

/// A reduction by a predefined operator, which owns nothing.
#[derive(Clone, Copy)]
pub(crate) struct Predefined {
    kernel: Kernel,
    element_size: usize,
}

impl Predefined {
    /// As [`Reduction::combine`], unless an operand lies askew of `out`. Says whether it did.
    #[inline(always)]
    pub fn combine(self, left: Region, right: Region, out: Region) -> bool {
        assert!(left.bytes() == out.bytes() && right.bytes() == out.bytes());
        let is_fit = !is_askew(left, out) && !is_askew(right, out);
        if is_fit {
            // SAFETY: all three are on loan for that length, and `out` is an operand or apart from it.
            unsafe { (self.kernel)(left.start(), right.start(), out.start(), out.bytes()) };
        }
        is_fit
    }
}

impl From<Predefined> for Reduction {
    fn from(predefined: Predefined) -> Self {
        Self(Form::Kernel(predefined))
    }
}

impl fmt::Debug for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reduction").finish_non_exhaustive()
    }
}

impl Reduction {
    /// Binds `operation` to `datatype`. A predefined one needs elements of one type that it applies to.
    #[inline(always)]
    pub fn new(operation: impl Into<Operation>, datatype: &Datatype) -> Result<Self> {
        let operator = match operation.into() {
            Operation::User(function) => {
                return Ok(Self(Form::User { function, datatype: datatype.clone() }));
            }
            Operation::Predefined(operator) => operator,
        };
        Self::of_elements(operator, datatype.uniform_element())
    }

    /// Binds `operator` to the one type that all elements have.
    #[inline(always)]
    pub(crate) fn of_elements(operator: Operator, element: Option<Element>) -> Result<Self> {
        match element.and_then(|element| kernels::find(operator, element)) {
            Some((kernel, element_size)) => Ok(Self(Form::Kernel(Predefined { kernel, element_size }))),
            None => Err(operator.refusal(element)),
        }
    }

    /// The bytes that must stay together when a stream is cut into slices.
    #[inline(always)]
    pub fn unit(&self) -> usize {
        match &self.0 {
            Form::Kernel(predefined) => predefined.element_size,
            Form::User { datatype, .. } => datatype.size().max(1),
        }
    }

    /// Whether it runs the program's code.
    #[inline(always)]
    pub fn calls_program(&self) -> bool {
        matches!(self.0, Form::User { .. })
    }

    #[inline(always)]
    pub(crate) fn predefined(&self) -> Option<Predefined> {
        if let Form::Kernel(predefined) = self.0 { Some(predefined) } else { None }
    }

    /// Sets `right` to `left op right`.
    #[doc(alias = "MPI_Reduce_local")]
    pub fn reduce_local(&self, left: &Source, right: &Target) -> Result<()> {
        if left.bytes() != right.bytes() {
            let message = format!("cannot reduce {} bytes into {}", left.bytes(), right.bytes());
            return Err(Error::new(ErrorKind::Count, message));
        }
        self.combine(left, &right.to_source(), right)
    }

    /// Sets `out` to `left op right`. All are equally long.
    #[inline(always)]
    pub(crate) fn combine(&self, left: &Source, right: &Source, out: &Target) -> Result<()> {
        match (&self.0, left.region(), right.region(), out.region()) {
            (Form::Kernel(predefined), Some(left), Some(right), Some(out))
                if predefined.combine(left, right, out) =>
            {
                Ok(())
            }
            _ => self.combine_elsewhere(left, right, out),
        }
    }

    #[inline(never)]
    fn combine_elsewhere(&self, left: &Source, right: &Source, out: &Target) -> Result<()> {
        let bytes = out.bytes();
        assert!(left.bytes() == bytes && right.bytes() == bytes);
        match (&self.0, left.region(), out.region()) {
            _ if bytes == 0 => {}
            (Form::Kernel(_), ..) => Target::briefly(bytes, |packed| {
                packed.copy_from(left);
                Target::briefly(bytes, |result| {
                    result.copy_from(right);
                    self.combine(&packed.to_source(), &result.to_source(), result)?;
                    out.copy_from(&result.to_source());
                    Ok(())
                })
            })?,
            (Form::User { function, datatype }, Some(left), Some(room))
                if datatype.dense_size().is_some()
                    && left.start().addr().abs_diff(room.start().addr()) >= bytes
                    && left.start().addr().is_multiple_of(datatype.map().alignment) =>
            {
                out.copy_from(right);
                function(left.start(), room.start(), bytes / datatype.size());
            }
            (Form::User { function, datatype }, ..) => {
                let (left, right) = (Unpacked::new(left, datatype)?, Unpacked::new(right, datatype)?);
                function(left.base, right.base, bytes / datatype.size());
                out.copy_from(&right.items.to_source());
            }
        }
        Ok(())
    }
}

/// Whether two regions of one length overlap in part.
#[inline(always)]
fn is_askew(one: Region, other: Region) -> bool {
    (1..one.bytes()).contains(&one.start().addr().abs_diff(other.start().addr()))
}

/// Items in memory of their own, laid out by their datatype.
struct Unpacked {
    base: *mut u8,
    items: Target,
    _memory: Target,
}

impl Unpacked {
    fn new(stream: &Source, datatype: &Datatype) -> Result<Self> {
        let count = stream.bytes() / datatype.size();
        let too_wide = || Error::new(ErrorKind::Count, "the items to reduce do not fit the address space");
        // The function may assign whole structs, padding and all, so both kinds of bounds count.
        let reach = datatype.map().row(count).and_then(|map| {
            let (data, bounds) = (map.data?, map.bounds());
            let lower = data.lower.min(bounds.lower) & !(align_of::<u128>().cast_signed() - 1);
            Some((lower, data.upper.max(bounds.upper).abs_diff(lower)))
        });
        let (lower, bytes) = reach.ok_or_else(too_wide)?;
        let memory = Target::scratch(bytes)?;
        let start = memory.region().expect("scratch is contiguous").start();
        let base = start.wrapping_offset(lower.wrapping_neg());
        // SAFETY: the memory covers every item, and lives as long as they do.
        let items = unsafe { Target::new(base, count, datatype) }?;
        items.copy_from(stream);
        Ok(Self { base, items, _memory: memory })
    }
}
