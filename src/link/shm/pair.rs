//! One lane's view of one neighbour: the ways to and from it, and the rings that each has lent the other.

use std::sync::Arc;

use super::contact::Contact;
use super::door::Door;
use super::ring::{Cursor, Frame, Order, Queue, Ring, Slot};
use super::segment::{Header, Shared};
use crate::base::{LaneId, Peer};
use crate::link::{Head, Payload};

/// One end of a ring.
struct End {
    ring: Shared<Ring>,
    cursor: Cursor,
}

impl End {
    fn new(ring: Shared<Ring>) -> Self {
        Self { cursor: Cursor::at_rest(&ring), ring }
    }
}

/// The way to a neighbour.
pub struct Pair {
    order: Order,
    borrowed: Option<End>,
    lent: Option<End>,
    mail_out: Shared<Slot>,
    mail_in: Shared<Slot>,
    header: Shared<Header>,
    queue: Shared<Queue>,
    me: Peer,
    pub(super) contact: Arc<Contact>,
    /// The lender's period in which the neighbour was last heard, and its frames before that period.
    pub(super) heard: (u64, u64),
}

impl Pair {
    pub(super) fn new(door: &Door, lane: LaneId, peer: Peer, contact: Arc<Contact>) -> Self {
        let (lower, higher) =
            if door.me < peer { (&door.segment, peer) } else { (&contact.segment, door.me) };
        Self {
            order: Order::default(),
            borrowed: None,
            lent: None,
            mail_out: lower.mail(lane, higher, door.me),
            mail_in: lower.mail(lane, higher, peer),
            header: contact.segment.header(),
            queue: contact.segment.queue(lane),
            me: door.me,
            contact,
            heard: (0, 0),
        }
    }

    /// Sends a frame of at most [`CHUNK_BYTES`](super::CHUNK_BYTES), or says that there is no room now.
    #[inline(always)]
    pub fn send(&mut self, head: Head, payload: impl Payload) -> bool {
        let is_sent = match &mut self.borrowed {
            // SAFETY: the neighbour lent the ring to this lane alone, and the mailbox slot is this pair's.
            Some(end) => unsafe {
                self.order.send(&end.ring, &mut end.cursor, &self.mail_out, head, payload)
            },
            None => self.send_queued(head, payload),
        };
        self.header.bell.0.ring();
        is_sent
    }

    #[inline(never)]
    fn send_queued(&mut self, head: Head, payload: impl Payload) -> bool {
        self.order.send_queued(&self.queue, self.me.0, head, payload)
    }

    /// Handles the neighbour's next frame, if it came by the lent ring or the mailbox.
    #[inline(always)]
    pub(super) fn receive<T>(&mut self, handle: impl FnOnce(Frame<'_>) -> T) -> Option<T> {
        let end = self.lent.as_mut()?;
        // SAFETY: the ring is in this lane's inbox and lent to one pair, and the mailbox slot is this pair's.
        let taken = unsafe { self.order.receive(&end.ring, &mut end.cursor, &self.mail_in, handle) }?;
        if taken.made_room {
            self.header.bell.0.ring();
        }
        Some(taken.outcome)
    }

    /// Handles the neighbour's next frame, whose place is at or before the first of `queue`.
    ///
    /// # Safety
    /// As for [`Order::receive_queued`].
    #[inline(always)]
    pub(super) unsafe fn receive_queued<T>(
        &mut self,
        queue: &Queue,
        cursor: &mut Cursor,
        mut handle: impl FnMut(Frame<'_>) -> T,
    ) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe { self.order.receive_queued(queue, cursor, &mut handle) }.or_else(|| self.receive(handle))
    }

    pub(super) fn received(&self) -> u64 {
        self.order.received()
    }

    pub(super) fn has_loan(&self) -> bool {
        self.lent.is_some()
    }

    /// Starts or ends the use of a ring of the neighbour's.
    pub(super) fn borrow(&mut self, ring: Option<Shared<Ring>>) {
        self.borrowed = ring.map(End::new);
    }

    /// Starts or ends the neighbour's use of a ring of ours.
    pub(super) fn lend(&mut self, ring: Option<Shared<Ring>>) {
        if let Some(End { ring, mut cursor }) = std::mem::replace(&mut self.lent, ring.map(End::new)) {
            cursor.free(&ring.freed);
        }
    }

    /// Wakes the neighbour's service thread. `false`: try again later.
    pub fn nudge(&self) -> bool {
        Door::nudge(&self.contact)
    }
}
