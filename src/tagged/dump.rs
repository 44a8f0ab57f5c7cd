//! Lists what a lane holds, for a person who looks into a job.

use super::{Envelope, Pattern, Tagged};
use crate::link::Link;

/// What kind of thing is unfinished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unfinished {
    /// A receive that no message has matched.
    Posted,
    /// A receive whose message is on its way.
    Receiving,
    /// A blocking probe that has found nothing.
    Probe,
    /// A send that has not ended.
    Send,
    /// A message that no receive has matched.
    Unexpected,
    /// A message that a matched probe has set aside.
    Claimed,
}

/// An unfinished thing, the other end and the tags that it concerns, and its length or room in bytes.
pub type Item = (Unfinished, Pattern, usize);

impl<L: Link> Tagged<L> {
    /// Receives and unexpected messages come in the order in which they would match.
    pub fn unfinished(&self) -> Vec<Item> {
        let state = &self.state;
        let item = |kind| move |(address, bytes): (Envelope, usize)| (kind, address.into(), bytes);
        let room = |id| state.requests.target(id).bytes();
        let posted = state.matcher.receives().map(|&(pattern, id)| (Unfinished::Posted, pattern, room(id)));
        let receiving = state.transfers.iter().filter_map(|(_, transfer)| transfer.matched());
        let unexpected = state.matcher.messages().map(|(from, message)| (*from, message.length));
        let claimed = state.claimed.iter().map(|(_, (from, message))| (*from, message.length));
        posted
            .chain(receiving.map(item(Unfinished::Receiving)))
            .chain(state.requests.sends().map(|(_, send)| send.message()).map(item(Unfinished::Send)))
            .chain(unexpected.map(item(Unfinished::Unexpected)))
            .chain(claimed.map(item(Unfinished::Claimed)))
            .collect()
    }
}
