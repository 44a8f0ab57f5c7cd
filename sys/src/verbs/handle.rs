//! Ownership of libibverbs objects, and its conventions for errors.

use std::any::Any;
use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

/// Owns an object, and keeps alive those that it was made from.
pub struct Handle<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    process: u32,
    _parents: [Option<Parent>; 2],
}

pub(super) type Parent = Arc<dyn Any + Send + Sync>;

// SAFETY: libibverbs lets any thread use any object at any time.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes what a constructor just returned: an object, or null with `errno` set.
    ///
    /// # Safety
    /// Nothing else may own `object`, `destroy` must be its destructor, and it may depend only on `parents`.
    pub(super) unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        parents: [Option<Parent>; 2],
    ) -> io::Result<Self> {
        let object = NonNull::new(object).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { object, destroy, process: std::process::id(), _parents: parents })
    }

    #[inline]
    pub(super) fn get(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // A forked child shares the device's descriptor, and would destroy what its parent still uses.
        if self.process == std::process::id() {
            // SAFETY: this handle owns the object, and its children have let go of it.
            unsafe { (self.destroy)(self.get()) };
        }
    }
}

/// Reads a result that is 0, an error number of either sign, or -1 with `errno` set.
#[inline]
pub(super) fn check(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        number => Err(io::Error::from_raw_os_error(number.saturating_abs())),
    }
}

/// A structure of libibverbs in which zero means "not set".
///
/// # Safety
/// All zeros must be a valid value.
pub(super) unsafe trait Blank: Sized {
    #[inline]
    fn blank() -> Self {
        // SAFETY: the implementer's promise.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! blank {
    ($($name:ident)*) => {$(
        // SAFETY: it holds only integers and raw pointers.
        unsafe impl Blank for rdma_mummy_sys::$name {}
    )*};
}
blank!(ibv_ah_attr ibv_device_attr ibv_gid_entry ibv_port_attr ibv_qp_attr ibv_qp_init_attr ibv_send_wr);
