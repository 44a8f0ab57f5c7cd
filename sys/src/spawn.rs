//! Starts a child that is bound, leads a process group, and cannot outlive this process.
//!
//! `std::process::Command` can do that only after a full fork, which costs a third of a small rank's life.
//! Here the child borrows our memory until it executes, as in `posix_spawn`.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::OFlags;
use rustix::io::FdFlags;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};
use rustix::thread::CpuSet;

use crate::process::{Signals, check};

/// From the kernel's `asm-generic/fcntl.h`.
const F_SETSIG: c_int = 10;
const STACK_BYTES: usize = 64 << 10;

/// What a child runs, and with what.
pub struct Child<'a> {
    /// A path with a slash. A script without `#!` is given to the shell.
    pub executable: &'a CStr,
    /// From the program's own name on.
    pub arguments: &'a [CString],
    /// All its variables, each as `NAME=VALUE`, in two lists.
    pub variables: [&'a [CString]; 2],
    /// Where it starts, if not here.
    pub directory: Option<&'a CStr>,
    /// Its standard input, if not ours.
    pub input: Option<BorrowedFd<'a>>,
    /// Its standard output.
    pub output: BorrowedFd<'a>,
    /// Its standard error.
    pub errors: BorrowedFd<'a>,
    /// Stays open in it, under the same number.
    pub socket: BorrowedFd<'a>,
    /// Its processors, if not ours.
    pub processors: Option<&'a CpuSet>,
    /// Its limit on open files.
    pub descriptor_limit: Rlimit,
    /// It gets the signal mask from before these were diverted.
    pub signals: &'a Signals,
}

/// Kills a child's process group when it is dropped, and also when this process dies by SIGKILL.
///
/// It is the only writing end of a pipe that the group inherits, and whose reading end asks the kernel to
/// signal the group on any change. So no watchdog process has to survive us.
#[derive(Debug)]
pub struct Tether(#[expect(dead_code, reason = "closing it is its use")] PipeWriter);

/// What the two sides share until the child executes.
struct Handover<'a> {
    child: &'a Child<'a>,
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    tether: PipeReader,
    failure: Option<io::Error>,
}

impl Child<'_> {
    /// Starts it. The caller reaps it, and its thread must outlive it.
    pub fn spawn(&self) -> io::Result<(Pid, Tether)> {
        let pointers = |lists: &[&[CString]]| {
            lists.iter().copied().flatten().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect()
        };
        let (tether, writer) = io::pipe()?;
        let (arguments, variables) = (pointers(&[self.arguments]), pointers(&self.variables));
        let mut handover = Handover { child: self, arguments, variables, tether, failure: None };
        // For a script, execvpe copies the arguments' pointers to the stack.
        let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>() + self.arguments.len());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this thread sleeps until the child has executed or exited, so the stack and `handover` are the
        // child's alone. The child makes only system calls, and so takes no lock that another thread may hold.
        let pid = check(unsafe { libc::clone(enter, top.cast(), flags, (&raw mut handover).cast()) })?;
        let pid = Pid::from_raw(pid).expect("a child's id is positive");
        match handover.failure {
            None => Ok((pid, Tether(writer))),
            Some(cause) => {
                _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
                Err(cause)
            }
        }
    }
}

extern "C" fn enter(handover: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its own `Handover`, and sleeps meanwhile.
    let handover = unsafe { &mut *handover.cast::<Handover<'_>>() };
    handover.failure = handover.execute().err();
    127
}

impl Handover<'_> {
    fn execute(&self) -> io::Result<Infallible> {
        let Self { child, tether, .. } = self;
        rustix::process::setpgid(None, None)?;
        // If the parent is dead already, the signal comes when exec closes our copy of the writing end.
        // SAFETY: these commands take an integer, and the mask is a valid one.
        unsafe {
            check(libc::fcntl(tether.as_raw_fd(), libc::F_SETOWN, -libc::getpid()))?;
            check(libc::fcntl(tether.as_raw_fd(), F_SETSIG, libc::SIGKILL))?;
            check(libc::sigprocmask(libc::SIG_SETMASK, &child.signals.former_mask, std::ptr::null_mut()))?;
            // Rust's runtime ignores it.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        }
        rustix::fs::fcntl_setfl(tether, OFlags::ASYNC)?;
        // Covers a program that closes the descriptors it does not know.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;

        rustix::io::fcntl_setfd(tether, FdFlags::empty())?;
        rustix::io::fcntl_setfd(child.socket, FdFlags::empty())?;
        child.input.map_or(Ok(()), rustix::stdio::dup2_stdin)?;
        rustix::stdio::dup2_stdout(child.output)?;
        rustix::stdio::dup2_stderr(child.errors)?;
        child.directory.map_or(Ok(()), rustix::process::chdir)?;
        rustix::process::setrlimit(Resource::Nofile, child.descriptor_limit)?;
        child.processors.map_or(Ok(()), |set| rustix::thread::sched_setaffinity(None, set))?;
        // SAFETY: both lists hold live C strings, and end with null.
        unsafe { libc::execvpe(child.executable.as_ptr(), self.arguments.as_ptr(), self.variables.as_ptr()) };
        Err(io::Error::last_os_error())
    }
}
