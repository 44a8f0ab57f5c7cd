//! The fast path allocates nothing.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tagrail::{Collective, Reduce, Result, Root};

use crate::common::ranks;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[track_caller]
fn assert_steady(mut round: impl FnMut() -> Result<()>) -> Result<()> {
    let mut count = || {
        let before = ALLOCATIONS.get();
        (0..1000).try_for_each(|_| round()).map(|()| ALLOCATIONS.get() - before)
    };
    // Tables grow to the deepest queue so far, which timing decides; a cost per message shows in every batch.
    let counts = [count()?, count()?, count()?, count()?, count()?];
    assert!(counts.contains(&0), "allocations in each 1000 rounds: {counts:?}");
    Ok(())
}

#[test]
fn blocking_collectives_in_shared_memory_allocate_nothing() {
    ranks(3, |world| {
        let (data, mut room, root) = ([1.0; 6], [0.0; 6], Root::Rank(1));
        let sum = || Reduce::Sum.into();
        let calls = [
            (Collective::Barrier, 0, 0),
            (Collective::Broadcast(root), 0, 6),
            (Collective::Gather(root), 2, 6),
            (Collective::Scatter(root), 6, 2),
            (Collective::Allgather, 2, 6),
            (Collective::Alltoall, 6, 6),
            (Collective::Reduce(root, sum()), 6, 6),
            (Collective::Allreduce(sum()), 6, 6),
            (Collective::ReduceScatter(sum()), 6, 2),
            (Collective::Scan(sum()), 6, 6),
        ];
        let mut cycle = calls.iter().cycle();
        assert_steady(|| {
            let (call, given, taken) = cycle.next().unwrap();
            world.collect(call, Some(&data[..*given]), &mut room[..*taken])
        })
    });
}

#[test]
fn small_sends_and_receives_allocate_nothing() {
    ranks(2, |world| {
        let before = ALLOCATIONS.get();
        let (data, mut rooms) = (vec![1u8; 1000], [[0u8; 1000]; 16]);
        assert_eq!(ALLOCATIONS.get(), before + 1);
        let (to, from) = (world.to(1 - world.rank()), world.from(1 - world.rank()));
        assert_steady(|| {
            world.scope(|scope| {
                from.start(scope, &mut rooms[0])?;
                to.tag(1).exchange::<u8, u8>(&[], from.tag(1), &mut [])?;
                to.send(&data)
            })
        })?;
        // Only this much is kept without allocating when it comes before its receive.
        for data in [&data[..8], &data[..32]] {
            assert_steady(|| match world.rank() {
                0 => to.send(data).and_then(|()| from.receive(&mut rooms[0]).map(drop)),
                _ => from.receive(&mut rooms[0]).and_then(|_| to.send(data)),
            })?;
            assert_steady(|| to.exchange(data, from, &mut rooms[0]).map(drop))?;
            // The message is unexpected.
            assert_steady(|| {
                to.send(data).and(from.probe()).and_then(|_| from.receive(&mut rooms[0]).map(drop))
            })?;
            assert_steady(|| {
                world.scope(|scope| {
                    rooms.iter_mut().try_for_each(|room| from.start(scope, room).map(drop))?;
                    (0..16).try_for_each(|_| to.start(scope, data).map(drop))
                })
            })?;
            let (mut send, mut receive) = (to.persistent(data.to_vec())?, from.persistent(data.to_vec())?);
            assert_steady(|| {
                receive.start().and(send.start()).and(send.wait()).and(receive.wait()).map(drop)
            })?;
        }
        Ok(())
    });
}
