//! Error handlers: the three predefined ones, and the program's own.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use super::registry::Registry;
use super::{codes, library, lock};
use crate::abi::*;
use crate::failure::{Result, ensure};

static HANDLERS: Registry<Custom, ErrhandlerHandle> =
    Registry::new("error handler", MPI_ERR_ERRHANDLER, MPI_ERRHANDLER_NULL);

pub type Function<H> = unsafe extern "C-unwind" fn(*mut H, *mut c_int, ...);

#[derive(Clone)]
pub enum Errhandler {
    Predefined(ErrhandlerHandle),
    Custom(Arc<Custom>),
}

pub struct Custom {
    function: CommErrhandlerFunction,
    /// The null handle of the kind of object that it is for.
    null_owner: CommHandle,
    /// Its handle, and how many frees of it the program still owes.
    lent: Mutex<(ErrhandlerHandle, usize)>,
}

impl Errhandler {
    pub const FATAL: Self = Self::Predefined(MPI_ERRORS_ARE_FATAL);

    /// A handler for objects of the kind of `null`.
    pub fn new<const KIND: u32>(function: Function<Handle<KIND>>, null: Handle<KIND>) -> Self {
        // SAFETY: handles of all kinds are the same transparent word.
        let function =
            unsafe { std::mem::transmute::<Function<Handle<KIND>>, CommErrhandlerFunction>(function) };
        let (null_owner, lent) = (null.cast(), Mutex::new((MPI_ERRHANDLER_NULL, 0)));
        Self::Custom(Arc::new(Custom { function, null_owner, lent }))
    }

    /// What it is told when the object that it was given for could not be made.
    pub fn null_owner(&self) -> CommHandle {
        if let Self::Custom(custom) = self { custom.null_owner } else { MPI_COMM_NULL }
    }

    /// A handle for the program to free. Those of one handler compare equal.
    pub fn lend(&self) -> Result<ErrhandlerHandle> {
        let custom = match self {
            Self::Predefined(handle) => return Ok(*handle),
            Self::Custom(custom) => custom,
        };
        let mut lent = lock(&custom.lent);
        if lent.1 == 0 {
            lent.0 = HANDLERS.insert(custom.clone())?;
        }
        lent.1 += 1;
        Ok(lent.0)
    }

    pub fn invoke(&self, mut comm: CommHandle, mut code: c_int, call: &str, cause: &str) {
        match self {
            Self::Predefined(MPI_ERRORS_RETURN) => {}
            Self::Predefined(_) => {
                let status = codes::class(code).ok().filter(|class| (1..128).contains(class));
                library::abort(status.unwrap_or(1), &format!("{call}: {cause}"));
            }
            // SAFETY: the program registered a function of this type.
            Self::Custom(custom) => unsafe { (custom.function)(&raw mut comm, &raw mut code) },
        }
    }
}

impl ErrhandlerHandle {
    pub fn get(self) -> Result<Errhandler> {
        match self {
            MPI_ERRORS_ARE_FATAL | MPI_ERRORS_ABORT | MPI_ERRORS_RETURN => Ok(Errhandler::Predefined(self)),
            _ => HANDLERS.share(self).map(Errhandler::Custom),
        }
    }

    /// The handler, if it suits objects of the kind of `null`.
    pub fn get_for<const KIND: u32>(self, null: Handle<KIND>) -> Result<Errhandler> {
        let handler = self.get()?;
        let suits = matches!(handler, Errhandler::Predefined(_)) || handler.null_owner() == null.cast();
        ensure!(suits, MPI_ERR_ERRHANDLER, "the error handler {self} was made for another kind of object");
        Ok(handler)
    }

    pub fn free(self) -> Result {
        if let Errhandler::Custom(custom) = self.get()? {
            let mut lent = lock(&custom.lent);
            lent.1 -= 1;
            if lent.1 == 0 {
                HANDLERS.remove(self)?;
            }
        }
        Ok(())
    }
}
