//! Pairs messages with receives: always the oldest that fits, in constant time at any depth.
//!
//! The oldest entry is tried first and a short queue is scanned. In a long one, a receive is filed once,
//! under what it asks for, and a message tries each class of wildcard; a message is filed once for each
//! class that receives have searched with. Only masks other than all or nothing scan, within a context and source.

use super::queue::{Filed, Key, Place, Queue};
use crate::base::{ContextId, Peer};

/// Up to this length, a scan is quicker than an index.
const SHORT: usize = 8;

// The classes of pattern. The first four are every mix of the two wildcards.
const ANY_SOURCE: u8 = 1;
const ANY_TAG: u8 = 2;
const WILDCARD_CLASSES: usize = 4;
const MASKED: u8 = 4;

/// The address of a message. `peer` is the other end: the receiver when sending, else the sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The other end.
    pub peer: Peer,
    /// The communicator's context.
    pub context: ContextId,
    /// The program's label.
    pub tag: u64,
}

/// The messages that a receive takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// The sender, or any.
    pub source: Option<Peer>,
    /// The communicator's context.
    pub context: ContextId,
    /// The tag, in the bits of the mask.
    pub tag: u64,
    /// The bits that must be equal; 0 takes any tag.
    pub mask: u64,
}

impl Envelope {
    #[inline]
    fn key(&self, class: u8) -> Key {
        let source = if class & ANY_SOURCE == 0 { self.peer.0 } else { 0 };
        let tag = if class & (ANY_TAG | MASKED) == 0 { self.tag } else { 0 };
        // Multiplying by the golden ratio spreads runs of tags, the common case, evenly over the buckets.
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let rest = (self.context.0.wrapping_mul(GOLDEN) ^ u64::from(source) << 3 ^ u64::from(class))
            .wrapping_mul(GOLDEN);
        Key { hash: (tag ^ tag >> 32).wrapping_add(rest).wrapping_mul(GOLDEN), class }
    }
}

impl From<Envelope> for Pattern {
    #[inline]
    fn from(Envelope { peer, context, tag }: Envelope) -> Self {
        Self { source: Some(peer), context, tag, mask: !0 }
    }
}

impl Pattern {
    /// Whether the message from `envelope.peer` fits.
    #[inline(always)]
    pub fn fits(&self, envelope: &Envelope) -> bool {
        self.context == envelope.context
            && (self.tag ^ envelope.tag) & self.mask == 0
            && self.source.is_none_or(|source| source == envelope.peer)
    }

    #[inline]
    fn class(&self) -> u8 {
        let source = if self.source.is_none() { ANY_SOURCE } else { 0 };
        match self.mask {
            u64::MAX => source,
            0 => source | ANY_TAG,
            _ => source | MASKED,
        }
    }

    #[inline]
    fn key(&self, class: u8) -> Key {
        Envelope { peer: self.source.unwrap_or(Peer(0)), context: self.context, tag: self.tag }.key(class)
    }
}

impl<R> Filed for (Pattern, R) {
    #[inline]
    fn key(&self, _: usize) -> Key {
        self.0.key(self.0.class())
    }
}

impl<M> Filed for (Envelope, M) {
    #[inline]
    fn key(&self, way: usize) -> Key {
        self.0.key(way as u8)
    }
}

/// The receives that wait for messages, and the messages that wait for receives.
pub struct Matcher<R, M> {
    posted: Queue<(Pattern, R), 1>,
    unexpected: Queue<(Envelope, M), WILDCARD_CLASSES>,
}

impl<R, M> Default for Matcher<R, M> {
    fn default() -> Self {
        Self { posted: Queue::default(), unexpected: Queue::default() }
    }
}

impl<R: Copy, M> Matcher<R, M> {
    /// How many receives and how many messages are waiting.
    #[inline(always)]
    pub fn depths(&self) -> (usize, usize) {
        (self.posted.len(), self.unexpected.len())
    }

    /// Grows with each receive that is kept.
    pub fn posts(&self) -> u64 {
        self.posted.arrivals()
    }

