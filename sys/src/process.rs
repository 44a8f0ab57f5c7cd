//! A process's own signals, inherited sockets, C streams and end.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::FdFlags;
use rustix::process::{Pid, Signal};

pub(crate) fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Signals that arrive through a descriptor, in place of their usual effect.
pub struct Signals {
    descriptor: OwnedFd,
    pub(crate) former_mask: libc::sigset_t,
}

impl Signals {
    /// Diverts `signals` for good, in this thread and those that it starts. Under `nohup`, SIGHUP stays ignored.
    pub fn divert(signals: &[Signal]) -> io::Result<Self> {
        // SAFETY: all zeros is a valid value of these C types, and each pointer is null or to a local.
        unsafe {
            let (mut set, mut former_mask) = std::mem::zeroed();
            let mut hangup: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut hangup);
            libc::sigemptyset(&mut set);
            for &signal in signals {
                if signal != Signal::HUP || hangup.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(&mut set, signal.as_raw());
                    // A signal that our parent ignored would be ignored by our children too.
                    libc::signal(signal.as_raw(), libc::SIG_DFL);
                }
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, &mut former_mask);
            let number = check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
            Ok(Self { descriptor: OwnedFd::from_raw_fd(number), former_mask })
        }
    }

    /// The next signal that has arrived.
    pub fn take(&self) -> Option<Signal> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.descriptor, &mut record).ok()?;
        Signal::from_named_raw(i32::from_ne_bytes(*record.first_chunk()?))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// A signal's description, such as "Segmentation fault".
pub fn describe_signal(number: i32) -> String {
    // SAFETY: strsignal gives a C string that stays valid until this thread calls it again.
    unsafe { std::ffi::CStr::from_ptr(libc::strsignal(number)) }.to_string_lossy().into_owned()
}

/// A copy of the socket that this process inherited as `number`. Programs that it runs get neither.
pub fn inherited_socket(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: F_GETFD only looks the number up.
    check(unsafe { libc::fcntl(number, libc::F_GETFD) })?;
    // SAFETY: it is open, and the borrow ends with this function.
    let original = unsafe { BorrowedFd::borrow_raw(number) };
    rustix::net::sockopt::socket_type(original)?;
    rustix::io::fcntl_setfd(original, FdFlags::CLOEXEC)?;
    original.try_clone_to_owned()
}

/// Reads a socket that has `SO_PASSCRED` set, without blocking, and notes who wrote and what they passed.
#[derive(Debug)]
pub struct WithSender<'a> {
    /// A Unix stream socket.
    pub socket: BorrowedFd<'a>,
    /// Who wrote what was last read.
    pub sender: Option<Pid>,
    /// The last descriptor that came with it.
    pub passed: Option<OwnedFd>,
}

impl io::Read for WithSender<'_> {
    // rustix cannot do this: at the end of the stream the process id is 0, which its `UCred` must not hold.
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        /// The kernel puts the credentials first, and closes the descriptors that do not fit.
        #[repr(C)]
        struct Control(libc::cmsghdr, libc::ucred, libc::cmsghdr, [RawFd; 2]);
        let mut data = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: all zeros is a valid value of these C types.
        let (mut message, mut control): (libc::msghdr, Control) = unsafe { std::mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut control).cast(), size_of::<Control>() as _);
        // SAFETY: the message points to live buffers of the lengths that it states.
        let count = unsafe {
            libc::recvmsg(self.socket.as_raw_fd(), &mut message, libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC)
        };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        self.sender = Pid::from_raw(control.1.pid).filter(|_| control.0.cmsg_type == libc::SCM_CREDENTIALS);
        if control.2.cmsg_type == libc::SCM_RIGHTS && control.0.cmsg_type == libc::SCM_CREDENTIALS {
            let passed = (control.2.cmsg_len - size_of::<libc::cmsghdr>()) / size_of::<RawFd>();
            for &number in &control.3[..passed] {
                // SAFETY: the kernel has just opened it for this process.
                self.passed = Some(unsafe { OwnedFd::from_raw_fd(number) });
            }
        }
        Ok(count)
    }
}

/// Makes C's `stdout` write each line as it ends, as it does on a terminal.
pub fn buffer_c_output_by_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: the C library owns the stream and, with a null buffer, its storage.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
}

/// Writes out what Rust's and C's streams hold, and gives a reader at the end of their pipes a moment to take it.
pub fn flush_output() {
    _ = io::Write::flush(&mut io::stdout());
    // SAFETY: a null stream means every open one.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let is_unread = |stream| {
        rustix::fs::fstat(stream).is_ok_and(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFIFO)
            && rustix::io::ioctl_fionread(stream).is_ok_and(|bytes| bytes > 0)
    };
    for _ in (0..500).take_while(|_| is_unread(rustix::stdio::stdout()) || is_unread(rustix::stdio::stderr()))
    {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// Ends the process without running exit handlers, which might wait for other ranks.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(status.into()) }
}
