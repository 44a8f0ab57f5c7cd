//! More ranks than a rank has rings to lend, and than the machine has cores.

use fastrand::Rng;
use tagrail::Result;

use crate::common::ranks;
use crate::{any_size, pattern};

const RANKS: usize = 40;

/// The message with this `number` in the order of those from `sender` to `receiver`.
fn message(sender: usize, receiver: usize, number: usize) -> Vec<u8> {
    let seed = (number * RANKS + sender) * RANKS + receiver;
    let bits = if number.is_multiple_of(16) { 18 } else { 7 };
    pattern(seed, any_size(&mut Rng::with_seed(seed as u64), bits))
}

#[test]
fn all_ranks_talk_to_all_at_once_in_order() {
    const EACH: usize = 24;
    ranks(RANKS, |world| {
        let (me, mut sends) = (world.rank(), Vec::new());
        for number in 0..EACH {
            for peer in (me..RANKS).chain(0..me) {
                sends.push(world.to(peer).start_owned(message(me, peer, number))?);
            }
        }
        let mut received = [0; RANKS];
        for _ in 0..EACH * RANKS {
            let (data, status) = world.from_any().receive_vec::<u8>()?;
            assert!(data == message(status.source, me, received[status.source]));
            received[status.source] += 1;
        }
        world.wait_all(&sends)
    });
}

#[test]
fn order_holds_while_busy_pairs_keep_changing() {
    const BURST: usize = 100;
    ranks(RANKS, |world| {
        let (me, mut random) = (world.rank(), Rng::with_seed(2));
        let (mut sent, mut received, mut sends) = ([0; RANKS], [0; RANKS], Vec::new());
        let mut receive_up_to = |peer: usize, count: usize| -> Result<()> {
            for number in received[peer]..count {
                assert!(world.from(peer).receive_vec::<u8>()?.0 == message(peer, me, number));
            }
            received[peer] = count;
            Ok(())
        };
        let mut order: Vec<_> = (0..RANKS).collect();
        for _ in 0..40 {
            random.shuffle(&mut order);
            let peer = order[order.iter().position(|&rank| rank == me).unwrap() ^ 1];
            for _ in 0..BURST {
                sends.push(world.to(peer).start_owned(message(me, peer, sent[peer]))?);
                sent[peer] += 1;
            }
            // The rest is still on its way when the pair parts.
            receive_up_to(peer, sent[peer] - BURST / 4)?;
        }
        (0..RANKS).try_for_each(|peer| receive_up_to(peer, sent[peer]))?;
        world.wait_all(&sends)
    });
}

#[test]
fn one_rank_plays_ping_pong_with_all_others_at_once() {
    const EACH: u32 = 300;
    ranks(RANKS, |world| {
        if world.rank() != 0 {
            for number in 0..EACH {
                world.to(0).send(&[number])?;
                assert_eq!(world.from(0).receive_value::<u32>()?.0, !number);
            }
            return Ok(());
        }
        for _ in 0..(RANKS - 1) * EACH as usize {
            let (number, status) = world.from_any().receive_value::<u32>()?;
            world.to(status.source).send(&[!number])?;
        }
        Ok(())
    });
}
