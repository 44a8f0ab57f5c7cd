//! The registration cache on this machine's real kernel, and under the link.
//!
//! The double pins nothing, so a stale registration shows here as one that is used again. The `memory`
//! scenarios of `scripts/softroce-test` show the data.

use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};
use proptest::prelude::*;
use tagrail::base::Peer;
use tagrail::base::settings::Caching;
use tagrail::link::Link;
use tagrail::memory::{Cache, Region, Watch};
use tagrail_sys::areas::{Area, Areas};
use tagrail_sys::userfault::has_guard_regions;

use crate::cluster::{Bare, Cluster, Plan};
use crate::reads::{connected, pinned, read};

const PAGE: usize = 64 << 10;
const BYTES: usize = 4 * PAGE;

/// One test at a time: another's unmapping may cost a hit, and these tests count them.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn map(at: *mut u8, bytes: usize, flags: i32) -> Region {
    // SAFETY: a fixed address is always the test's own, and each test keeps its mappings for its transfers.
    unsafe {
        let start = libc::mmap(at.cast(), bytes, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        Region::new(start.cast(), bytes)
    }
}

fn fresh(bytes: usize) -> Region {
    map(null_mut(), bytes, MAP_PRIVATE)
}

fn replace(region: Region) {
    map(region.start(), region.bytes(), MAP_PRIVATE | MAP_FIXED);
}

fn unmap(region: Region) {
    // SAFETY: the test is done with it.
    assert_eq!(unsafe { libc::munmap(region.start().cast(), region.bytes()) }, 0);
}

fn cache() -> Cache<u32> {
    Cache::new(Some(Watch::get(Caching::On).unwrap()))
}

fn keep(cache: &mut Cache<u32>, region: Region, value: u32) {
    assert!(cache.watch(region));
    cache.keep(region, true, value, |_| false);
}

#[test]
fn every_way_to_lose_a_page_drops_its_entries_and_no_others() {
    let _turn = turn();
    fn advise(part: Region, advice: i32) {
        // SAFETY: the memory is the test's own.
        assert_eq!(unsafe { libc::madvise(part.start().cast(), PAGE, advice) }, 0);
    }
    fn move_away(part: Region) {
        let (flags, to) =
            (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP, fresh(PAGE).start());
        // SAFETY: as above.
        assert_eq!(unsafe { libc::mremap(part.start().cast(), PAGE, PAGE, flags, to) }, to.cast());
    }
    fn attach(part: Region) {
        // SAFETY: as above.
        unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, PAGE, 0o600);
            assert_eq!(libc::shmat(id, part.start().cast(), libc::SHM_REMAP), part.start().cast());
            libc::shmctl(id, libc::IPC_RMID, null_mut());
        }
    }
    let ways: [fn(Region); 5] = [
        replace,
        |part| advise(part, libc::MADV_DONTNEED),
        |part| advise(part, libc::MADV_FREE),
        move_away,
        attach,
    ];
    for (number, lose) in ways.into_iter().enumerate() {
        let (mut cache, all) = (cache(), fresh(BYTES));
        let (low, high) = (all.part(8, 2 * PAGE), all.part(PAGE + 8, 3 * PAGE - 8));
        keep(&mut cache, low, 1);
        keep(&mut cache, high, 2);
        assert_eq!(cache.find(high, |_| true), Some(2));
        lose(all.part(3 * PAGE, PAGE));
        assert_eq!([low, high].map(|region| cache.find(region, |_| true)), [Some(1), None], "way {number}");
        if number == 4 {
            keep(&mut cache, all.part(0, PAGE), 3);
            attach(all.part(0, PAGE));
            replace(all.part(0, PAGE));
            assert!(cache.watch(all.part(0, 8)));
            assert_eq!(cache.find(all.part(0, PAGE), |_| true), None);
        }
    }
}

