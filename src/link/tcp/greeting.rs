//! The handshake, in which both ends show that they know the callee's key, and neither sends it.
//!
//! The caller sends a [`Hello`], the callee a [`Welcome`], and the caller its proof. Each end signs the
//! other's random number, so a recorded handshake is of no use.

use std::os::fd::AsFd;

use bytemuck::{Pod, Zeroable, bytes_of};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use crate::link::Key;

/// Who calls, and for which of the callee's connections.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    pub nonce: Key,
    /// Of two connections on a rail, the one with the higher epoch stays, or else the lower rank's.
    pub epoch: u64,
    pub rank: u32,
    pub lane: u16,
    pub rail: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Hello {
    pub call: Call,
    signature: Key,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Welcome {
    nonce: Key,
    signature: Key,
}

impl Hello {
    pub fn new(key: &Key, call: Call) -> Self {
        Self { call, signature: key.sign(&[b"hello", bytes_of(&call)]) }
    }

    /// Whether a rank of the job once made it. Only the proof tells that it is no replay.
    pub fn is_signed(&self, key: &Key) -> bool {
        Self::new(key, self.call).signature.admits(&self.signature)
    }
}

impl Welcome {
    pub fn new(key: &Key, call: &Call, nonce: Key) -> Self {
        Self { nonce, signature: key.sign(&[b"welcome", bytes_of(call), &nonce.0]) }
    }

    pub fn is_signed(&self, key: &Key, call: &Call) -> bool {
        Self::new(key, call, self.nonce).signature.admits(&self.signature)
    }

    /// What the caller answers.
    pub fn proof(&self, key: &Key, call: &Call) -> Key {
        key.sign(&[b"proof", bytes_of(call), &self.nonce.0])
    }
}

/// Sends a step of the handshake, for which a new socket always has room.
pub fn say(socket: impl AsFd, step: &impl Pod) -> Result<(), Errno> {
    let sent = rustix::net::send(socket, bytes_of(step), SendFlags::NOSIGNAL)?;
    if sent == size_of_val(step) { Ok(()) } else { Err(Errno::NOBUFS) }
}

/// A step that may arrive in pieces.
pub struct Awaited<T> {
    step: T,
    filled: usize,
}

impl<T: Pod> Awaited<T> {
    pub fn new() -> Self {
        Self { step: T::zeroed(), filled: 0 }
    }

    /// Reads what has come of it, and no byte beyond. `AGAIN` means that it is not whole yet.
    pub fn read(&mut self, socket: impl AsFd) -> Result<T, Errno> {
        let rest = &mut bytemuck::bytes_of_mut(&mut self.step)[self.filled..];
        match rustix::net::recv(socket, rest, RecvFlags::empty())? {
            (0, _) => return Err(Errno::CONNRESET),
            (bytes, _) => self.filled += bytes,
        }
        if self.filled == size_of::<T>() { Ok(self.step) } else { Err(Errno::AGAIN) }
    }
}
