//! A lane at a standstill, for a checkpoint: emptying its channels, and taking out and putting back its messages.

use super::receiving::Message;
use super::sending::Send;
use super::wire::Kind;
use super::{Envelope, RequestId, Status, Tagged};
use crate::datatype::Source;
use crate::link::Link;

impl<L: Link> Tagged<L> {
    /// Gives each channel one more frame. Its request ends once the peer has handled all with lower sequence numbers.
    pub fn drain(&mut self) -> Vec<RequestId> {
        let peers: Vec<_> = self.state.peers.states.iter().map(|(peer, _)| peer).collect();
        let ask = |peer| {
            let id = self.state.requests.open_send(Send::unanswered(peer));
            self.state.peers.signal(peer, Kind::Drain, id.0.into());
            id
        };
        let requests = peers.into_iter().map(ask).collect();
        self.follow_up();
        requests
    }

    /// Whether some message's data has begun to come, and has not ended.
    pub fn is_filling(&self) -> bool {
        self.state.transfers.iter().any(|(_, transfer)| !transfer.is_whole())
    }

    /// The status of a receive or a collective that has ended, but has not been waited for.
    pub fn unclaimed(&self) -> Option<Status> {
        self.state.requests.unclaimed()
    }

    /// The unexpected messages, oldest first: each one's length, and its data or the id of the send that has that.
    pub fn waiting(&self) -> impl Iterator<Item = (Envelope, usize, Result<&[u8], RequestId>)> {
        self.state
            .matcher
            .messages()
            .map(|(from, message)| (*from, message.length, self.state.data_of(message)))
    }

    /// The sends of which the receivers have only the envelopes, with their lengths.
    pub fn withheld(&self) -> impl Iterator<Item = (RequestId, Envelope, usize)> {
        let sends = self.state.requests.sends();
        sends.filter_map(|(id, send)| Some((id, send.message().0, send.withheld()?.bytes())))
    }

    /// The data of one of those, which may be read for as long as the lane is borrowed.
    pub fn withheld_data(&mut self, id: RequestId) -> Option<&Source> {
        self.state.requests.send(id)?.withheld()
    }

    /// Lets `messages` arrive, ahead of those that are waiting.
    pub fn reinstate(&mut self, messages: Vec<(Envelope, Box<[u8]>)>) {
        let matcher = &mut self.state.matcher;
        let take_oldest = || matcher.scan_messages(|_, _| true).map(|place| matcher.take_message(place));
        let newer: Vec<_> = std::iter::from_fn(take_oldest).collect();
        for (from, data) in messages {
            match self.state.matcher.take_receive(&from) {
                Some(receive) => self.state.deliver(from, Message::restored(data), receive),
                None => self.state.matcher.keep(from, Message::restored(data)),
            }
        }
        newer.into_iter().for_each(|(from, message)| self.state.matcher.keep(from, message));
    }
}
