//! Error codes, their classes and their strings.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::lock;
use crate::abi::*;
use crate::failure::{Code, Failure, Result, ensure, failure};

/// A code of ours is a serial number above a class.
const CLASS_BITS: u32 = 7;
/// As many strings are kept as the standard ABI has room for serial numbers.
const KEPT: usize = 127;

/// The value of the attribute `MPI_LASTUSEDCODE`.
pub static LAST_USED: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);

static CODES: Mutex<Codes> = Mutex::new(Codes { serial: 0, recent: VecDeque::new(), added: BTreeMap::new() });

struct Codes {
    serial: c_int,
    recent: VecDeque<(c_int, String)>,
    /// The program's own classes and codes. A class is its own class.
    added: BTreeMap<c_int, Added>,
}

struct Added {
    class: c_int,
    text: Option<Vec<u8>>,
}

/// The code that reports `failure` of `call`.
pub fn record(call: &str, failure: &Failure) -> c_int {
    let class = match failure.0.code {
        Code::Class(class) => class,
        Code::Exact(code) | Code::Requested(code) => return code,
    };
    let mut codes = lock(&CODES);
    codes.serial = codes.serial % (MPI_ERR_LASTCODE >> CLASS_BITS) + 1;
    let code = codes.serial << CLASS_BITS | class;
    codes.recent.truncate(KEPT - 1);
    codes.recent.push_front((code, format!("{call}: {}", failure.0.cause)));
    code
}

pub fn class(code: c_int) -> Result<c_int> {
    let ours = (1..=MPI_ERR_LASTCODE).contains(&code).then_some(code % (1 << CLASS_BITS));
    let class = match ours {
        _ if meaning(code).is_some() => Some(code),
        Some(class) => meaning(class).filter(|_| class != MPI_SUCCESS).map(|_| class),
        None => lock(&CODES).added.get(&code).map(|added| added.class),
    };
    class.ok_or_else(|| failure!(MPI_ERR_ARG, "{code} is not an error code"))
}

pub fn text(code: c_int) -> Result<Vec<u8>> {
    let (class, codes) = (class(code)?, lock(&CODES));
    Ok(match (codes.added.get(&code), codes.recent.iter().find(|recent| recent.0 == code)) {
        (Some(added), _) => added.text.clone().unwrap_or_default(),
        (_, Some((_, text))) => text.clone().into(),
        _ => meaning(class).unwrap_or_default().into(),
    })
}

/// Adds a code of `class`, or with none, a class.
pub fn add(class: Option<c_int>) -> Result<c_int> {
    let mut codes = lock(&CODES);
    if let Some(class) = class {
        let known = codes.added.get(&class).map_or(meaning(class).is_some(), |added| added.class == class);
        ensure!(known, MPI_ERR_ARG, "{class} is not an error class");
    }
    let code = codes.added.last_key_value().map_or(MPI_ERR_LASTCODE, |(&last, _)| last) + 1;
    codes.added.insert(code, Added { class: class.unwrap_or(code), text: None });
    if class.is_none() {
        LAST_USED.store(code, Relaxed);
    }
    Ok(code)
}

pub fn remove(code: c_int, is_class: bool) -> Result {
    let mut codes = lock(&CODES);
    let added = codes.added(code)?;
    let noun = if is_class { "class" } else { "code" };
    ensure!((added.class == code) == is_class, MPI_ERR_ARG, "{code} was not added as an error {noun}");
    ensure!(added.text.is_none(), MPI_ERR_OTHER, "error {noun} {code} still has a string; remove that first");
    let used = is_class && codes.added.range(code + 1..).any(|(_, added)| added.class == code);
    ensure!(!used, MPI_ERR_OTHER, "error class {code} still has codes; remove those first");
    codes.added.remove(&code);
    if code == LAST_USED.load(Relaxed) {
        codes.note_last_class();
    }
    Ok(())
}

/// Replaces the string of a code that the program added, and returns the old one.
pub fn replace_text(code: c_int, text: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
    Ok(std::mem::replace(&mut lock(&CODES).added(code)?.text, text.map(Vec::from)))
}

impl Codes {
    fn added(&mut self, code: c_int) -> Result<&mut Added> {
        let added = self.added.get_mut(&code);
        added.ok_or_else(|| failure!(MPI_ERR_ARG, "{code} is not an error code that the program added"))
    }

    fn note_last_class(&self) {
        let last = self.added.iter().rfind(|&(&code, added)| added.class == code);
        LAST_USED.store(last.map_or(MPI_ERR_LASTCODE, |(&class, _)| class), Relaxed);
    }
}

