//! The traffic between the two ranks of a pair, its timing, and the check of what arrived.

use std::time::{Duration, Instant};

use tagrail::{Error, ErrorKind, Reduce, Result, World};

use super::options::Memory;
use super::{Bytes, median_seconds, room};

const DATA: u64 = 0;
const WINDOW_ARRIVED: u64 = 1;

/// One round of traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    /// A message there and one back.
    PingPong,
    /// A window of messages there, and an empty answer.
    Stream,
    /// A window of messages each way at once.
    Exchange,
}

/// This rank's side of a pair, for one size.
pub struct Pair<'w> {
    world: &'w World<'w>,
    peer: usize,
    bytes: usize,
    window: usize,
    outgoing: Bytes,
    incoming: Bytes,
    /// Makes each check's data differ from all before.
    checks: u64,
}

impl<'w> Pair<'w> {
    /// Each message of the window has memory of its own.
    pub fn new(world: &'w World, bytes: usize, window: usize, memory: Memory) -> Result<Self> {
        let room = || room(world, window * bytes.max(1), memory);
        let peer = (world.rank() + world.size() / 2) % world.size();
        Ok(Self { world, peer, bytes, window, outgoing: room()?, incoming: room()?, checks: 0 })
    }

    /// The seconds that one round takes in the slowest pair. All ranks call it, and get the same.
    pub fn measure(&mut self, round: Round, budget: Duration) -> Result<f64> {
        // This also connects the pair and touches the memory.
        self.check(round)?;
        self.world.barrier()?;
        let seconds = median_seconds(budget, |rounds| self.time(round, rounds))?;
        self.check(round).map(|()| seconds)
    }

    fn leads(&self) -> bool {
        self.world.rank() < self.peer
    }

    fn time(&mut self, round: Round, rounds: u64) -> Result<f64> {
        let start = Instant::now();
        self.run(round, rounds)?;
        // Only the leader's clock covers whole rounds.
        let mut seconds = [if self.leads() { start.elapsed().as_secs_f64() } else { 0.0 }];
        self.world.allreduce(&mut seconds, Reduce::Max)?;
        Ok(seconds[0])
    }

    fn run(&mut self, round: Round, rounds: u64) -> Result<()> {
        let (world, bytes, leads) = (self.world, self.bytes, self.leads());
        let (to, from) = (world.to(self.peer).tag(DATA), world.from(self.peer).tag(DATA));
        let (outgoing, incoming): (&[u8], &mut [u8]) = (&self.outgoing, &mut self.incoming);
        for _ in 0..rounds {
            if round == Round::PingPong {
                if leads {
                    to.send(&outgoing[..bytes])?;
                }
                from.receive(&mut incoming[..bytes])?;
                if !leads {
                    to.send(&outgoing[..bytes])?;
                }
                continue;
            }
            world.scope(|scope| {
                if round == Round::Exchange || !leads {
                    for slot in incoming.chunks_mut(bytes.max(1)) {
                        from.start(scope, &mut slot[..bytes])?;
                    }
                }
                if round == Round::Exchange || leads {
                    for slot in outgoing.chunks(bytes.max(1)) {
                        to.start(scope, &slot[..bytes])?;
                    }
                }
                Ok(())
            })?;
            match round {
                Round::Stream if leads => _ = from.tag(WINDOW_ARRIVED).receive::<u8>(&mut [])?,
                Round::Stream => to.tag(WINDOW_ARRIVED).send::<u8>(&[])?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Runs one round on new data, and compares every byte that arrives.
    fn check(&mut self, round: Round) -> Result<()> {
        self.checks += 1;
        let used = if round == Round::PingPong { self.bytes } else { self.window * self.bytes };
        let (rank, peer) = (self.world.rank(), self.peer);
        fill(&mut self.outgoing[..used], rank, self.checks);
        self.run(round, 1)?;
        if round == Round::Stream && self.leads() {
            return Ok(());
        }
        let mut expected = vec![0; used];
        fill(&mut expected, peer, self.checks);
        if self.incoming[..used] == expected {
            return Ok(());
        }
        let message = format!("a message of {} bytes from rank {peer} arrived with wrong data", self.bytes);
        Err(Error::new(ErrorKind::Protocol, message))
    }
}

fn fill(bytes: &mut [u8], sender: usize, check: u64) {
    fastrand::Rng::with_seed(check << 32 | sender as u64).fill(bytes);
}
