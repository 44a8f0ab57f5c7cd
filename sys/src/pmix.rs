//! A client of PMIx 3 to 6, through a `libpmix` that is loaded at run time.
//!
//! The calls, layouts and constants here are the same in all those versions, except where a comment says.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};
use std::sync::{OnceLock, PoisonError, RwLock};

/// The name that every version gives the loader.
pub const SONAME: &CStr = c"libpmix.so.2";
/// In place of a rank, asks for a fact about the whole job.
pub const WHOLE_JOB: u32 = u32::MAX - 1;

const SUCCESS: Status = 0;
/// What version 4 and later report, and what version 3 does.
const LOST_CONNECTION: [Status; 2] = [-61, -101];
const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const INT: u16 = 6;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

type Status = c_int;

/// `pmix_proc_t`
#[repr(C)]
#[derive(Clone, Copy, Debug)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// `pmix_value_t`
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    bytes: Bytes,
    /// As large as the largest member, `pmix_envar_t`.
    room: [usize; 3],
}

/// `pmix_byte_object_t`
#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes {
    start: *const u8,
    length: usize,
}

/// `pmix_info_t`
#[repr(C)]
struct Info {
    key: [u8; 512],
    directives: u32,
    value: Value,
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Process>() == 260 && size_of::<Value>() == 32 && size_of::<Info>() == 552);

impl Info {
    fn flag(name: &str) -> Self {
        let (mut key, mut data) = ([0; 512], Data { room: [0; 3] });
        key[..name.len()].copy_from_slice(name.as_bytes());
        data.flag = true;
        Self { key, directives: 0, value: Value { kind: BOOL, data } }
    }
}

type Handled = unsafe extern "C" fn(Status, *mut Info, usize, *const c_void, *mut c_void, *mut c_void);
type Handler = unsafe extern "C" fn(
    usize,
    Status,
    *const Process,
    *mut Info,
    usize,
    *mut Info,
    usize,
    Option<Handled>,
    *mut c_void,
);
type Registered = extern "C" fn(Status, usize, *mut c_void);

