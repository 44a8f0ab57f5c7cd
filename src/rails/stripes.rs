//! One peer's reads, cut into stripes so that all rails finish together.
//!
//! A rail has only a few stripes under way, so its share follows its rate as that changes, and a failure
//! costs little. A stripe that fails is read again; a read that cannot go on ends, and its message is copied.
//! A write goes the same way, but ends with its first failure: a second try could be overtaken by the first.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use slab::Slab;

use super::paths::{Path, Paths};
use crate::base::{Peer, Result};
use crate::link::{Link, Rail, Remote, Sink};
use crate::memory::Region;

/// Below this, a stripe costs more than it gains.
const SHORTEST_BYTES: usize = 16 << 10;
/// A stripe takes about this long, within the bounds. A rail of unknown rate gets the lower, and one that
/// is alone the higher.
const STRIPE_SECONDS: f64 = 0.01;
const STRIPE_BYTES: Range<usize> = 256 << 10..16 << 20;
const MOST_STRIPES: usize = 64;
/// A revoked exposure fails like a broken rail, so tries are counted.
const TRIES: u8 = 3;

struct Read {
    /// Its `rails` lose each that refuses, and all once the read has failed.
    remote: Remote,
    region: Region,
    token: u64,
    /// How many of its parts wait or are under way.
    parts: usize,
    is_whole: bool,
    is_write: bool,
}

#[derive(Clone)]
struct Part {
    read: usize,
    range: Range<usize>,
    tries: u8,
}

#[derive(Default)]
pub struct Stripes {
    reads: Slab<Read>,
    waiting: VecDeque<Part>,
    waiting_bytes: usize,
    under_way: Slab<(Rail, Part)>,
    /// Counts the stripes that have arrived.
    pub progress: u32,
}

/// The peer whose stripe has the link's `token`.
pub fn peer_of(token: u64) -> Peer {
    Peer((token >> 32) as u32)
}

impl Stripes {
    pub fn is_idle(&self) -> bool {
        self.reads.is_empty()
    }

    #[inline]
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn add(&mut self, remote: Remote, region: Region, token: u64, is_write: bool) {
        let read = self.reads.insert(Read { remote, region, token, parts: 1, is_whole: true, is_write });
        self.waiting.push_back(Part { read, range: 0..region.bytes(), tries: 0 });
        self.waiting_bytes += region.bytes();
    }

    /// Starts as many stripes as the rails have room for.
    pub fn deal(
        &mut self,
        peer: Peer,
        paths: &mut Paths,
        now: Duration,
        link: &mut impl Link,
        sink: &mut impl Sink,
    ) -> Result<()> {
        while let Some(mut part) = self.waiting.front().cloned().filter(|_| paths.quickest().is_some()) {
            let read = &mut self.reads[part.read];
            let able = paths.in_use().filter(|path| path.bit() & read.remote.rails != 0);
            if able.clone().next().is_none() {
                self.waiting.pop_front();
                self.waiting_bytes -= part.range.len();
                self.end_part(part.read, false, sink);
                continue;
            }
            let Some((rail, bytes)) = next_stripe(paths, able, self.waiting_bytes, now) else { break };
            if bytes + SHORTEST_BYTES <= part.range.len() {
                part.range.end = part.range.start + bytes;
            }
            let token = u64::from(peer.0) << 32 | self.under_way.vacant_key() as u64;
            let start = if read.is_write { Link::write } else { Link::read };
            if !start(link, peer, rail, read.remote, read.region, part.range.clone(), token)? {
                read.remote.rails &= !(1 << rail.0);
                continue;
            }
            paths.get_mut(rail).expect("it is in use").meter.start(part.range.len(), now);
            self.waiting_bytes -= part.range.len();
            self.waiting[0].range.start = part.range.end;
            read.parts += usize::from(self.waiting.pop_front_if(|rest| rest.range.is_empty()).is_none());
            self.under_way.insert((rail, part));
        }
        Ok(())
    }

    /// Handles the end of the stripe with the link's `token`.
    pub fn end(&mut self, token: u64, whole: bool, paths: &mut Paths, now: Duration, sink: &mut impl Sink) {
        let Some((rail, part)) = self.under_way.try_remove(token as u32 as usize) else { return };
        paths.get_mut(rail).expect("a rail is never forgotten").meter.end(part.range.len(), whole, now);
        let is_write = self.reads[part.read].is_write;
        if whole {
            self.progress = self.progress.wrapping_add(1);
            paths.tally(rail, |it| {
                if is_write { &mut it.written } else { &mut it.read }.count(part.range.len())
            });
        }
        if whole || is_write || part.tries + 1 == TRIES {
            return self.end_part(part.read, whole, sink);
        }
        self.waiting_bytes += part.range.len();
        self.waiting.push_front(Part { tries: part.tries + 1, ..part });
    }

    fn end_part(&mut self, index: usize, whole: bool, sink: &mut impl Sink) {
        let read = &mut self.reads[index];
        if !whole {
            (read.is_whole, read.remote.rails) = (false, 0);
        }
        read.parts -= 1;
        if read.parts == 0 {
            let Read { token, is_whole, .. } = self.reads.remove(index);
            sink.read_ended(token, is_whole);
        }
    }
}

/// The rail that is furthest short of its share of all the work, and the length of its next stripe.
fn next_stripe<'a>(
    paths: &Paths,
    able: impl Iterator<Item = &'a Path> + Clone,
    waiting_bytes: usize,
    now: Duration,
) -> Option<(Rail, usize)> {
    let longest = |path: &Path| match paths.has_choice() {
        true => ((path.meter.rate().unwrap_or(0.0) * STRIPE_SECONDS) as usize)
            .clamp(STRIPE_BYTES.start, STRIPE_BYTES.end),
        false => STRIPE_BYTES.end,
    };
    let has_room = |path: &&Path| path.meter.bytes < 2 * longest(path) && path.meter.stripes < MOST_STRIPES;
    let work = waiting_bytes as f64 + able.clone().map(|path| path.meter.backlog(now)).sum::<f64>();
    let seconds = work / able.clone().map(|path| paths.rate(path)).sum::<f64>();
    let lack = |path: &'a Path| (path, (seconds * paths.rate(path) - path.meter.backlog(now)) as usize);
    let (path, bytes) = able.clone().filter(has_room).map(lack).min_by_key(|&(_, bytes)| !bytes)?;
    // What is left belongs to a rail that will have room soon.
    let must_wait = bytes < SHORTEST_BYTES && !able.clone().all(|path| has_room(&path));
    (!must_wait)
        .then(|| (path.rating.rail, bytes.clamp(SHORTEST_BYTES, longest(path)).next_multiple_of(4096)))
}
