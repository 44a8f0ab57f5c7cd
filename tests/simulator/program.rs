//! Random programs of sends, receives, probes and cancels, which write down all that they see.

use fastrand::Rng;
use tagrail::base::{ContextId, LaneId, Peer};
use tagrail::tagged::{Envelope, MessageId, Mode, Pattern, RequestId, Started, Status};

use crate::buffer::{Buffer, noise};
use crate::cluster::Cluster;
use crate::model::{self, Found, Moment, Search, Sent};

/// Where one protocol or one number of frames gives way to the next.
const BOUNDARIES: [usize; 6] = [32, 4 << 10, 8 << 10, 16 << 10, 64 << 10, 256 << 10];

/// An operation's place in the history.
#[derive(Clone, Copy)]
enum Entry {
    Send(usize),
    Receive(usize),
}

struct Pending {
    rank: Peer,
    request: RequestId,
    entry: Entry,
    buffer: Buffer,
}

/// The programs of all the ranks of a cluster.
pub struct Programs {
    pub cluster: Cluster,
    rng: Rng,
    contexts: u64,
    /// Of ten calls that start something, how many send. It drifts, so that either queue grows long.
    sending: u8,
    large_chance: u8,
    now: Moment,
    sends: Vec<Sent>,
    searches: Vec<Search>,
    pending: Vec<Pending>,
    claimed: Vec<(usize, MessageId, Status)>,
    /// The memory of released sends, and that of operations which must never touch it again.
    released: Vec<Buffer>,
    reused: Vec<Buffer>,
}

impl Programs {
    pub fn new(cluster: Cluster, rng: &mut Rng) -> Self {
        Self {
            cluster,
            contexts: rng.choice([1, 2, 20]).unwrap(),
            sending: 5,
            large_chance: rng.choice([2, 8, 100]).unwrap(),
            rng: rng.fork(),
            now: 0,
            sends: Vec::new(),
            searches: Vec::new(),
            pending: Vec::new(),
            claimed: Vec::new(),
            released: Vec::new(),
            reused: Vec::new(),
        }
    }

    /// One rank makes one call, or time passes.
    pub fn step(&mut self) {
        self.now += 1;
        let rank = self.any_rank();
        match self.rng.u8(..100) {
            0..55 if self.rng.u8(..10) < self.sending => self.send(rank),
            0..55 => self.receive(rank),
            55..60 => self.probe(rank),
            60..64 => {
                let pattern = self.any_pattern();
                self.claim(rank, pattern);
            }
            64..67 => self.receive_claimed(),
            67..77 => self.disturb(),
            77..84 => _ = self.cluster.enter(rank).progress(),
            84 => self.sending = self.rng.choice([1, 5, 5, 9]).unwrap(),
            85 => self.cluster.pass(self.rng.u64(..100_000)),
            _ => self.cluster.pass(self.rng.u64(..50)),
        }
        self.collect();
        let held = self.cluster.ranks[rank.0 as usize].tagged.census().unexpected_bytes;
        assert!(held <= self.cluster.budget_bytes(), "{rank} holds {held} bytes");
    }

    fn any_rank(&mut self) -> Peer {
        Peer(self.rng.u32(..self.cluster.size()))
    }

    fn context(number: u64) -> ContextId {
        ContextId::new(Peer(number as u32 % 3), number, LaneId::FIRST)
    }

    fn any_envelope(&mut self) -> Envelope {
        let tag = self.rng.u64(..3) | self.rng.u64(..2) << 63;
        Envelope { peer: self.any_rank(), context: Self::context(self.rng.u64(..self.contexts)), tag }
    }

    fn any_pattern(&mut self) -> Pattern {
        let Envelope { peer, context, tag } = self.any_envelope();
        let mask = self.rng.choice([!0, !0, 0, 1, 1 << 63]).unwrap();
        Pattern { source: (self.rng.u8(..3) > 0).then_some(peer), context, tag, mask }
    }

