//! Single messages: every size, mode and kind of memory, and bad input.

use tagrail::{ErrorKind, Mode, Status, World};

use crate::common::ranks;
use crate::{SIZES, kind, pattern};

/// Each power of two up to 4 MiB with its neighbours, every small size, and two of tens of MiB.
fn sizes() -> impl Iterator<Item = usize> {
    let edges = (8..=22).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
    (0..200).chain(edges).chain([(17 << 20) + 3, 40 << 20])
}

/// Rank 0 sends each size from `outgoing` into rank 1's `incoming`, at odd offsets.
fn send_every_size(world: &World, memory: &mut [u8]) -> tagrail::Result<()> {
    const GUARD: u8 = 0xee;
    for (index, bytes) in sizes().enumerate() {
        let (data, offset) = (pattern(index, bytes), index * (3 + 4 * world.rank()) % 67);
        let room = &mut memory[..offset + bytes + 9];
        room.fill(GUARD);
        let tag = !(index as u64);
        if world.rank() == 0 {
            room[offset..][..bytes].copy_from_slice(&data);
            world.to(1).tag(tag).send(&room[offset..][..bytes])?;
        } else {
            let status = world.from(0).tag(tag).receive(&mut room[offset..])?;
            assert_eq!(status, Status { source: 0, tag, bytes });
        }
        assert!(room[offset..][..bytes] == data, "{bytes} bytes");
        assert!(
            room[..offset].iter().chain(&room[offset + bytes..]).all(|&byte| byte == GUARD),
            "{bytes} bytes"
        );
    }
    Ok(())
}

#[test]
fn every_size_arrives_between_any_kinds_of_memory_and_touches_nothing_else() {
    ranks(2, |world| {
        let (mut plain, mut shared) = (vec![0; 41 << 20], world.buffer::<u64>(41 << 17)?);
        let shared = bytemuck::cast_slice_mut(&mut shared);
        for kinds in [[false, false], [false, true], [true, false], [true, true]] {
            send_every_size(world, if kinds[world.rank()] { shared } else { &mut plain })?;
        }
        Ok(())
    });
}

#[test]
fn buffers_that_come_and_go_send_their_own_data() {
    ranks(2, |world| {
        let peer = 1 - world.rank();
        for (round, bytes) in
            [1 << 20, 34 << 20, 300_000, 35 << 20, 34 << 20, 1 << 20].into_iter().enumerate()
        {
            let mut data = Vec::new_in(world.allocator());
            data.extend_from_slice(&pattern(2 * round + world.rank(), bytes));
            let mut into = vec![0; bytes];
            world.to(peer).exchange(&data, world.from(peer), &mut into)?;
            assert!(into == pattern(2 * round + peer, bytes));
        }
        Ok(())
    });
}

#[test]
fn every_mode_delivers_every_size_in_every_form_also_to_self() {
    ranks(2, |world| {
        for peer in [1 - world.rank(), world.rank()] {
            for mode in [Mode::Standard, Mode::Buffered, Mode::Synchronous, Mode::Ready] {
                for bytes in SIZES {
                    let receives = [0; 4].map(|_| world.from(peer).start_owned(vec![0u8; bytes]));
                    world.barrier()?;
                    let (to, data) = (world.to(peer).mode(mode), |form| pattern(form, bytes));
                    to.send(&data(0))?;
                    let borrowed = data(1);
                    world.scope(|scope| to.start(scope, &borrowed).map(drop))?;
                    let (_, status) = to.start_owned(data(2))?.wait()?;
                    assert_eq!(status, Status { source: world.rank(), tag: 0, bytes });
                    let mut persistent = to.persistent(data(3))?;
                    persistent.start()?;
                    persistent.wait()?;
                    for (form, receive) in receives.into_iter().enumerate() {
                        assert!(receive?.wait()?.0 == data(form), "{mode:?}, {bytes} bytes, form {form}");
                    }
                }
            }
        }
        Ok(())
    });
}

#[test]
fn a_synchronous_send_ends_only_once_it_is_received() {
    ranks(2, |world| {
        for peer in [1 - world.rank(), world.rank()] {
            for bytes in SIZES {
                let send = world.to(peer).mode(Mode::Synchronous).start_owned(pattern(0, bytes))?;
                world.from(peer).probe()?;
                world.barrier()?;
                assert!(!send.test()?);
                world.barrier()?;
                assert!(world.from(peer).receive_vec::<u8>()?.0 == send.wait()?.0);
            }
        }
        Ok(())
    });
}

