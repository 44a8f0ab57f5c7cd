//! Starting, tying down and ending processes.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};

use rustix::io::FdFlags;

/// A copy of the socket that this process inherited as `number`. Programs that it runs get neither.
pub fn inherited_socket(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: F_GETFD only looks the number up.
    if unsafe { libc::fcntl(number, libc::F_GETFD) } < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is open, and the borrow ends with this function.
    let original = unsafe { BorrowedFd::borrow_raw(number) };
    rustix::net::sockopt::socket_type(original)?;
    rustix::io::fcntl_setfd(original, FdFlags::CLOEXEC)?;
    original.try_clone_to_owned()
}

/// Makes C's `stdout` write each line as it ends, as it does on a terminal.
pub fn buffer_c_output_by_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: the C library owns the stream and, with a null buffer, its storage.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
}

/// Writes out what Rust's and C's streams hold.
pub fn flush_output() {
    _ = io::Write::flush(&mut io::stdout());
    // SAFETY: a null stream means every open one.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Ends the process without running exit handlers, which might wait for other ranks.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(status.into()) }
}
