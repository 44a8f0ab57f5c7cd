//! No way of leaving an operation behind lets the library touch memory that the program has back.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tagrail::{Error, ErrorKind, Mode, Result};

use crate::common::{announce, ranks, sleep_until};
use crate::{SIZES, kind, pattern};

fn failure() -> Result<()> {
    Err(Error::new(ErrorKind::Argument, "the program's own"))
}

/// Runs `scope`, which must end with what `leave` gives: once an error, once a panic.
fn by_error_and_by_panic(
    mut scope: impl FnMut(fn() -> Result<()>) -> Result<()>,
    mut then: impl FnMut() -> Result<()>,
) -> Result<()> {
    assert_eq!(kind(scope(failure)), ErrorKind::Argument);
    then()?;
    assert!(catch_unwind(AssertUnwindSafe(|| scope(|| std::panic::resume_unwind(Box::new(()))))).is_err());
    then()
}

#[test]
fn a_forgotten_receive_writes_nothing_once_its_scope_is_left() {
    ranks(2, |world| {
        let peer = 1 - world.rank();
        for bytes in SIZES {
            let room = std::cell::RefCell::new(vec![0u8; bytes]);
            let scope = |leave: fn() -> Result<()>| {
                let room = &mut room.borrow_mut()[..];
                world.scope(|scope| {
                    std::mem::forget(world.from(peer).start(scope, room)?);
                    leave()
                })
            };
            by_error_and_by_panic(scope, || {
                world.barrier()?;
                let (data, mut elsewhere) = (pattern(1, bytes), vec![0; bytes]);
                world.to(peer).exchange(&data, world.from(peer), &mut elsewhere)?;
                assert!(elsewhere == data && *room.borrow() == vec![0; bytes]);
                world.barrier()
            })?;
        }
        Ok(())
    });
}

#[test]
fn a_receive_that_has_matched_writes_nothing_once_its_scope_is_left() {
    ranks(2, |world| {
        for bytes in SIZES {
            if world.rank() == 0 {
                world.to(1).mode(Mode::Synchronous).send(&pattern(1, bytes))?;
                world.barrier()?;
                continue;
            }
            let mut room = vec![0u8; bytes];
            world.from(0).probe()?;
            let left = world.scope(|scope| world.from(0).start(scope, &mut room).and_then(|_| failure()));
            assert_eq!(kind(left), ErrorKind::Argument);
            room.fill(0);
            world.barrier()?;
            assert!(room == vec![0; bytes]);
        }
        Ok(())
    });
}

#[test]
fn a_send_that_is_left_behind_arrives_with_the_data_that_it_had() {
    ranks(2, |world| {
        for peer in [1 - world.rank(), world.rank()] {
            for (bytes, shared) in SIZES.into_iter().flat_map(|bytes| [(bytes, false), (bytes, true)]) {
                let data = pattern(bytes, bytes);
                let (mut plain, mut buffer) = (vec![0; bytes], world.buffer(bytes)?);
                let memory = std::cell::RefCell::new(if shared { &mut buffer[..] } else { &mut plain[..] });
                let to = world.to(peer).mode(Mode::Synchronous);
                let scope = |leave: fn() -> Result<()>| {
                    let memory = &mut **memory.borrow_mut();
                    memory.copy_from_slice(&data);
                    world.scope(|scope| to.start(scope, memory).and_then(|_| leave()))
                };
                by_error_and_by_panic(scope, || {
                    memory.borrow_mut().fill(0);
                    world.barrier()?;
                    assert!(
                        world.from(peer).receive_vec::<u8>()?.0 == data,
                        "{bytes} bytes, shared: {shared}"
                    );
                    Ok(())
                })?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_dropped_send_arrives_whether_or_not_its_receiver_is_already_reading() {
    ranks(2, |world| {
        for round in 0..200 {
            let data = pattern(round, SIZES[4 + round % 3]);
            world.barrier()?;
            if world.rank() == 1 {
                assert!(world.from(0).receive_vec::<u8>()?.0 == data, "round {round}");
                continue;
            }
            let mut buffer = Vec::new_in(world.allocator());
            buffer.extend_from_slice(&data);
            let send = world.to(1).start_owned(buffer)?;
            (0..round % 7).try_for_each(|_| send.test().map(drop))?;
            drop(send);
            // This takes the block that was just freed.
            Vec::with_capacity_in(data.len(), world.allocator()).extend_from_slice(&vec![0u8; data.len()]);
        }
        Ok(())
    });
}

#[test]
fn leaving_a_scope_needs_no_call_by_the_peer() {
    ranks(2, |world| {
        let data = pattern(0, 5 << 20);
        if world.rank() == 1 {
            let send = world.to(0).start_owned(data.clone())?;
            sleep_until("left");
            assert!(world.from(0).receive_vec::<u8>()?.0 == send.wait()?.0);
            return Ok(());
        }
        let mut room = vec![0u8; data.len()];
        world.from(1).probe()?;
        let left = world.scope(|scope| {
            world.to(1).start(scope, &data)?;
            world.from(1).start(scope, &mut room)?;
            failure()
        });
        assert_eq!(kind(left), ErrorKind::Argument);
        announce("left");
        Ok(())
    });
}

#[test]
fn a_scope_that_ends_normally_waits_even_for_forgotten_requests() {
    ranks(2, |world| {
        let (peer, data) = (1 - world.rank(), pattern(0, 5 << 20));
        let mut room = vec![0u8; data.len()];
        world.scope(|scope| {
            std::mem::forget(world.from(peer).start(scope, &mut room)?);
            std::mem::forget(world.to(peer).start(scope, &data)?);
            Ok(())
        })?;
        assert!(room == data);
        Ok(())
    });
}

#[test]
fn a_forgotten_request_keeps_its_vector_and_a_dropped_receive_takes_no_message() {
    ranks(2, |world| {
        let (peer, bytes) = (1 - world.rank(), 3000);
        drop(world.from(peer).start_owned(vec![0u8; bytes])?);
        std::mem::forget(world.from(peer).start_owned(vec![0u8; bytes])?);
        // The allocator would hand out either block again if it were free.
        let neighbours = [vec![0u8; bytes], vec![0u8; bytes]];
        world.barrier()?;
        world.to(peer).mode(Mode::Synchronous).send(&pattern(1, bytes))?;
        let mut second = vec![0; bytes];
        world.to(peer).exchange(&pattern(2, bytes), world.from(peer), &mut second)?;
        assert!(second == pattern(2, bytes) && neighbours == [[0; 3000]; 2]);
        Ok(())
    });
}
