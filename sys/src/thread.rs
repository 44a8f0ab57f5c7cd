//! What the scheduler knows of a thread, and threads that leave signals to the program.

use std::io;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};
use std::thread::{Builder, JoinHandle};

/// How often the calling thread has lost its core while it could have run on, yields included.
pub fn preemptions() -> u64 {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the call fills the structure, and zeros are a valid one if it fails.
    unsafe {
        libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
        usage.assume_init().ru_nivcsw as u64
    }
}

/// Starts a thread in which every signal is blocked, so that the program's handlers never run on it.
pub fn spawn_without_signals(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    without_signals(|| Builder::new().name(name.into()).spawn(work))
}

/// Blocks every signal during `work`. The threads that it starts inherit the mask.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let outcome = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        outcome
    }
}

/// Does `work` on a thread of its own, or here if there is none to be had.
pub fn run_apart(name: &str, work: impl FnOnce() + Send + 'static) {
    let work = Arc::new(Mutex::new(Some(work)));
    let run = move || {
        if let Some(work) = work.lock().ok().and_then(|mut work| work.take()) {
            work();
        }
    };
    if spawn_without_signals(name, run.clone()).is_err() {
        run();
    }
}
