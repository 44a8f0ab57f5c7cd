//! Moves a region through a socket with no copy but the kernel's.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::{Errno, Result};

use super::Region;

fn part(start: *const u8, bytes: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast_mut().cast(), iov_len: bytes }
}

fn message(parts: &mut [libc::iovec]) -> libc::msghdr {
    // SAFETY: zeros are a message with no address, parts or control data.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), parts.len() as _);
    message
}

fn count(outcome: isize) -> Result<usize> {
    outcome
        .try_into()
        .map_err(|_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
}

impl Region {
    /// Writes what the socket takes of `before`, this region and `after`, and counts it.
    pub fn send_between(self, socket: impl AsFd, before: &[u8], after: &[u8]) -> Result<usize> {
        let mut parts = [
            part(before.as_ptr(), before.len()),
            part(self.start(), self.bytes()),
            part(after.as_ptr(), after.len()),
        ];
        // SAFETY: the kernel only reads the parts, and the region is on loan.
        count(unsafe { libc::sendmsg(socket.as_fd().as_raw_fd(), &message(&mut parts), libc::MSG_NOSIGNAL) })
    }

    /// Reads what has come into this region and then into `after`, and counts it.
    pub fn receive_before(self, socket: impl AsFd, after: &mut [u8]) -> Result<usize> {
        let mut parts = [part(self.start(), self.bytes()), part(after.as_mut_ptr(), after.len())];
        // SAFETY: the region is on loan for writing, and the slice is exclusive.
        count(unsafe { libc::recvmsg(socket.as_fd().as_raw_fd(), &mut message(&mut parts), 0) })
    }
}
