//! All that differs between the two ABIs: the width of a handle, the layout of a status, and the constants.

use std::cell::Cell;
use std::ffi::c_int;
use std::fmt;

pub use generated::*;

use crate::argument::Buffer;

#[allow(dead_code, unsafe_code, reason = "the table also serves functions that are not built")]
mod generated {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

const _: () = assert!(usize::BITS == 64, "MPI_Aint is taken to be an i64");

cfg_select! {
    mpich => {
        type Word = u32;

        /// A prebuilt program reads this ABI's lack of a version as -1, -1.
        pub const ABI_VERSION: (c_int, c_int) = (-1, -1);

        /// Whether `function` is a mere number that stands for `MPI_COMM_DUP_FN`. Here that is real code.
        pub fn means_dup(_function: usize) -> bool {
            false
        }

        /// `MPI_Status`. Its fields are cells because most calls must leave `error` alone.
        #[repr(C)]
        #[derive(Clone, Default)]
        pub struct Status {
            length: [Cell<u32>; 2],
            pub source: Cell<c_int>,
            pub tag: Cell<c_int>,
            pub error: Cell<c_int>,
        }
    }
    _ => {
        type Word = usize;

        /// What `MPI_Abi_get_version` gives.
        pub const ABI_VERSION: (c_int, c_int) = (MPI_ABI_VERSION, MPI_ABI_SUBVERSION);

        /// Whether `function` is a mere number that stands for `MPI_COMM_DUP_FN`.
        pub fn means_dup(function: usize) -> bool {
            function == MPI_COMM_DUP_FN
        }

        /// `MPI_Status`. Its fields are cells because most calls must leave `error` alone.
        #[repr(C)]
        #[derive(Clone, Default)]
        pub struct Status {
            pub source: Cell<c_int>,
            pub tag: Cell<c_int>,
            pub error: Cell<c_int>,
            length: [Cell<u32>; 2],
            unused: [Cell<c_int>; 3],
        }
    }
}

const _: () = assert!(size_of::<Status>() == 4 * MPI_F_STATUS_SIZE as usize);

/// As in MPICH, the first word of `length` has the low bits of the byte count. The second has the rest,
/// above a bit that says "cancelled".
impl Status {
    #[inline]
    pub fn set_length(&self, bytes: usize, cancelled: bool) {
        self.length[0].set(bytes as u32);
        self.length[1].set(((bytes >> 32) as u32) << 1 | u32::from(cancelled));
    }

    pub fn bytes(&self) -> usize {
        (self.length[1].get() as usize >> 1) << 32 | self.length[0].get() as usize
    }

    pub fn is_cancelled(&self) -> bool {
        self.length[1].get() & 1 == 1
    }
}

/// The bits of a handle below its kind.
pub const PAYLOAD_BITS: u32 = 26;

/// The C value that names an object. One that this library makes is a positive `int`: its kind above a payload.
/// No predefined handle of either ABI has one of these kinds in its top bits.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle<const KIND: u32>(Word);

pub type CommHandle = Handle<0x04>;
pub type DatatypeHandle = Handle<0x0a>;
pub type ErrhandlerHandle = Handle<0x0c>;
pub type GroupHandle = Handle<0x0d>;
pub type InfoHandle = Handle<0x0f>;
pub type KeyvalHandle = Handle<0x10>;
pub type MessageHandle = Handle<0x14>;
pub type OpHandle = Handle<0x18>;
pub type RequestHandle = Handle<0x1a>;
pub type SessionHandle = Handle<0x1c>;
pub type WinHandle = Handle<0x1d>;
/// A request that holds the engine's own name for it. It reaches C as a [`RequestHandle`].
pub type DirectHandle = Handle<0x1e>;
/// A request that was complete from the start. It reaches C as a [`RequestHandle`].
pub type CompleteHandle = Handle<0x1f>;

#[allow(clippy::unnecessary_cast, reason = "a word is a u32 in one ABI only")]
impl<const KIND: u32> Handle<KIND> {
    #[inline]
    pub const fn new(bits: u32) -> Self {
        Self(bits as Word)
    }

    #[inline]
    pub const fn with_payload(payload: u32) -> Self {
        Self::new(KIND << PAYLOAD_BITS | payload)
    }

    /// The payload, if the handle is of this kind.
    #[inline]
    pub fn payload(self) -> Option<u32> {
        let payload = self.0 ^ Self::with_payload(0).0;
        (payload >> PAYLOAD_BITS == 0).then_some(payload as u32)
    }

    /// All of a valid handle.
    #[inline]
    pub const fn bits(self) -> u32 {
        self.0 as u32
    }

    /// A place in a table of 256. It differs for all predefined handles of one kind, in either ABI.
    #[inline]
    pub const fn place(self) -> usize {
        (if cfg!(mpich) { self.bits() ^ self.bits() >> 24 } else { self.bits() }) as u8 as usize
    }

    /// The whole value, valid or not.
    #[inline]
    pub const fn word(self) -> usize {
        self.0 as usize
    }

    #[inline]
    pub const fn cast<const OTHER: u32>(self) -> Handle<OTHER> {
        Handle(self.0)
    }
}

impl<const KIND: u32> fmt::Display for Handle<KIND> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