macro_rules! functions {
    ($($field:ident = $name:literal ($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// A loaded `libpmix`. It stays loaded.
        #[derive(Debug)]
        pub struct Library {
            $($field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Library {
            /// Loads the library with this name or path.
            pub fn open(name: &CStr) -> io::Result<Self> {
                // SAFETY: the names are terminated, and each function has the signature that `pmix.h` gives.
                unsafe {
                    // Its plug-ins may look for its symbols among the global ones.
                    let library = loaded(libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL))?;
                    Ok(Self {
                        $($field: {
                            type Function = unsafe extern "C" fn($($argument),*) $(-> $result)?;
                            let address = loaded(libc::dlsym(library, $name.as_ptr()))?;
                            std::mem::transmute::<*mut c_void, Function>(address)
                        },)*
                    })
                }
            }
        }
    };
}

functions! {
    init = c"PMIx_Init"(*mut Process, *mut Info, usize) -> Status;
    finalize = c"PMIx_Finalize"(*const Info, usize) -> Status;
    abort = c"PMIx_Abort"(c_int, *const c_char, *mut Process, usize) -> Status;
    put = c"PMIx_Put"(u8, *const c_char, *mut Value) -> Status;
    commit = c"PMIx_Commit"() -> Status;
    fence = c"PMIx_Fence"(*const Process, usize, *const Info, usize) -> Status;
    get = c"PMIx_Get"(*const Process, *const c_char, *const Info, usize, *mut *mut Value) -> Status;
    // From version 4 it also returns a status, which a caller may ignore.
    register = c"PMIx_Register_event_handler"
        (*const Status, usize, *mut Info, usize, Handler, Registered, *mut c_void);
    describe = c"PMIx_Error_string"(Status) -> *const c_char;
    version = c"PMIx_Get_version"() -> *const c_char;
}

/// What the loader has just returned, or its reason for returning null.
fn loaded(address: *mut c_void) -> io::Result<*mut c_void> {
    if address.is_null() {
        // SAFETY: the loader's message is null or a C string, valid until this thread calls it again.
        return Err(io::Error::other(unsafe { text(libc::dlerror()) }));
    }
    Ok(address)
}

/// # Safety
/// `start` is null or a C string.
unsafe fn text(start: *const c_char) -> String {
    // SAFETY: as the caller promises.
    if start.is_null() { String::new() } else { unsafe { CStr::from_ptr(start) }.to_string_lossy().into() }
}

impl Library {
    /// How it describes itself.
    pub fn version(&self) -> String {
        // SAFETY: it needs no initialization, and returns a constant string.
        unsafe { text((self.version)()) }
    }

    fn check(&self, call: &str, status: Status) -> io::Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it takes any number, and returns a constant string.
        Err(io::Error::other(format!("{call} failed with {}", unsafe { text((self.describe)(status)) })))
    }
}

/// The end to shut when the server is lost. Version 3 passes its handlers nothing of ours.
static LIFELINE: OnceLock<UnixStream> = OnceLock::new();

unsafe extern "C" fn on_lost_connection(
    _: usize,
    _: Status,
    _: *const Process,
    _: *mut Info,
    _: usize,
    _: *mut Info,
    _: usize,
    handled: Option<Handled>,
    event: *mut c_void,
) {
    _ = LIFELINE.get().map(|end| end.shutdown(Shutdown::Both));
    if let Some(handled) = handled {
        // SAFETY: a handler must call it once with the pointer that came along, and need pass no results.
        unsafe { handled(SUCCESS, null_mut(), 0, null(), null_mut(), event) };
    }
}

extern "C" fn on_registered(_: Status, _: usize, _: *mut c_void) {}

/// This process's connection to its PMIx server. As a descriptor, it hangs up when the server is lost.
#[derive(Debug)]
pub struct Session {
    library: Library,
    me: Process,
    lifeline: UnixStream,
    /// Calls may overlap each other, but not `PMIx_Finalize`, which frees what they use.
    is_open: RwLock<bool>,
}

impl Session {
    /// Connects to the server that the environment names. A process can do so once.
    pub fn start(library: Library) -> io::Result<Self> {
        let (lifeline, end) = UnixStream::pair()?;
        LIFELINE.set(end).map_err(|_| io::Error::other("PMIx has been started before"))?;
        let mut me = Process { namespace: [0; 256], rank: 0 };
        // The library's thread inherits the mask. So the program's handlers never run on it, and a write to a
        // dead server raises no SIGPIPE.
        // SAFETY: it fills `me`, and takes an empty list.
        let status = crate::thread::without_signals(|| unsafe { (library.init)(&mut me, null_mut(), 0) });
        library.check("PMIx_Init", status)?;
        let (codes, count) = (LOST_CONNECTION, LOST_CONNECTION.len());
        // SAFETY: it copies the codes before it returns, and the two functions last for ever.
        unsafe {
            (library.register)(
                codes.as_ptr(),
                count,
                null_mut(),
                0,
                on_lost_connection,
                on_registered,
                null_mut(),
            );
        }
        Ok(Self { library, me, lifeline, is_open: RwLock::new(true) })
    }

    /// This process's rank.
    pub fn rank(&self) -> u32 {
        self.me.rank
    }

    fn call(&self, name: &str, call: impl FnOnce(&Library) -> Status) -> io::Result<()> {
        let is_open = self.is_open.read().unwrap_or_else(PoisonError::into_inner);
        if !*is_open {
            return Err(io::Error::other(format!("{name} came after PMIx_Finalize")));
        }
        self.library.check(name, call(&self.library))
    }

    /// Stores `bytes` for all ranks, which can get them after the next fence.
    pub fn put(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        let (key, mut data) = (CString::new(key)?, Data { room: [0; 3] });
        data.bytes = Bytes { start: bytes.as_ptr(), length: bytes.len() };
        let mut value = Value { kind: BYTE_OBJECT, data };
        // SAFETY: it only reads the key and the bytes, and copies them before it returns.
        self.call("PMIx_Put", |library| unsafe { (library.put)(GLOBAL_SCOPE, key.as_ptr(), &mut value) })
    }

    /// Waits for every rank, and brings what all have put to each node.
    pub fn fence(&self) -> io::Result<()> {
        // SAFETY: the session is open.
        self.call("PMIx_Commit", |library| unsafe { (library.commit)() })?;
        let (all, info) = (Process { rank: WHOLE_JOB, ..self.me }, Info::flag("pmix.collect"));
        // SAFETY: each list has one entry, which outlives the call.
        self.call("PMIx_Fence", |library| unsafe { (library.fence)(&all, 1, &info, 1) })
    }

    /// The bytes that `rank` has put. If it has put none under `key`, this may wait for ever.
    pub fn bytes(&self, rank: u32, key: &str) -> io::Result<Vec<u8>> {
        self.get(rank, key, &[], |value| {
            // SAFETY: the kind says which member is set. Its bytes are from malloc, and are the caller's.
            (value.kind == BYTE_OBJECT).then(|| unsafe {
                let Bytes { start, length } = value.data.bytes;
                let copy =
                    if start.is_null() { &[] } else { std::slice::from_raw_parts(start, length) }.to_vec();
                libc::free(start.cast_mut().cast());
                copy
            })
        })
    }

    /// A number that the launcher gave at the start, about `rank` or the [`WHOLE_JOB`].
    pub fn number(&self, rank: u32, key: &str) -> io::Result<u32> {
        // The standard has `uint32_t` where Slurm gives `int`.
        self.get(rank, key, &[Info::flag("pmix.immediate")], |value| {
            // SAFETY: the kind says that these 32 bits are set.
            matches!(value.kind, INT | UINT32).then(|| unsafe { value.data.number })
        })
    }

    fn get<T>(
        &self,
        rank: u32,
        key: &str,
        infos: &[Info],
        take: impl FnOnce(&Value) -> Option<T>,
    ) -> io::Result<T> {
        let (owner, name, mut value) = (Process { rank, ..self.me }, CString::new(key)?, null_mut());
        let list = infos.first().map_or(null(), |_| infos.as_ptr());
        // SAFETY: all that the pointers lead to outlives the call.
        self.call(&format!("PMIx_Get of {key}"), |library| unsafe {
            (library.get)(&owner, name.as_ptr(), list, infos.len(), &mut value)
        })?;
        // SAFETY: it is null, or a value from malloc that the caller owns. Only in later versions is there a
        // function that frees it.
        let taken = unsafe {
            let taken = value.as_ref().and_then(take);
            libc::free(value.cast());
            taken
        };
        taken.ok_or_else(|| io::Error::other(format!("PMIx_Get of {key} gave another type than is due")))
    }

    /// Asks the launcher to end the job with `status`.
    pub fn abort(&self, status: u8) -> io::Result<()> {
        let why = c"a rank aborted the job";
        // SAFETY: an empty list means the whole job.
        self.call("PMIx_Abort", |library| unsafe {
            (library.abort)(status.into(), why.as_ptr(), null_mut(), 0)
        })
    }

    /// Says that this process may now exit. Every later call fails.
    pub fn finalize(&self) -> io::Result<()> {
        let mut is_open = self.is_open.write().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: it is open, no other call is under way, and it takes an empty list.
        let status = if *is_open { unsafe { (self.library.finalize)(null(), 0) } } else { SUCCESS };
        *is_open = false;
        self.library.check("PMIx_Finalize", status)
    }
}

impl AsFd for Session {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lifeline.as_fd()
    }
}
