//! The binding, with libibverbs loaded at the first call.
//!
//! The binding's own functions load it, and libnl, before `main`. Every rank would pay for that, though a
//! job on one node never calls them. The functions here hide those, and none of those may be linked.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::LazyLock;

use libc::EOPNOTSUPP;
pub use rdma_mummy_sys::*;

/// The address of a function, or null if it or the library is missing.
fn look_up(name: &CStr) -> *mut c_void {
    // SAFETY: both names are terminated, and the library is never closed.
    unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
        if library.is_null() { library } else { libc::dlsym(library, name.as_ptr()) }
    }
}

/// After `else` comes what a missing function returns, with `errno` set to `EOPNOTSUPP`.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty, else $missing:expr;)*) => {$(
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            // Checks the signature against the header's, and links nothing.
            const _: Function = rdma_mummy_sys::$name;
            static FOUND: LazyLock<Option<Function>> = LazyLock::new(|| {
                // The binding renames the function that its header hides behind a macro.
                let name = std::ffi::CString::new(stringify!($name).trim_end_matches("_compat")).ok()?;
                // SAFETY: the library's function has this signature, and null is `None`.
                unsafe { std::mem::transmute::<*mut c_void, Option<Function>>(look_up(&name)) }
            });
            match *FOUND {
                // SAFETY: the caller keeps the function's contract.
                Some(function) => unsafe { function($($argument),*) },
                None => {
                    // SAFETY: each thread has its own `errno`.
                    unsafe { *libc::__errno_location() = EOPNOTSUPP };
                    $missing
                }
            }
        }
    )*};
}

functions! {
    ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device, else null_mut();
    ibv_free_device_list(list: *mut *mut ibv_device) -> (), else ();
    ibv_get_device_name(device: *mut ibv_device) -> *const c_char, else c"".as_ptr();
    ibv_fork_init() -> c_int, else EOPNOTSUPP;
    ibv_is_fork_initialized() -> ibv_fork_status, else IBV_FORK_DISABLED;
    ibv_open_device(device: *mut ibv_device) -> *mut ibv_context, else null_mut();
    ibv_close_device(context: *mut ibv_context) -> c_int, else EOPNOTSUPP;
    ibv_query_device(context: *mut ibv_context, into: *mut ibv_device_attr) -> c_int, else EOPNOTSUPP;
    ibv_query_port_compat(context: *mut ibv_context, port: u8, into: *mut _compat_ibv_port_attr)
        -> c_int, else EOPNOTSUPP;
    _ibv_query_gid_ex(context: *mut ibv_context, port: u32, index: u32, into: *mut ibv_gid_entry, flags: u32,
        bytes: usize) -> c_int, else EOPNOTSUPP;
    ibv_query_pkey(context: *mut ibv_context, port: u8, index: c_int, into: *mut __be16) -> c_int, else EOPNOTSUPP;
    ibv_get_async_event(context: *mut ibv_context, into: *mut ibv_async_event) -> c_int, else EOPNOTSUPP;
    ibv_ack_async_event(event: *mut ibv_async_event) -> (), else ();
    ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd, else null_mut();
    ibv_dealloc_pd(domain: *mut ibv_pd) -> c_int, else EOPNOTSUPP;
    ibv_reg_mr(domain: *mut ibv_pd, start: *mut c_void, bytes: usize, access: c_int)
        -> *mut ibv_mr, else null_mut();
    ibv_dereg_mr(registration: *mut ibv_mr) -> c_int, else EOPNOTSUPP;
    ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel, else null_mut();
    ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int, else EOPNOTSUPP;
    ibv_create_cq(context: *mut ibv_context, depth: c_int, tag: *mut c_void, channel: *mut ibv_comp_channel,
        vector: c_int) -> *mut ibv_cq, else null_mut();
    ibv_destroy_cq(queue: *mut ibv_cq) -> c_int, else EOPNOTSUPP;
    ibv_get_cq_event(channel: *mut ibv_comp_channel, queue: *mut *mut ibv_cq, tag: *mut *mut c_void)
        -> c_int, else EOPNOTSUPP;
    ibv_ack_cq_events(queue: *mut ibv_cq, count: c_uint) -> (), else ();
    ibv_create_srq(domain: *mut ibv_pd, shape: *mut ibv_srq_init_attr) -> *mut ibv_srq, else null_mut();
    ibv_modify_srq(queue: *mut ibv_srq, values: *mut ibv_srq_attr, mask: c_int) -> c_int, else EOPNOTSUPP;
    ibv_destroy_srq(queue: *mut ibv_srq) -> c_int, else EOPNOTSUPP;
    ibv_create_qp(domain: *mut ibv_pd, shape: *mut ibv_qp_init_attr) -> *mut ibv_qp, else null_mut();
    ibv_modify_qp(pair: *mut ibv_qp, values: *mut ibv_qp_attr, mask: c_int) -> c_int, else EOPNOTSUPP;
    ibv_destroy_qp(pair: *mut ibv_qp) -> c_int, else EOPNOTSUPP;
    ibv_create_ah(domain: *mut ibv_pd, route: *mut ibv_ah_attr) -> *mut ibv_ah, else null_mut();
    ibv_destroy_ah(handle: *mut ibv_ah) -> c_int, else EOPNOTSUPP;
}

/// Fills the fields up to `flags`, and leaves the later ones as they are.
pub unsafe fn ibv_query_port(context: *mut ibv_context, port: u8, into: &mut ibv_port_attr) -> c_int {
    // SAFETY: the caller's context is open, and the older structure is the start of the newer.
    unsafe { ibv_query_port_compat(context, port, std::ptr::from_mut(into).cast()) }
}

/// As in the header, which passes the entry's size along.
pub unsafe fn ibv_query_gid_ex(
    context: *mut ibv_context,
    port: u32,
    index: u32,
    into: &mut ibv_gid_entry,
    flags: u32,
) -> c_int {
    // SAFETY: the caller's context is open, and the size is the entry's.
    unsafe { _ibv_query_gid_ex(context, port, index, into, flags, size_of::<ibv_gid_entry>()) }
}

/// Asks as the header's `ibv_query_device_ex` does. The binding's form would link `ibv_query_device`.
pub unsafe fn pages_on_demand(context: *mut ibv_context) -> bool {
    use ibv_odp_transport_cap_bits as Bits;
    let wanted = (Bits::IBV_ODP_SUPPORT_READ | Bits::IBV_ODP_SUPPORT_WRITE).0;
    // SAFETY: an open context with this mark is the last member of a `verbs_context`, which has `sz` bytes
    // and grows at the front. All zeros are valid attributes.
    unsafe {
        let whole = context.byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
        let needed = size_of::<verbs_context>() - offset_of!(verbs_context, query_device_ex);
        if (*context).abi_compat.addr() != usize::MAX || (*whole).sz < needed {
            return false;
        }
        let mut attributes: ibv_device_attr_ex = std::mem::zeroed();
        let (query, bytes) = ((*whole).query_device_ex, size_of_val(&attributes));
        query.is_some_and(|query| query(context, std::ptr::null(), &mut attributes, bytes) == 0)
            && attributes.odp_caps.general_caps & u64::from(ibv_odp_general_caps::IBV_ODP_SUPPORT.0) != 0
            && attributes.odp_caps.per_transport_caps.rc_odp_caps & wanted == wanted
    }
}