#[test]
fn an_address_that_another_thread_has_just_replaced_is_never_a_hit() {
    let _turn = turn();
    let (mut cache, region) = (cache(), fresh(BYTES));
    let (is_asked, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let other = scope.spawn(|| {
            while !is_over.load(Relaxed) {
                if is_asked.swap(false, Relaxed) { replace(region) } else { std::thread::park() }
            }
        });
        let hits = (0..300).filter(|&round| {
            region.write(0, &[1]);
            keep(&mut cache, region, round);
            is_asked.store(true, Relaxed);
            other.thread().unpark();
            // The new page shows while the other thread still waits for its report to be read.
            // SAFETY: the address is mapped throughout.
            while unsafe { region.start().read_volatile() } == 1 {
                std::thread::yield_now();
            }
            cache.find(region, |_| true).is_some()
        });
        let hits = hits.count();
        is_over.store(true, Relaxed);
        other.thread().unpark();
        assert_eq!(hits, 0);
    });
}

#[test]
fn a_cache_that_missed_more_changes_than_the_log_holds_forgets_everything() {
    let _turn = turn();
    let (mut cache, all) = (cache(), fresh(BYTES));
    keep(&mut cache, all.part(0, PAGE), 1);
    for place in std::iter::once(0).chain([PAGE; 1000]) {
        // SAFETY: the memory is the test's own.
        unsafe { libc::madvise(all.start().add(place).cast(), PAGE, libc::MADV_DONTNEED) };
    }
    assert_eq!(cache.find(all.part(0, PAGE), |_| true), None);
}

#[test]
fn only_memory_whose_every_loss_is_reported_is_watched() {
    let _turn = turn();
    let (mut cache, mixed, constant) = (cache(), fresh(BYTES), fresh(BYTES));
    map(mixed.part(PAGE, PAGE).start(), PAGE, MAP_SHARED | MAP_FIXED);
    // SAFETY: the memory is the test's own.
    unsafe { libc::mprotect(constant.start().cast(), BYTES, PROT_READ) };
    assert!(!cache.watch(mixed) && !cache.watch(constant) && cache.watch(mixed.part(0, PAGE)));
    assert!(!Cache::<u32>::new(None).watch(fresh(BYTES)));
    assert_eq!(Watch::get(Caching::Auto).is_ok(), !has_guard_regions());
}

#[test]
fn a_mapping_that_is_watched_in_part_can_still_be_moved_whole() {
    let _turn = turn();
    let (mut cache, all) = (cache(), fresh(BYTES));
    keep(&mut cache, all.part(PAGE, PAGE), 1);
    // SAFETY: the memory is the test's own.
    let moved = unsafe { libc::mremap(all.start().cast(), BYTES, 100 * BYTES, libc::MREMAP_MAYMOVE) };
    assert_ne!(moved, libc::MAP_FAILED);
}

#[test]
fn the_query_and_the_table_agree_on_mappings() {
    let _turn = turn();
    let (mut areas, all) = (Areas::new().unwrap(), fresh(BYTES));
    map(all.part(PAGE, PAGE).start(), PAGE, MAP_SHARED | MAP_FIXED);
    map(all.part(3 * PAGE, PAGE).start(), PAGE, MAP_SHARED | MAP_FIXED);
    for (page, is_own) in [(1, false), (2, true)] {
        let start = all.start().addr() + page * PAGE;
        let area = Area { addresses: start..start + PAGE, is_own };
        assert!(areas.all().unwrap().any(|other| other == area));
        assert_eq!(areas.at(start + 1), Some(area));
    }
    assert_eq!(areas.at(1), None);
}

proptest! {
    #[test]
    fn a_line_of_the_table_is_read_whatever_its_name(
        start: usize, end: usize, rights in "[r-][w-][x-][ps]", inode in 0..3, name: Vec<u8>, cut: usize,
    ) {
        let line = [format!("{start:x}-{end:x} {rights} 00000000 00:00 {inode} ").as_bytes(), &name].concat();
        let is_own = inode == 0 && rights.contains('w') && rights.contains('p');
        prop_assert_eq!(Area::parse(&line), Some(Area { addresses: start..end, is_own }));
        prop_assert!(Area::parse(&line[..cut % line.len()]).is_none_or(|area| area.addresses == (start..end)));
    }
}

