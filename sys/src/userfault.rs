//! userfaultfd, used only to hear when memory loses its pages. No fault is ever routed through it.

use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;

use linux_raw_sys::general::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::ioctl::{Updater, ioctl, opcode};
use rustix::mm::{self, MapFlags, ProtFlags, UserfaultfdFlags};

/// `UFFDIO_WRITEPROTECT_MODE_DONTWAKE`, which the binding lacks. With no other bit, it lifts a protection.
const LIFT_QUIETLY: u64 = 2;

/// Reports `munmap`, `mremap`, `brk`, `mmap` over old memory, and every `madvise` that frees pages.
///
/// A thread that changes watched memory sleeps until [`Userfault::next_change`] has taken the report.
#[derive(Debug)]
pub struct Userfault(OwnedFd);

impl Userfault {
    /// Needs no privilege since Linux 5.11.
    pub fn new() -> io::Result<Self> {
        let flags = UserfaultfdFlags::CLOEXEC
            | UserfaultfdFlags::NONBLOCK
            | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
        // SAFETY: this type offers none of the requests that change memory.
        let this = Self(unsafe { mm::userfaultfd(flags)? });
        let features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
        let mut request = uffdio_api { api: UFFD_API.into(), features: features.into(), ioctls: 0 };
        const API: u32 = opcode::read_write::<uffdio_api>(UFFDIO as u8, _UFFDIO_API as u8);
        // SAFETY: the structure is the request's.
        unsafe { ioctl(&this.0, Updater::<API, _>::new(&mut request))? };
        Ok(this)
    }

    /// Watches `pages` until they are unmapped.
    pub fn watch(&self, pages: &Range<usize>) -> io::Result<()> {
        // In the mode for missing pages, a system call that touched one would fail.
        let mode = UFFDIO_REGISTER_MODE_WP.into();
        let mut request = uffdio_register { range: range(pages), mode, ioctls: 0 };
        const REGISTER: u32 = opcode::read_write::<uffdio_register>(UFFDIO as u8, _UFFDIO_REGISTER as u8);
        // SAFETY: the structure is the request's. No page is ever protected, so no access changes.
        unsafe { ioctl(&self.0, Updater::<REGISTER, _>::new(&mut request)) }.map_err(Into::into)
    }

    /// Fails with `WouldBlock` while the report of any change has yet to be taken, and with `NotFound` if
    /// `pages` lie in a mapping that is not watched.
    pub fn confirm(&self, pages: &Range<usize>) -> io::Result<()> {
        let mut request = uffdio_writeprotect { range: range(pages), mode: LIFT_QUIETLY };
        const PROTECT: u32 =
            opcode::read_write::<uffdio_writeprotect>(UFFDIO as u8, _UFFDIO_WRITEPROTECT as u8);
        // SAFETY: the structure is the request's, and it lifts a protection that was never set.
        unsafe { ioctl(&self.0, Updater::<PROTECT, _>::new(&mut request)) }.map_err(Into::into)
    }

    /// Sleeps until there is a report, and says whether there is one.
    pub fn wait(&self, timeout: Option<&Timespec>) -> bool {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], timeout)) == Ok(1)
    }

    /// Takes a report, without waiting or allocating: addresses whose pages are gone, or about to go.
    pub fn next_change(&self) -> Option<Range<usize>> {
        let mut message = MaybeUninit::<uffd_msg>::uninit();
        // SAFETY: a read gives a whole message or none, and its kind says which member is set.
        let (start, end) = unsafe {
            if libc::read(self.0.as_raw_fd(), message.as_mut_ptr().cast(), size_of::<uffd_msg>()) <= 0 {
                return None;
            }
            let uffd_msg { event, arg, .. } = message.assume_init();
            match event.into() {
                UFFD_EVENT_REMAP => (arg.remap.from, arg.remap.from + arg.remap.len),
                _ => (arg.remove.start, arg.remove.end),
            }
        };
        Some(start as usize..end as usize)
    }

    /// Whether [`Self::confirm`] does fail between an unmapping and its report, which no manual promises.
    /// Nothing else may take reports meanwhile.
    pub fn shows_pending_changes(&self) -> io::Result<bool> {
        let (page, access) = (rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks a free address.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), 2 * page, access, MapFlags::PRIVATE)? };
        let (first, second) = (start.expose_provenance(), start.expose_provenance() + page);
        self.watch(&(first..second + page))?;
        let unmap = move || {
            for address in [first, second] {
                // SAFETY: the page is this function's own, and is never touched.
                let _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(address), page) };
            }
        };
        let unmapper = crate::thread::spawn_without_signals("tagrail-probe", unmap)?;
        let mut is_shown = true;
        for address in [first, second] {
            is_shown &= self.wait(Some(&Timespec { tv_sec: 10, tv_nsec: 0 }))
                && self
                    .confirm(&(second..second + page))
                    .is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock);
            is_shown &= self.next_change() == Some(address..address + page);
        }
        Ok(is_shown && unmapper.join().is_ok())
    }
}

fn range(pages: &Range<usize>) -> uffdio_range {
    uffdio_range { start: pages.start as u64, len: pages.len() as u64 }
}

/// Whether the kernel has guard regions (Linux 6.13), which drop pages with no report.
pub fn has_guard_regions() -> bool {
    // SAFETY: the range is empty, so the kernel only checks that it knows the advice.
    unsafe { libc::madvise(ptr::null_mut(), 0, MADV_GUARD_INSTALL as i32) == 0 }
}
