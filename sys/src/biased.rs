//! A lock that costs the thread which keeps using it two plain stores.
//!
//! That thread becomes *favoured*. It marks its own seat as busy and checks that it is still favoured,
//! with no fence between the two. Any other thread withdraws the favour and then pays for both, with
//! `membarrier`: after it, either the seat shows busy or its thread will see that the favour is gone.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize, compiler_fence};
use std::sync::{LazyLock, Mutex, PoisonError};

use rustix::thread::{MembarrierCommand, membarrier};

/// Turns in a row that earn the favour. They cost about as much as withdrawing it.
const STREAK: u32 = 128;

static CAN_REVOKE: LazyLock<bool> =
    LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());

/// One per thread and lock, so that a thread which lost the favour cannot clear its successor's mark.
#[repr(align(128))]
struct Seat {
    thread: usize,
    busy: AtomicUsize,
}

static NOBODY: Seat = Seat { thread: 0, busy: AtomicUsize::new(0) };

/// Mutual exclusion, biased to its usual user. It suits short turns: a contender yields but never sleeps.
pub struct Biased<T> {
    favoured: AtomicPtr<Seat>,
    /// The thread that is inside without the favour, or 0.
    holder: AtomicUsize,
    record: Mutex<Record>,
    value: UnsafeCell<T>,
}

#[derive(Default)]
struct Record {
    last_thread: usize,
    streak: u32,
    #[expect(clippy::vec_box, reason = "`favoured` points at seats, so they must not move")]
    seats: Vec<Box<Seat>>,
}

// SAFETY: a guard is the only way to the value, and there is one at a time.
unsafe impl<T: Send> Sync for Biased<T> {}

/// A turn with the value.
pub struct Guard<'a, T> {
    value: &'a UnsafeCell<T>,
    mark: &'a AtomicUsize,
}

impl<T> Biased<T> {
    /// An open lock. Make the first before any thread starts: the kernel then registers the process at once.
    pub fn new(value: T) -> Self {
        LazyLock::force(&CAN_REVOKE);
        Self {
            favoured: AtomicPtr::new(ptr::from_ref(&NOBODY).cast_mut()),
            holder: AtomicUsize::new(0),
            record: Mutex::default(),
            value: UnsafeCell::new(value),
        }
    }

    /// Waits for a turn.
    ///
    /// # Panics
    /// If this thread has a turn already.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let mark = self.enter_by_favour().unwrap_or_else(|| self.enter(true));
        Guard { value: &self.value, mark }
    }

    /// Takes a turn if this thread is favoured.
    #[inline(always)]
    pub fn lock_by_favour(&self) -> Option<Guard<'_, T>> {
        self.enter_by_favour().map(|mark| Guard { value: &self.value, mark })
    }

    /// Waits for a turn that never earns the favour.
    pub fn visit(&self) -> Guard<'_, T> {
        Guard { value: &self.value, mark: self.enter(false) }
    }

    /// Takes a turn unless another thread is inside or favoured.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let mark = self.enter_by_favour().or_else(|| {
            let is_open = ptr::eq(self.seat(), &NOBODY) && self.holder.load(Relaxed) == 0;
            is_open.then(|| self.enter(true))
        })?;
        Some(Guard { value: &self.value, mark })
    }

    #[inline(always)]
    fn seat(&self) -> &Seat {
        // SAFETY: it is `NOBODY` or a seat in the record, which keeps each as long as the lock lives.
        unsafe { &*self.favoured.load(Acquire) }
    }

    #[inline(always)]
    fn enter_by_favour(&self) -> Option<&AtomicUsize> {
        let seat = self.seat();
        if seat.thread == this_thread() && seat.busy.load(Relaxed) == 0 {
            seat.busy.store(1, Relaxed);
            compiler_fence(SeqCst);
            if ptr::eq(self.seat(), seat) {
                return Some(&seat.busy);
            }
            seat.busy.store(0, Release);
        }
        std::hint::cold_path();
        None
    }

    #[cold]
    #[inline(never)]
    fn enter(&self, earns_favour: bool) -> &AtomicUsize {
        let me = this_thread();
        let own_seat_is_busy = |seat: &Seat| seat.thread == me && seat.busy.load(Relaxed) != 0;
        assert!(
            self.holder.load(Relaxed) != me && !own_seat_is_busy(self.seat()),
            "locked twice by one thread"
        );
        wait_until(|| {
            self.holder.load(Relaxed) == 0 && self.holder.compare_exchange(0, me, Acquire, Relaxed).is_ok()
        });

        let seat = self.seat();
        if !ptr::eq(seat, &NOBODY) {
            self.favoured.store(ptr::from_ref(&NOBODY).cast_mut(), Release);
            membarrier(MembarrierCommand::PrivateExpedited).expect("the process is registered");
            wait_until(|| seat.busy.load(Acquire) == 0);
        }

        let mut record = self.record.lock().unwrap_or_else(PoisonError::into_inner);
        record.streak = if record.last_thread == me { record.streak.saturating_add(1) } else { 0 };
        record.last_thread = me;
        if !earns_favour || record.streak < STREAK || !*CAN_REVOKE {
            return &self.holder;
        }
        let known = record.seats.iter().position(|seat| seat.thread == me);
        let place = known.unwrap_or_else(|| {
            record.seats.push(Box::new(Seat { thread: me, busy: AtomicUsize::new(0) }));
            record.seats.len() - 1
        });
        record.seats[place].busy.store(1, Relaxed);
        self.favoured.store(ptr::from_ref(&*record.seats[place]).cast_mut(), Release);
        let mark = &self.seat().busy;
        self.holder.store(0, Release);
        mark
    }
}

fn wait_until(mut ready: impl FnMut() -> bool) {
    for _ in 0..32 {
        if ready() {
            return;
        }
        std::hint::spin_loop();
    }
    while !ready() {
        std::thread::yield_now();
    }
}

/// A number other than 0 that no other live thread has. A `thread_local!` costs a shared library a call.
#[inline(always)]
fn this_thread() -> usize {
    let pointer: usize;
    // SAFETY: each arm only reads the thread pointer.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => {
                std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
            }
            target_arch = "aarch64" => {
                std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
            }
            _ => { pointer = libc::pthread_self() as usize; }
        }
    }
    pointer
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.mark.store(0, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_while_the_favour_moves_between_threads() {
        const TURNS: u64 = 300_000;
        let lock = Biased::new(0u64);
        let add = |mut guard: Guard<'_, u64>| *guard = std::hint::black_box(*guard) + 1;
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..TURNS).for_each(|_| add(lock.lock())));
            }
            for _ in 0..1000 {
                add(lock.visit());
                std::thread::yield_now();
            }
        });
        assert_eq!(*lock.lock(), 3 * TURNS + 1000);
    }

    #[test]
    fn a_steady_user_is_favoured_and_a_visitor_is_not() {
        let lock = Biased::new(());
        let is_free_for_others =
            || std::thread::scope(|scope| scope.spawn(|| lock.try_lock().is_some()).join());
        (0..2 * STREAK).for_each(|_| drop(lock.visit()));
        assert!(is_free_for_others().unwrap());
        (0..2 * STREAK).for_each(|_| drop(lock.lock()));
        assert!(!is_free_for_others().unwrap());
    }

    #[test]
    #[should_panic(expected = "locked twice")]
    fn a_favoured_thread_cannot_enter_twice() {
        let lock = Biased::new(());
        (0..2 * STREAK).for_each(|_| drop(lock.lock()));
        let _outer = lock.lock();
        let _inner = lock.lock();
    }
}