    fn any_size(&mut self) -> usize {
        let boundary = self.rng.choice(BOUNDARIES).unwrap();
        match (self.rng.u8(..self.large_chance), self.rng.bool()) {
            (0, true) => boundary + self.rng.usize(..3) - 1,
            (0, false) => self.rng.usize(..boundary * 3 / 2),
            (_, true) => self.rng.usize(..10),
            (_, false) => self.rng.usize(..500),
        }
    }

    fn send(&mut self, from: Peer) {
        let mode = if self.rng.u8(..4) == 0 { Mode::Synchronous } else { Mode::Standard };
        let (to, bytes) = (self.any_envelope(), self.any_size());
        let data = noise(&mut self.rng, bytes);
        let (mut buffer, entry) = (Buffer::holding(&mut self.rng, data), Entry::Send(self.sends.len()));
        let Envelope { peer, context, tag } = to;
        self.sends.push(Sent {
            from,
            to: peer,
            context,
            tag,
            data,
            mode,
            may_be_cancelled: false,
            end: None,
        });
        match self.cluster.enter(from).send(to, buffer.source(), mode) {
            Some(request) => self.pending.push(Pending { rank: from, request, entry, buffer }),
            None => self.end(entry, Status::EMPTY, buffer),
        }
    }

    fn search(&mut self, rank: Peer, pattern: Pattern, found: Found) -> usize {
        self.searches.push(Search { rank, pattern, start: self.now, found });
        self.searches.len() - 1
    }

    fn receive(&mut self, rank: Peer) {
        let pattern = self.any_pattern();
        let bytes = self.any_size().max(self.any_size()).max(self.any_size());
        let entry = Entry::Receive(self.search(rank, pattern, Found::Pending));
        let mut buffer = Buffer::blank(&mut self.rng, bytes);
        match self.cluster.enter(rank).receive(pattern, buffer.target()) {
            Started::Pending(request) => self.pending.push(Pending { rank, request, entry, buffer }),
            Started::Done(status) => self.end(entry, status, buffer),
        }
    }

    fn probe(&mut self, rank: Peer) {
        let pattern = self.any_pattern();
        let probed = self.cluster.enter(rank).probe(pattern);
        if let Some(status) = probed {
            self.search(rank, pattern, Found::Probed(status));
        }
        if self.rng.bool() {
            assert_eq!(self.claim(rank, pattern), probed, "a receive takes what a probe has just seen");
        }
    }

    fn claim(&mut self, rank: Peer, pattern: Pattern) -> Option<Status> {
        let (message, status) = self.cluster.enter(rank).claim(pattern)?;
        let search = self.search(rank, pattern, Found::Pending);
        self.claimed.push((search, message, status));
        Some(status)
    }

    fn receive_claimed(&mut self) {
        let Some((search, message, Status { length, .. })) = self.claimed.pop() else { return };
        let (rank, bytes) =
            (self.searches[search].rank, self.rng.choice([length, length, length + 9, length / 2, 0]));
        let mut buffer = Buffer::blank(&mut self.rng, bytes.unwrap());
        let request = self.cluster.enter(rank).receive_claimed(message, buffer.target()).unwrap();
        self.pending.push(Pending { rank, request, entry: Entry::Receive(search), buffer });
    }

    /// Cancels, copies out or releases an operation; mostly a recent one, whose protocol is in full swing.
    fn disturb(&mut self) {
        let Some(last) = self.pending.len().checked_sub(1) else { return };
        let reach = self.rng.choice([1, 5, last]).unwrap();
        let place = self.rng.usize(last.saturating_sub(reach)..=last);
        let Pending { rank, request, entry, ref mut buffer } = self.pending[place];
        let tagged = self.cluster.enter(rank);
        match (entry, self.rng.u8(..4)) {
            (Entry::Send(_), 0) => {
                assert!(tagged.copy_out(request));
                buffer.reuse();
            }
            // Nobody would learn whether a released send was cancelled.
            (Entry::Send(send), 1) if !self.sends[send].may_be_cancelled => {
                tagged.release(request).unwrap();
                self.released.push(self.pending.remove(place).buffer);
            }
            _ => {
                tagged.cancel(request).unwrap();
                if let Entry::Send(send) = entry {
                    self.sends[send].may_be_cancelled = true;
                }
            }
        }
    }