fn caching(change: impl FnOnce(&mut Plan)) -> Cluster<Bare> {
    let mut plan = Plan::new(2, 1);
    plan.settings.registration_cache = Caching::On;
    change(&mut plan);
    connected(plan)
}

/// Moves `source` to `target`, and counts each end's registrations so far.
fn transfer(cluster: &mut Cluster<Bare>, source: Region, target: Region) -> [u64; 2] {
    let remote = cluster.user(0).link.expose(Peer(1), 1, source).unwrap();
    assert!(read(cluster, remote, target));
    cluster.user(0).link.conceal(remote, false);
    [0, 1].map(|rank| cluster.ranks[rank].counters().registrations)
}

#[test]
fn a_buffer_is_registered_once_while_it_lives_and_unpinned_when_it_goes() {
    let _turn = turn();
    let (mut cluster, source, target) = (caching(|_| {}), fresh(BYTES), fresh(BYTES));
    let before = pinned(&cluster);
    for (offset, bytes) in [(0, BYTES), (0, BYTES), (PAGE, PAGE)] {
        assert_eq!(transfer(&mut cluster, source.part(offset, bytes), target.part(offset, bytes)), [1, 1]);
    }
    replace(source);
    assert_eq!(transfer(&mut cluster, source, target), [2, 1]);
    [source, target].into_iter().for_each(unmap);
    cluster.run(|cluster| pinned(cluster) == before);
}

#[test]
fn a_revoked_registration_is_not_used_again() {
    let _turn = turn();
    let (mut cluster, source, target) = (caching(|_| {}), fresh(BYTES), fresh(BYTES));
    let remote = cluster.user(0).link.expose(Peer(1), 1, source).unwrap();
    cluster.user(0).link.conceal(remote, true);
    assert_eq!(transfer(&mut cluster, source, target), [2, 1]);
}

#[test]
fn idle_registrations_give_way_under_the_memlock_limit() {
    let _turn = turn();
    let mut cluster = caching(|plan| plan.pin_limit = Some(2 << 20));
    for round in 1..20 {
        assert_eq!(transfer(&mut cluster, fresh(BYTES), fresh(BYTES)), [round; 2]);
    }
}

#[test]
fn with_on_demand_paging_any_memory_is_registered_once_and_never_pinned() {
    let _turn = turn();
    let mut cluster = caching(|plan| {
        plan.settings.registration_cache = Caching::Auto;
        plan.nodes.iter_mut().for_each(|node| node[0].limits.pages_on_demand = true);
    });
    let (before, source, target) = (pinned(&cluster), map(null_mut(), BYTES, MAP_SHARED), fresh(BYTES));
    for _ in 0..3 {
        assert_eq!(transfer(&mut cluster, source, target), [1, 1]);
        assert_eq!(pinned(&cluster), before);
        replace(target);
    }
}

#[test]
fn a_hundred_thousand_buffers_leave_registrations_pins_and_mappings_bounded() {
    let _turn = turn();
    let mut cluster = caching(|_| {});
    let (pinned_before, registrations_before) = (pinned(&cluster)[0], cluster.fabric.state().registrations());
    let buffers = (0..100_000).map(|_| {
        let (buffer, link) = (fresh(PAGE), &mut cluster.user(0).link);
        let remote = link.expose(Peer(1), 1, buffer).unwrap();
        link.conceal(remote, false);
        buffer
    });
    let buffers: Vec<_> = buffers.collect();
    assert!(cluster.fabric.state().registrations() - registrations_before <= 1024);
    assert!(pinned(&cluster)[0] - pinned_before <= 1024 * PAGE);
    assert!(Areas::new().unwrap().all().unwrap().count() < 10_000);
    buffers.into_iter().for_each(unmap);
}