fn meaning(class: c_int) -> Option<&'static str> {
    Some(match class {
        MPI_SUCCESS => "no error",
        MPI_ERR_ABI => "the Fortran ABI is already set",
        MPI_ERR_ACCESS => "access to a file is denied",
        MPI_ERR_AMODE => "a file's access mode is not valid",
        MPI_ERR_ARG => "an argument is not valid",
        MPI_ERR_ASSERT => "an assertion is not valid",
        MPI_ERR_BAD_FILE => "a file name is not valid",
        MPI_ERR_BASE => "a base address is not valid",
        MPI_ERR_BUFFER => "a buffer is missing or too small",
        MPI_ERR_COMM => "a communicator is not valid",
        MPI_ERR_CONVERSION => "a data conversion failed",
        MPI_ERR_COUNT => "a count is out of range",
        MPI_ERR_DIMS => "a dimension is not valid",
        MPI_ERR_DISP => "a displacement is not valid",
        MPI_ERR_DUP_DATAREP => "a data representation is already registered",
        MPI_ERR_ERRHANDLER => "an error handler is not valid",
        MPI_ERR_FILE => "a file handle is not valid",
        MPI_ERR_FILE_EXISTS => "a file exists already",
        MPI_ERR_FILE_IN_USE => "a file is in use",
        MPI_ERR_GROUP => "a group is not valid",
        MPI_ERR_INFO => "an info object is not valid",
        MPI_ERR_INFO_KEY => "an info key is empty or too long",
        MPI_ERR_INFO_NOKEY => "an info key is not set",
        MPI_ERR_INFO_VALUE => "an info value is too long",
        MPI_ERR_INTERN => "the library failed internally",
        MPI_ERR_IN_STATUS => "a request failed; its status has the code",
        MPI_ERR_IO => "input or output failed",
        MPI_ERR_KEYVAL => "an attribute key is not valid",
        MPI_ERR_LOCKTYPE => "a lock type is not valid",
        MPI_ERR_NAME => "a service name is not published",
        MPI_ERR_NOT_SAME => "ranks disagree about a collective call",
        MPI_ERR_NO_MEM => "memory ran out",
        MPI_ERR_NO_SPACE => "disk space ran out",
        MPI_ERR_NO_SUCH_FILE => "a file does not exist",
        MPI_ERR_OP => "a reduction operation is not valid",
        MPI_ERR_OTHER => "an error that no other class describes",
        MPI_ERR_PENDING => "a request has not completed",
        MPI_ERR_PORT => "a port name is not valid",
        MPI_ERR_PROC_ABORTED => "a peer has aborted",
        MPI_ERR_QUOTA => "a quota is exceeded",
        MPI_ERR_RANK => "a rank is out of range",
        MPI_ERR_READ_ONLY => "a file is read-only",
        MPI_ERR_REQUEST => "a request is not valid",
        MPI_ERR_RMA_ATTACH => "memory cannot be attached to a window",
        MPI_ERR_RMA_CONFLICT => "accesses to a window conflict",
        MPI_ERR_RMA_FLAVOR => "a window is of the wrong flavor",
        MPI_ERR_RMA_RANGE => "an access is outside its window",
        MPI_ERR_RMA_SHARED => "memory cannot be shared",
        MPI_ERR_RMA_SYNC => "an access to a window is outside its epoch",
        MPI_ERR_ROOT => "a root is out of range",
        MPI_ERR_SERVICE => "a service name is not valid",
        MPI_ERR_SESSION => "a session is not valid",
        MPI_ERR_SIZE => "a size is not valid",
        MPI_ERR_SPAWN => "processes cannot be started",
        MPI_ERR_TAG => "a tag is out of range",
        MPI_ERR_TOPOLOGY => "a topology is not valid",
        MPI_ERR_TRUNCATE => "a message is longer than its receive buffer",
        MPI_ERR_TYPE => "a datatype is not valid",
        MPI_ERR_UNKNOWN => "an error of unknown cause",
        MPI_ERR_UNSUPPORTED_DATAREP => "a data representation is not supported",
        MPI_ERR_UNSUPPORTED_OPERATION => "an operation is not supported",
        MPI_ERR_VALUE_TOO_LARGE => "a result does not fit its argument",
        MPI_ERR_WIN => "a window is not valid",
        MPI_ERR_LASTCODE => "the last predefined error code",
        _ => return None,
    })
}
