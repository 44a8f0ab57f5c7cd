//! A job of two processes that have exchanged their cards without a launcher.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{Ends, Engine};
use crate::base::{Error, ErrorKind, LaneId, Peer, Result};
use crate::boot::Boot;
use crate::link::Card;
use crate::link::shm::Door;

impl Engine {
    /// Joins the process that has published `theirs`, without waiting for it.
    pub fn pair(mut ends: Ends, theirs: Card) -> Result<Self> {
        let (me, cards) = match ends.card.key.0.cmp(&theirs.key.0) {
            Ordering::Less => (Peer(0), [&ends.card, &theirs]),
            Ordering::Greater => (Peer(1), [&theirs, &ends.card]),
            Ordering::Equal => {
                return Err(Error::new(
                    ErrorKind::Argument,
                    "that is the invitation's own address; give the peer's",
                ));
            }
        };
        let boot = Boot::pair(me, cards.map(Card::encode));
        ends.set_rank(me);
        Self::assemble(Arc::new(boot), ends)
    }

    fn partner(&self) -> Peer {
        Peer(1 - self.me().0)
    }

    /// Whether the other process was on this node and has ended. If so, all that it sent has been taken in.
    /// On another node it is sounded, and the lane fails in time if it stays silent.
    pub fn has_lost_partner(&self) -> bool {
        let is_gone = |card: Card| {
            card.node == self.core.journal.card.node && card.door != 0 && Door::is_gone(card.door)
        };
        let is_lost = self.core.card(self.partner()).is_ok_and(is_gone);
        let _ = self.with_lane(LaneId::FIRST, |lane| {
            while is_lost && lane.progress(&self.core.started).unwrap_or(false) {}
            lane.tagged.rails().sound(self.partner());
        });
        is_lost
    }

    /// Tells the other process, behind all messages so far, that this one is leaving.
    pub fn bid_farewell(&self) -> Result<()> {
        self.core.journal.close();
        self.with_lane(LaneId::FIRST, |lane| lane.tagged.rails().bid_farewell(self.partner()))
    }

    /// Leaves at once. Every unfinished or later operation fails with `cause`.
    pub fn sever(&self, cause: Error) {
        self.stop_service();
        self.core.close(cause);
    }
}
