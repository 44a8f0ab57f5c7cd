//! Which receive gets which message, against a model that scans a list.

use fastrand::Rng;
use tagrail::{Mode, Origin, Status, World};

use crate::common::ranks;
use crate::{any_size, pattern};

/// Deep enough for the matcher to build its index.
const DEPTH: usize = 1500;
/// No random tag is this one.
const END: u64 = 1 << 40;

#[derive(Clone, Copy, Debug)]
struct Filter {
    source: Option<usize>,
    tag: u64,
    mask: u64,
}

impl Filter {
    fn random(random: &mut Rng, sources: usize) -> Self {
        let source = (random.u8(..4) > 0).then(|| random.usize(..sources));
        let mask = random.choice([!0, !0, !0, !0, 0, 1 << 63, 0b101]).unwrap();
        Self { source, tag: tag(random), mask }
    }

    fn accepts(self, message: Status) -> bool {
        self.source.is_none_or(|source| source == message.source) && (message.tag ^ self.tag) & self.mask == 0
    }

    fn origin<'w>(self, world: &'w World) -> Origin<'w> {
        self.source.map_or(world.from_any(), |source| world.from(source)).masked_tag(self.tag, self.mask)
    }
}

fn tag(random: &mut Rng) -> u64 {
    random.u64(..24) | random.u64(..2) << 63
}

/// What `source` sends, in order, with each message's data.
fn script(source: usize) -> Vec<(Status, Vec<u8>)> {
    let mut random = Rng::with_seed(source as u64);
    let message = |index| {
        let status = Status { source, tag: tag(&mut random), bytes: any_size(&mut random, 17) };
        (status, pattern(source * DEPTH + index, status.bytes))
    };
    (0..DEPTH).map(message).collect()
}

fn mode(index: usize) -> Mode {
    [Mode::Standard, Mode::Standard, Mode::Synchronous, Mode::Buffered][index % 4]
}

#[test]
fn a_receive_or_probe_finds_the_oldest_waiting_message_of_a_sender() {
    ranks(3, |world| {
        let mine = script(world.rank());
        world.scope(|scope| {
            for (index, (status, data)) in mine.iter().enumerate() {
                world.to(0).tag(status.tag).mode(mode(index)).start(scope, data)?;
            }
            world.to(0).tag(END).start::<u8>(scope, &[])?;
            if world.rank() != 0 {
                return Ok(());
            }
            for source in 0..3 {
                world.from(source).tag(END).receive::<u8>(&mut [])?;
            }
            let (mut waiting, mut random) = ([0, 1, 2].map(script), Rng::with_seed(9));
            while waiting.iter().any(|queue| !queue.is_empty()) {
                let filter = Filter::random(&mut random, 3);
                let oldest =
                    waiting.each_ref().map(|queue| queue.iter().position(|sent| filter.accepts(sent.0)));
                let Some(probed) = filter.origin(world).try_probe()? else {
                    assert_eq!(oldest, [None; 3], "{filter:?}");
                    continue;
                };
                let mut data = vec![0; probed.bytes];
                let status = match random.bool() {
                    true => filter.origin(world).receive(&mut data)?,
                    false => filter.origin(world).try_claim()?.unwrap().receive(&mut data)?,
                };
                assert_eq!(status, probed);
                assert!(
                    (status, data) == waiting[status.source].remove(oldest[status.source].unwrap()),
                    "{filter:?}"
                );
            }
            Ok(())
        })
    });
}

#[test]
fn a_message_goes_to_the_oldest_posted_receive_that_accepts_it() {
    ranks(2, |world| {
        let messages = script(1);
        if world.rank() == 1 {
            world.barrier()?;
            return world.scope(|scope| {
                for (index, (status, data)) in messages.iter().enumerate() {
                    world.to(0).tag(status.tag).mode(mode(index)).start(scope, data)?;
                }
                world.dup()?.to(0).send::<u8>(&[])
            });
        }
        let mut random = Rng::with_seed(9);
        let mut posted = Vec::new();
        for _ in 0..DEPTH {
            let filter = Filter::random(&mut random, 2);
            posted.push((filter, filter.origin(world).start_owned(vec![0u8; 1 << 17])?));
            if random.u8(..10) == 0 {
                assert_eq!(posted.remove(random.usize(..posted.len())).1.cancel()?.1, None);
            }
        }
        world.barrier()?;
        world.dup()?.from(1).receive::<u8>(&mut [])?;
        for (status, data) in messages {
            let (received, seen) = match posted.iter().position(|(filter, _)| filter.accepts(status)) {
                Some(oldest) => posted.remove(oldest).1.wait()?,
                None => world.from(1).any_tag().receive_vec()?,
            };
            assert_eq!(seen, status);
            assert!(received[..status.bytes] == data);
        }
        for (_, unmatched) in posted {
            assert_eq!(unmatched.cancel()?.1, None);
        }
        Ok(())
    });
}

#[test]
fn a_claimed_message_is_hidden_from_others_and_dropping_it_frees_its_sender() {
    ranks(2, |world| {
        for bytes in crate::SIZES {
            if world.rank() == 0 {
                let to = world.to(1).mode(Mode::Synchronous);
                let sends = [0, 1, 2].map(|seed| to.start_owned(pattern(seed, bytes)));
                sends.into_iter().try_for_each(|send| send?.wait().map(drop))?;
                continue;
            }
            let (first, second) = (world.from_any().claim()?, world.from(0).claim()?);
            assert_eq!(first.status(), Status { source: 0, tag: 0, bytes });
            assert!(world.from(0).receive_vec::<u8>()?.0 == pattern(2, bytes));
            assert_eq!(world.from_any().any_tag().try_probe()?, None);
            drop(second);
            assert!(first.receive_vec::<u8>()?.0 == pattern(0, bytes));
        }
        Ok(())
    });
}
