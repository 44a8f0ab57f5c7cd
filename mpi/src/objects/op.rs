//! Reduction operations: the predefined ones, and the program's own functions.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Arc;

use tagrail::datatype::{Operation, Operator, Reduction};
use tagrail::window::Change;

use super::registry::Registry;
use crate::abi::*;
use crate::argument::Buffer;
use crate::failure::{Result, ensure, failure};

static CUSTOM: Registry<Custom, OpHandle> = Registry::new("operation", MPI_ERR_OP, MPI_OP_NULL);

struct Custom {
    function: Function,
    commutes: bool,
}

#[derive(Clone, Copy)]
pub enum Function {
    Plain(UserFunction),
    Large(UserFunctionC),
}

impl Function {
    /// Combines `count` items that lie `extent` apart, in as many calls as an `int` needs.
    fn apply(self, left: *mut u8, right: *mut u8, count: usize, datatype: DatatypeHandle, extent: isize) {
        const MOST: usize = c_int::MAX as usize;
        for done in (0..count).step_by(MOST) {
            let [left, right] =
                [left, right].map(|base| Buffer(base.wrapping_offset(done as isize * extent)));
            let (count, mut datatype) = (MOST.min(count - done), datatype);
            // SAFETY: the program registered a function of this type, and the engine lends both buffers.
            unsafe {
                match self {
                    Self::Plain(function) => function(left, right, &mut (count as c_int), &mut datatype),
                    Self::Large(function) => function(left, right, &mut (count as i64), &mut datatype),
                }
            }
        }
    }
}

impl OpHandle {
    pub fn register(function: Function, commutes: bool) -> Result<Self> {
        CUSTOM.insert(Custom { function, commutes })
    }

    #[inline(always)]
    fn operator(self) -> Option<Operator> {
        Some(match self {
            MPI_SUM => Operator::Sum,
            MPI_PROD => Operator::Product,
            MPI_MIN => Operator::Min,
            MPI_MAX => Operator::Max,
            MPI_LAND => Operator::LogicalAnd,
            MPI_LOR => Operator::LogicalOr,
            MPI_LXOR => Operator::LogicalXor,
            MPI_BAND => Operator::BitAnd,
            MPI_BOR => Operator::BitOr,
            MPI_BXOR => Operator::BitXor,
            MPI_MINLOC => Operator::MinLocation,
            MPI_MAXLOC => Operator::MaxLocation,
            _ => return None,
        })
    }

    /// What it does to a window. The program's own functions cannot run there.
    #[inline(always)]
    pub fn change(self) -> Result<Change> {
        match self {
            MPI_REPLACE => Ok(Change::Replace),
            MPI_NO_OP => Ok(Change::Keep),
            _ => self
                .operator()
                .map(Change::Reduce)
                .ok_or_else(|| failure!(MPI_ERR_OP, "a window takes only predefined operations")),
        }
    }

    fn is_for_windows(self) -> bool {
        matches!(self, MPI_REPLACE | MPI_NO_OP)
    }

    /// The operation on items of `datatype`.
    #[inline(always)]
    pub fn bind(self, datatype: DatatypeHandle) -> Result<Reduction> {
        match self.operator() {
            Some(operator) => Ok(Reduction::new(operator, datatype.committed()?)?),
            None => self.bind_function(datatype),
        }
    }

    #[inline(never)]
    fn bind_function(self, datatype: DatatypeHandle) -> Result<Reduction> {
        let layout = datatype.committed()?;
        ensure!(!self.is_for_windows(), MPI_ERR_OP, "MPI_REPLACE and MPI_NO_OP apply only to windows");
        let (function, extent) = (CUSTOM.get(self)?.function, layout.extent());
        let kept = datatype.share()?;
        let apply = move |left: *const u8, right, count| {
            // The program may free its handle while a collective is under way.
            let is_freed = !datatype.share().is_ok_and(|now| Arc::ptr_eq(&now, &kept));
            let spare = is_freed.then(|| kept.reissue().ok()).flatten();
            function.apply(left.cast_mut(), right, count, spare.unwrap_or(datatype), extent);
            _ = spare.map(DatatypeHandle::free);
        };
        Ok(Reduction::new(Operation::User(Arc::new(apply)), layout)?)
    }

    pub fn commutes(self) -> Result<bool> {
        Ok(self.operator().is_some() || !self.is_for_windows() && CUSTOM.get(self)?.commutes)
    }

    pub fn free(self) -> Result {
        let predefined = self.operator().is_some() || self.is_for_windows();
        ensure!(!predefined, MPI_ERR_OP, "a predefined operation cannot be freed");
        CUSTOM.remove(self).map(drop)
    }
}
