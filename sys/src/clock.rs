//! The monotonic clock, for a fraction of its price when a thread reads it often.
//!
//! The kernel's call drains the processor's pipeline. Between two such calls that are close together, a thread
//! goes by the time-stamp counter, at the rate that the two before have shown. So there is nothing to calibrate.

use std::cell::Cell;
use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

/// The ticks for which one reading of the kernel's clock serves: about 100 µs.
const SPAN: u64 = 1 << 18;
/// A reading that took longer was interrupted, and says nothing about the counter.
const LONGEST_READING: u64 = 1 << 10;

/// The kernel's seconds at some tick, and what follows from them.
#[derive(Clone, Copy)]
struct Anchor {
    tick: u64,
    seconds: f64,
    seconds_per_tick: f64,
    /// For how many ticks it serves.
    span: u64,
}

thread_local! {
    /// This thread's anchor, and the last time that it was told.
    static STATE: (Cell<Anchor>, Cell<f64>) =
        const { (Cell::new(Anchor { tick: 0, seconds: 0.0, seconds_per_tick: 0.0, span: 0 }), Cell::new(0.0)) };
}

/// The kernel uses the counter itself only if that is steady, readable and the same on all cores.
static HAS_COUNTER: LazyLock<bool> = LazyLock::new(|| {
    let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    cfg!(target_arch = "x86_64") && source.is_ok_and(|name| name == b"tsc\n")
});

/// The seconds of `CLOCK_MONOTONIC`, to within some tens of nanoseconds. In one thread they never fall.
#[inline]
pub fn seconds() -> f64 {
    STATE.with(|(anchor, last)| {
        let Anchor { tick, seconds, seconds_per_tick, span } = anchor.get();
        let now = match if span > 0 { ticks().wrapping_sub(tick) } else { 0 } {
            ticks if ticks < span => seconds + f64::from(ticks as u32) * seconds_per_tick,
            _ => ask_kernel(anchor),
        };
        last.set(if now > last.get() { now } else { last.get() });
        last.get()
    })
}

#[inline(never)]
fn ask_kernel(anchor: &Cell<Anchor>) -> f64 {
    let before = HAS_COUNTER.then(ticks);
    let time = clock_gettime(ClockId::Monotonic);
    let (seconds, old) = (time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9, anchor.get());
    if let Some(before) = before
        && let tick = ticks()
        && tick.wrapping_sub(before) < LONGEST_READING
        && let elapsed @ SPAN.. = tick.wrapping_sub(old.tick)
    {
        let span = if old.tick == 0 { 0 } else { SPAN };
        anchor.set(Anchor {
            tick,
            seconds,
            seconds_per_tick: (seconds - old.seconds) / elapsed as f64,
            span,
        });
    }
    seconds
}

#[inline(always)]
fn ticks() -> u64 {
    cfg_select! {
        // SAFETY: every such processor has the instruction.
        target_arch = "x86_64" => unsafe { std::arch::x86_64::_rdtsc() },
        _ => 0,
    }
}

#[test]
fn it_never_falls_and_stays_between_two_readings_of_the_kernels() {
    let kernel = || {
        let time = clock_gettime(ClockId::Monotonic);
        time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
    };
    let mut last = 0.0;
    for round in 0..300_000 {
        if round % 50_000 == 0 {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        let (before, now, after) = (kernel(), seconds(), kernel());
        assert!(now >= last && (before - 5e-6..after + 5e-6).contains(&now), "{last} {before} {now} {after}");
        last = now;
    }
}
