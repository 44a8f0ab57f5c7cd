//! A broadcast over messages. Only the root chooses how it flows, so ranks that expect other sizes cannot hang.
//!
//! The first message takes a wide tree, and holds all of the data or none. Each message names the tree that the
//! next one takes, if another follows.

use super::cost;
use super::label::{Label, wrong_size};
use super::port::Port;
use super::schedule::{Schedule, Step, Team};
use crate::base::{Peer, Result};
use crate::datatype::{Source, Target};
use crate::group::Group;
use crate::link::Link;
use crate::tagged::{RequestId, Tagged};

/// A tree over places, with the root at 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Shape {
    /// The k-nomial tree.
    #[default]
    Wide,
    Binomial,
    /// This one and the next carry segments, so that all their ranks work at once.
    Binary,
    Chain,
}

impl Shape {
    pub const RADIX: u32 = 4;
    pub const SEGMENT_BYTES: usize = 256 << 10;
    const ALL: [Self; 4] = [Self::Wide, Self::Binomial, Self::Binary, Self::Chain];

    /// The bits in a digit of a k-nomial tree, in which a parent lacks its children's lowest digit.
    fn digit_bits(self) -> u32 {
        if self == Self::Wide { Self::RADIX.ilog2() } else { 1 }
    }

    fn parent(self, place: u32) -> u32 {
        let bits = self.digit_bits();
        match self {
            Self::Wide | Self::Binomial => {
                place & !(((1 << bits) - 1) << (place.trailing_zeros() / bits * bits))
            }
            Self::Binary => (place - 1) / 2,
            Self::Chain => place - 1,
        }
    }

    /// Visits the children of `place`, those with the most descendants first. Some may lie beyond `size`.
    fn children(self, place: u32, size: u32, mut visit: impl FnMut(u32)) {
        let bits = self.digit_bits();
        match self {
            Self::Wide | Self::Binomial => {
                for digit in (0..(place.trailing_zeros() / bits).min(size.ilog2() / bits + 1)).rev() {
                    (1..1 << bits).for_each(|value| visit(place + (value << (digit * bits))));
                }
            }
            Self::Binary => (1..=2).for_each(|side| visit(2 * place + side)),
            Self::Chain => visit(place + 1),
        }
    }
}

/// One rank's part.
#[derive(Clone, Debug)]
pub(super) struct Relay {
    group: Group,
    root: u32,
    place: u32,
    data: Target,
}

/// How far it has come.
#[derive(Debug, Default)]
pub(super) struct Flow {
    shape: Shape,
    offset: usize,
    receive: Option<RequestId>,
}

impl Team<'_> {
    /// See [`Collective::Broadcast`](super::Collective::Broadcast).
    pub fn broadcast(self, root: u32, data: Target) -> Result<Schedule> {
        let mut writer = self.begin(Label::Broadcast.at(root));
        let place = (self.rank + self.size() - root) % self.size();
        writer.push(Step::Relay(Relay { group: self.group.clone(), root, place, data }));
        Ok(writer.schedule)
    }
}

impl Relay {
    /// Passes on what has arrived, and says whether that was all.
    pub fn advance<L: Link>(&self, flow: &mut Flow, port: &mut Port, tagged: &mut Tagged<L>) -> bool {
        let (size, room) = (self.group.size(), self.data.bytes());
        loop {
            let rest = room.saturating_sub(flow.offset);
            let (bytes, next) = if self.place == 0 {
                self.cut(flow.shape, if port.has_failed() { 0 } else { rest })
            } else {
                let (parent, into) =
                    (self.peer(flow.shape.parent(self.place)), self.data.part(room - rest, rest));
                let receive =
                    *flow.receive.get_or_insert_with(|| tagged.post_receive(port.pattern(parent), into));
                let Some(outcome) = tagged.take(receive) else { return false };
                flow.receive = None;
                let (bytes, next) =
                    outcome.map(|status| (status.length, port.heed(status))).unwrap_or_else(|error| {
                        port.note(Err(error));
                        (0, 0)
                    });
                if bytes > rest || next == 0 && bytes < rest {
                    port.note(Err(wrong_size(parent, flow.offset + bytes, room)));
                }
                (bytes, Shape::ALL[next])
            };
            let data = if port.has_failed() {
                Source::EMPTY
            } else {
                self.data.part(flow.offset, bytes).to_source()
            };
            flow.shape.children(self.place, size, |child| {
                if child < size {
                    port.send(tagged, self.peer(child), &data, next as usize);
                }
            });
            if next == Shape::Wide {
                *flow = Flow::default();
                return true;
            }
            (flow.shape, flow.offset) = (next, flow.offset + bytes);
        }
    }

    /// How much of the `rest` the root sends along `shape`, and the next message's shape, or `Wide` for none.
    fn cut(&self, shape: Shape, rest: usize) -> (usize, Shape) {
        match shape {
            Shape::Wide => match cost::broadcast_shape(self.group.size(), rest) {
                Shape::Wide => (rest, Shape::Wide),
                better => (0, better),
            },
            Shape::Binary | Shape::Chain if rest > Shape::SEGMENT_BYTES => (Shape::SEGMENT_BYTES, shape),
            _ => (rest, Shape::Wide),
        }
    }

    fn peer(&self, place: u32) -> Peer {
        self.group.get((place + self.root) % self.group.size()).expect("it is below the size")
    }
}