    /// Grows with each message that is kept.
    #[inline(always)]
    pub fn arrivals(&self) -> u64 {
        self.unexpected.arrivals()
    }

    /// Whether a receive can be posted without taking more memory.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.posted.has_room()
    }

    /// Keeps a receive that no waiting message fits.
    #[inline(always)]
    pub fn post(&mut self, pattern: Pattern, receive: R) -> Place {
        self.posted.push((pattern, receive))
    }

    /// Takes back a receive.
    #[inline(always)]
    pub fn withdraw(&mut self, place: Place) -> R {
        let receive = self.posted.get(place).1;
        self.posted.discard(place);
        receive
    }

    /// Takes out the oldest receive that the message fits.
    #[inline(always)]
    pub fn take_receive(&mut self, envelope: &Envelope) -> Option<R> {
        match self.posted.take_oldest_if(|(pattern, _)| pattern.fits(envelope)) {
            Some((_, receive)) => Some(receive),
            None if self.posted.len() == 0 => None,
            None => self.take_any_receive(envelope.peer, envelope.context, envelope.tag),
        }
    }

    /// Takes out the oldest receive if the message fits it and `serve` succeeds. It may also decline to try.
    #[inline(always)]
    pub fn serve_oldest(&mut self, envelope: &Envelope, serve: impl FnOnce(R) -> bool) -> bool {
        let served = self.posted.take_oldest_if(
            #[inline(always)]
            |(pattern, receive)| pattern.fits(envelope) && serve(*receive),
        );
        served.is_some()
    }

    #[inline(never)]
    fn take_any_receive(&mut self, peer: Peer, context: ContextId, tag: u64) -> Option<R> {
        self.search_posted(Envelope { peer, context, tag }).map(|place| self.withdraw(place))
    }

    #[inline(always)]
    fn search_posted(&mut self, envelope: Envelope) -> Option<Place> {
        let if_fitting =
            |(place, (pattern, _)): (Place, &(Pattern, R))| pattern.fits(&envelope).then_some(place);
        if self.posted.len() <= SHORT {
            return self.posted.iter().find_map(if_fitting);
        }
        let (mut classes, mut oldest) = (self.posted.file(0), None);
        while classes != 0 {
            let found =
                self.posted.filed_under(0, envelope.key(classes.trailing_zeros() as u8)).find_map(if_fitting);
            if found.is_some_and(|found| oldest.is_none_or(|other| self.posted.is_older(found, other))) {
                oldest = found;
            }
            classes &= classes - 1;
        }
        oldest
    }

    /// Keeps a message that no waiting receive fits.
    #[inline(always)]
    pub fn keep(&mut self, envelope: Envelope, message: M) {
        self.unexpected.push((envelope, message));
    }

    /// Finds the oldest message that fits.
    #[inline(always)]
    pub fn find_message(&mut self, pattern: &Pattern) -> Option<Place> {
        let (oldest, (envelope, _)) = self.unexpected.oldest()?;
        if pattern.fits(envelope) { Some(oldest) } else { self.find_message_where(pattern, |_| true) }
    }

    /// Finds the oldest message that fits and passes `test`.
    #[inline(never)]
    pub fn find_message_where(&mut self, pattern: &Pattern, test: impl Fn(&M) -> bool) -> Option<Place> {
        let if_fitting = |(place, (envelope, message)): (Place, &(Envelope, M))| {
            (pattern.fits(envelope) && test(message)).then_some(place)
        };
        if self.unexpected.len() <= SHORT {
            return self.unexpected.iter().find_map(if_fitting);
        }
        let class =
            if pattern.class() & MASKED == 0 { *pattern } else { Pattern { mask: 0, ..*pattern } }.class();
        self.unexpected.file(class.into());
        self.unexpected.filed_under(class.into(), pattern.key(class)).find_map(if_fitting)
    }

    /// The waiting receives, oldest first.
    pub fn receives(&self) -> impl Iterator<Item = &(Pattern, R)> {
        self.posted.iter().map(|(_, receive)| receive)
    }

    /// Finds the oldest message that passes `test`, by a scan.
    pub fn scan_messages(&self, test: impl Fn(&Envelope, &M) -> bool) -> Option<Place> {
        self.unexpected
            .iter()
            .find_map(|(place, (envelope, message))| test(envelope, message).then_some(place))
    }

    /// The waiting messages, oldest first.
    pub fn messages(&self) -> impl Iterator<Item = &(Envelope, M)> {
        self.unexpected.iter().map(|(_, message)| message)
    }

    /// A message that was found.
    #[inline]
    pub fn message(&self, place: Place) -> &(Envelope, M) {
        self.unexpected.get(place)
    }

    /// Drops a message that was found.
    #[inline]
    pub fn discard_message(&mut self, place: Place) {
        self.unexpected.discard(place);
    }

    /// Takes out a message that was found.
    #[inline]
    pub fn take_message(&mut self, place: Place) -> (Envelope, M) {
        self.unexpected.remove(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Random posts, arrivals and withdrawals in phases, so that both queues grow far past `SHORT` and drain.
    fn compare_with_two_lists(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut matcher = Matcher::<usize, usize>::default();
        let (mut posted, mut kept) = (Vec::<(Pattern, usize, Place)>::new(), Vec::<(Envelope, usize)>::new());
        let tags = random.u64(1..40);
        for id in 0..3000 {
            let (peer, context) = (Peer(random.u32(..3)), ContextId(random.u64(..2)));
            let envelope = Envelope { peer, context, tag: random.u64(..tags) << 59 };
            if random.u8(..16) == 0 && !posted.is_empty() {
                let (_, id, place) = posted.remove(random.usize(..posted.len()));
                assert_eq!(matcher.withdraw(place), id, "seed {seed}");
            } else if random.bool() == (id / 200 % 2 == 0) && random.u8(..4) > 0 || id / 200 % 4 == 1 {
                let expected = posted.iter().position(|(pattern, ..)| pattern.fits(&envelope));
                assert_eq!(
                    matcher.take_receive(&envelope),
                    expected.map(|at| posted.remove(at).1),
                    "seed {seed}"
                );
                if expected.is_none() {
                    matcher.keep(envelope, id);
                    kept.push((envelope, id));
                }
            } else {
                let mask = random.choice([!0, !0, !0, !0, 0, 5 << 59]).unwrap();
                let pattern =
                    Pattern { source: (random.u8(..4) > 0).then_some(peer), mask, ..envelope.into() };
                let expected = kept.iter().position(|(envelope, _)| pattern.fits(envelope));
                let found = matcher.find_message(&pattern).map(|place| matcher.take_message(place));
                assert_eq!(found, expected.map(|at| kept.remove(at)), "seed {seed}");
                if expected.is_none() {
                    posted.push((pattern, id, matcher.post(pattern, id)));
                }
            }
            assert_eq!(matcher.depths(), (posted.len(), kept.len()), "seed {seed}");
        }
    }

    #[test]
    fn the_oldest_entry_that_fits_is_always_taken() {
        (0..100).for_each(compare_with_two_lists);
    }

    #[test]
    fn a_pattern_compares_the_context_the_source_and_the_masked_bits() {
        let envelope = Envelope { peer: Peer(3), context: ContextId(8), tag: 0xab00_0000_0000_00cd };
        let exact = Pattern::from(envelope);
        assert!(exact.fits(&envelope));
        assert!(Pattern { source: None, tag: 0xab << 56, mask: 0xff << 56, ..exact }.fits(&envelope));
        assert!(!Pattern { tag: 0xaa << 56, mask: 0xff << 56, ..exact }.fits(&envelope));
        assert!(!Pattern { source: Some(Peer(2)), ..exact }.fits(&envelope));
        assert!(!Pattern { context: ContextId(9), mask: 0, ..exact }.fits(&envelope));
    }
}