#[test]
fn a_buffered_send_needs_no_receive_and_keeps_its_data() {
    ranks(2, |world| {
        let peer = 1 - world.rank();
        for bytes in SIZES {
            let mut data = pattern(bytes, bytes);
            world.to(peer).mode(Mode::Buffered).send(&data)?;
            data.fill(0);
        }
        for bytes in SIZES {
            assert!(world.from(peer).receive_vec::<u8>()?.0 == pattern(bytes, bytes));
        }
        Ok(())
    });
}

#[test]
fn a_ring_exchanges_any_size_without_deadlock() {
    for size in [1, 2, 5] {
        ranks(size, |world| {
            let (left, right) = ((world.rank() + size - 1) % size, (world.rank() + 1) % size);
            for bytes in SIZES {
                let mut into = vec![0; bytes];
                let to = world.to(right).tag(5).mode(Mode::Synchronous);
                let status =
                    to.exchange(&pattern(world.rank(), bytes), world.from_any().tag(5), &mut into)?;
                assert_eq!(status, Status { source: left, tag: 5, bytes });
                assert!(into == pattern(left, bytes));
            }
            Ok(())
        });
    }
}

#[test]
fn a_message_too_long_fills_its_buffer_is_an_error_and_harms_no_other() {
    ranks(2, |world| {
        let cases =
            SIZES[1..].iter().flat_map(|&bytes| [0, 1, bytes / 2, bytes - 1].map(|fits| (bytes, fits)));
        for (bytes, fits) in cases {
            let data = pattern(fits, bytes);
            let mut shared = Vec::new_in(world.allocator());
            shared.extend_from_slice(&data);
            for (peer, source) in
                [(1 - world.rank(), &data[..]), (1 - world.rank(), &shared), (world.rank(), &data)]
            {
                for posted_first in [false, true] {
                    let mut room = vec![0; bytes];
                    let outcome = world.scope(|scope| {
                        let (to, from) = (world.to(peer), world.from(peer));
                        if posted_first {
                            from.start(scope, &mut room[..fits])?;
                            world.barrier()?;
                            to.send(source)
                        } else {
                            let send = to.start(scope, source)?;
                            from.probe()?;
                            let outcome = from.receive(&mut room[..fits]);
                            send.wait()?;
                            outcome.map(drop)
                        }
                    });
                    assert_eq!(kind(outcome), ErrorKind::Truncated);
                    assert!(room[..fits] == data[..fits] && room[fits..] == vec![0; bytes - fits]);
                }
            }
        }
        Ok(())
    });
}

#[test]
fn a_message_of_the_wrong_length_for_its_type_is_an_error() {
    ranks(1, |world| {
        let (to, from) = (world.to(0).mode(Mode::Buffered), world.from(0));
        for _ in 0..4 {
            to.send(&[1u8; 6])?;
        }
        assert_eq!(kind(from.receive_vec::<u32>()), ErrorKind::Type);
        assert_eq!(kind(from.receive_value::<u64>()), ErrorKind::Type);
        assert_eq!(kind(from.receive_value::<u32>()), ErrorKind::Truncated);
        assert_eq!(from.receive_vec::<u16>()?.0, [0x101; 3]);
        assert_eq!(from.try_probe()?, None);
        Ok(())
    });
}

#[test]
fn a_bad_rank_is_an_error_that_names_it_and_sends_nothing() {
    ranks(2, |world| {
        // The second is rank 0 if cut to 32 bits.
        for bad in [2, 1 << 32, usize::MAX] {
            let (to, from) = (world.to(bad), world.from(bad));
            assert!(to.send(&[0]).unwrap_err().to_string().contains(&format!("rank {bad}")));
            let kinds = [
                kind(to.start_owned(vec![0])),
                kind(to.persistent(vec![0])),
                kind(from.receive(&mut [0])),
                kind(from.start_owned(vec![0])),
                kind(from.persistent(vec![0])),
                kind(from.probe()),
                kind(from.try_claim()),
                kind(world.to(0).exchange(&[0], from, &mut [0])),
                kind(to.exchange(&[0], world.from(0), &mut [0])),
            ];
            assert_eq!(kinds, [ErrorKind::Rank; 9]);
        }
        world.barrier()?;
        assert_eq!(world.from_any().any_tag().try_probe()?, None);
        Ok(())
    });
}

#[test]
fn an_absurd_buffer_is_refused() {
    ranks(1, |world| {
        for count in [1 << 47, usize::MAX / 8, usize::MAX] {
            assert_eq!(kind(world.buffer::<u64>(count)), ErrorKind::NoMemory);
        }
        assert_eq!(world.buffer::<u64>(3)?, [0; 3]);
        Ok(())
    });
}