    /// Takes every operation that has ended, so that its memory is reused at the first moment allowed.
    fn collect(&mut self) {
        for place in (0..self.pending.len()).rev() {
            let Pending { rank, request, .. } = self.pending[place];
            if let Some(outcome) = self.cluster.ranks[rank.0 as usize].tagged.take(request) {
                let Pending { entry, buffer, .. } = self.pending.remove(place);
                self.end(entry, outcome.unwrap(), buffer);
            }
        }
    }

    fn end(&mut self, entry: Entry, status: Status, mut buffer: Buffer) {
        match entry {
            Entry::Send(send) => self.sends[send].end = Some((self.now, status.cancelled)),
            Entry::Receive(search) if status.cancelled => {
                assert!(buffer.is_blank(), "a cancelled receive got data");
                self.searches[search].found = Found::Nothing;
            }
            Entry::Receive(search) => self.searches[search].found = Found::Received(status, buffer.data()),
        }
        buffer.reuse();
        self.reused.push(buffer);
    }

    fn settle(&mut self) {
        while !self.claimed.is_empty() {
            self.receive_claimed();
        }
        self.cluster.settle();
        self.collect();
        self.now += 1;
    }

    /// Receives or cancels all that is left, and checks the whole history.
    pub fn finish(mut self) {
        self.settle();
        let mut unmatched = Vec::new();
        for &Pending { rank, request, entry, .. } in &self.pending {
            match entry {
                Entry::Send(send) => {
                    assert!(!self.sends[send].may_be_cancelled, "a cancelled send never ends")
                }
                Entry::Receive(search) => {
                    self.cluster.enter(rank).cancel(request).unwrap();
                    unmatched.push(search);
                }
            }
        }
        self.collect();
        for search in unmatched {
            assert!(matches!(self.searches[search].found, Found::Nothing), "a matched receive never ends");
            self.searches[search].found = Found::NothingEver;
        }
        (0..self.cluster.size()).for_each(|rank| self.assert_within_budget(Peer(rank)));
        let contexts = self.contexts;
        for (rank, context) in
            (0..self.cluster.size()).flat_map(|rank| (0..contexts).map(move |context| (rank, context)))
        {
            let anything = Pattern { source: None, context: Self::context(context), tag: 0, mask: 0 };
            while self.claim(Peer(rank), anything).is_some() {}
        }
        self.settle();
        assert!(self.pending.is_empty(), "an operation never ends");
        self.cluster.assert_budget_is_back(&mut self.rng);
        self.cluster.assert_clean();
        model::check(&self.sends, &self.searches);
        assert!(self.reused.iter().all(Buffer::is_blank), "memory is written after its operation has ended");
    }

    /// Whatever the lane reports, it must be holding the data of each ended send that it has not received.
    fn assert_within_budget(&self, rank: Peer) {
        let ended =
            self.sends.iter().filter(|sent| sent.to == rank && sent.end.is_some() && !sent.is_cancelled());
        let received =
            self.searches.iter().filter(|search| search.rank == rank).map(|search| match search.found {
                Found::Received(status, _) => status.length,
                _ => 0,
            });
        let ended: usize = ended.map(|sent| sent.data.len()).sum();
        assert!(ended <= received.sum::<usize>() + self.cluster.budget_bytes(), "{rank} exceeds its budget");
    }

    /// Frees the memory of the operations of ranks whose lane has failed, and checks that it stays untouched.
    pub fn abandon(mut self) {
        self.pending.iter_mut().for_each(|pending| pending.buffer.reuse());
        for rank in (0..self.cluster.size()).map(Peer) {
            assert!(self.cluster.enter(rank).progress().is_err());
        }
        self.cluster.settle();
        assert!(self.pending.iter().all(|pending| pending.buffer.is_blank()));
    }
}
