//! One lane's view of one neighbour: the ways to and from it, and the rings that each has lent the other.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::contact::Contact;
use super::door::Door;
use super::ring::{Cursor, Frame, INLINE_BYTES, Order, Queue, Slot};
use super::segment::{Header, Lendable, Shared};
use super::shuttle::{self, Hand, Side, Ticket};
use super::{OWN, RING_SLOTS, TICKET};
use crate::base::{LaneId, Peer};
use crate::link::{Head, Payload};
use crate::memory::Region;
use crate::memory::bypass::Stores;

/// One end of a ring.
struct End {
    loan: Shared<Lendable>,
    cursor: Cursor,
}

impl End {
    fn new(loan: Shared<Lendable>) -> Self {
        Self { cursor: Cursor::at_rest(&loan.ring), loan }
    }
}

/// A payload for a ring, whose lines the neighbour has read last.
#[derive(Clone, Copy)]
struct Bulk<'a>(Region, &'a Stores);

impl Payload for Bulk<'_> {
    fn bytes(self) -> usize {
        self.0.bytes()
    }

    fn write(self, out: &mut [MaybeUninit<u8>]) {
        self.1.write(self.0, out);
    }
}

/// The way to a neighbour.
pub struct Pair {
    order: Order,
    borrowed: Option<End>,
    lent: Option<End>,
    /// Whether the lent ring has been asked back, so that its shuttle must rest.
    is_recalled: bool,
    hand: Hand,
    stores: Stores,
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
            is_recalled: false,
            hand: Hand::default(),
            stores: Stores::default(),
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
        // The first arm is the second, compiled for payloads that fit a slot.
        let is_sent = match payload.bytes() {
            ..=INLINE_BYTES if self.borrowed.is_some() => self.send_by_ring(head, payload),
            ..shuttle::LEAST_BYTES if self.borrowed.is_some() => self.send_by_ring(head, payload),
            _ => self.send_otherwise(head, payload),
        };
        self.header.bell.0.ring();
        is_sent
    }

    #[inline(always)]
    fn send_by_ring(&mut self, head: Head, payload: impl Payload) -> bool {
        let Some(End { loan, cursor }) = &mut self.borrowed else { return false };
        // SAFETY: the neighbour lent the ring to this lane alone, and the mailbox slot is this pair's.
        unsafe { self.order.send(&loan.ring, cursor, &self.mail_out, head, payload) }
    }

    #[inline(never)]
    fn send_otherwise(&mut self, head: Head, payload: impl Payload) -> bool {
        if self.borrowed.is_none() {
            return self.order.send_queued(&self.queue, self.me.0, head, payload);
        }
        if self.send_by_shuttle(head, payload) {
            return true;
        }
        match (payload.plain().filter(|data| data.bytes() >= Stores::LEAST_BYTES), &mut self.borrowed) {
            // SAFETY: as in `send_by_ring`.
            (Some(data), Some(End { loan, cursor })) => unsafe {
                self.order.send(&loan.ring, cursor, &self.mail_out, head, Bulk(data, &self.stores))
            },
            _ => self.send_by_ring(head, payload),
        }
    }

    /// Sends a frame of any length, if a shuttle with room for it is here.
    pub fn send_long(&mut self, head: Head, payload: impl Payload) -> bool {
        let is_sent = self.send_by_shuttle(head, payload);
        self.header.bell.0.ring();
        is_sent
    }

    #[inline(always)]
    fn send_by_shuttle(&mut self, head: Head, payload: impl Payload) -> bool {
        let ticket = self.hand.ticket(head.label, payload.bytes(), payload.has_more());
        let (Some(borrowed), Some(ticket)) = (&self.borrowed, ticket) else { return false };
        let end = if ticket.senders_side() == Side::Borrowed { Some(borrowed) } else { self.lent.as_ref() };
        let (end, room) =
            end.zip(ticket.range()).expect("a shuttle goes with its ring, and a ticket names room in it");
        // SAFETY: the range lies inside, and the neighbour touches only what earlier tickets have named.
        payload.write(unsafe { end.loan.shuttle.0.write(room.start, room.len()) });
        let is_sent = self.send_by_ring(Head { label: TICKET, ..head }, bytemuck::bytes_of(&ticket));
        if is_sent {
            self.hand.sent(ticket);
        }
        is_sent
    }

    /// Whether the neighbour's next frame has come by the lent ring or the mailbox.
    #[inline(always)]
    pub(super) fn has_frame(&self) -> bool {
        self.lent
            .as_ref()
            .is_some_and(|end| self.order.find(&end.loan.ring, &end.cursor, &self.mail_in).is_some())
    }

    /// Offers that frame to `handle`. It stays if that gives `None`.
    #[inline(always)]
    pub(super) fn receive<T>(&mut self, handle: impl FnOnce(Frame<'_>) -> Option<T>) -> Option<T> {
        self.receive_within(0, 0, || false, handle)
    }

    /// The same, after a spin of at most `polls` while `may_wait`, for a payload of at most `bytes`.
    #[inline(always)]
    pub(super) fn receive_within<T>(
        &mut self,
        mut polls: u32,
        bytes: usize,
        may_wait: impl Fn() -> bool,
        handle: impl FnOnce(Frame<'_>) -> Option<T>,
    ) -> Option<T> {
        let End { loan, cursor } = self.lent.as_mut()?;
        let found = loop {
            match self.order.find(&loan.ring, cursor, &self.mail_in) {
                Some(found) => break found,
                None if polls > 0 && may_wait() => polls -= 1,
                None => return None,
            }
            std::hint::spin_loop();
            cursor.prefetch_payload(&loan.ring, bytes);
        };
        // SAFETY: the ring is in this lane's inbox and lent to one pair, the mailbox slot is this pair's, and the
        // frame is not used once it is passed.
        let mut frame = unsafe { found.open(&loan.ring, cursor) };
        let outcome = if frame.head.label == TICKET {
            let ticket = bytemuck::try_pod_read_unaligned::<Ticket>(frame.payload).ok();
            let is_lent = ticket.is_some_and(|ticket| ticket.receivers_side() == Side::Lent);
            let loan = if is_lent { Some(&*loan) } else { self.borrowed.as_ref().map(|end| &end.loan) };
            // A ticket that makes no sense goes on as a notice that makes none.
            if let (Some(ticket), Some(loan), Some(room)) = (ticket, loan, ticket.and_then(Ticket::range)) {
                frame.head.label = ticket.label;
                // SAFETY: the range lies inside, and is not written before this end gives the shuttle back.
                frame.payload = unsafe { loan.shuttle.0.read(room.start, room.len()) };
            }
            let outcome = handle(frame)?;
            ticket.filter(|_| !(is_lent && self.is_recalled)).inspect(|&ticket| self.hand.received(ticket));
            outcome
        } else {
            handle(frame)?
        };
        self.order.pass(cursor, found);
        if cursor.free_in_batches(&loan.ring.freed, RING_SLOTS) {
            self.header.bell.0.ring();
        }
        Some(outcome)
    }

    /// Offers the lent ring's next frames to `take` until it leaves one, and says how many it took.
    #[inline(always)]
    pub(super) fn skim(&mut self, at_most: usize, mut take: impl FnMut(Head, &[u8]) -> bool) -> usize {
        let Some(End { loan, cursor }) = &mut self.lent else { return 0 };
        // SAFETY: the ring is in this lane's inbox and lent to one pair.
        let taken = unsafe {
            self.order.skim(
                &loan.ring,
                cursor,
                at_most,
                #[inline(always)]
                |frame| frame.head.label & OWN == 0 && take(frame.head, frame.payload),
            )
        };
        if cursor.free_in_batches(&loan.ring.freed, RING_SLOTS) {
            self.header.bell.0.ring();
        }
        taken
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
        unsafe { self.order.receive_queued(queue, cursor, &mut handle) }
            .or_else(|| self.receive(|frame| Some(handle(frame))))
    }

    pub(super) fn received(&self) -> u64 {
        self.order.received()
    }

    pub(super) fn has_loan(&self) -> bool {
        self.lent.is_some()
    }

    /// Starts or ends the use of a ring of the neighbour's.
    pub(super) fn borrow(&mut self, loan: Option<Shared<Lendable>>) {
        self.hand.discard(Side::Borrowed);
        self.borrowed = loan.map(End::new).inspect(|_| self.hand.take(Side::Borrowed));
    }

    /// Starts or ends the neighbour's use of a ring of ours.
    pub(super) fn lend(&mut self, loan: Option<Shared<Lendable>>) {
        self.hand.discard(Side::Lent);
        self.is_recalled = false;
        if let Some(End { loan, mut cursor }) = std::mem::replace(&mut self.lent, loan.map(End::new)) {
            cursor.free(&loan.ring.freed);
        }
    }

    /// Stops writing the lent ring's shuttle, and says whether that is news. The neighbour will have read all
    /// of it when it hears of the recall.
    pub(super) fn recall(&mut self) -> bool {
        self.hand.discard(Side::Lent);
        !std::mem::replace(&mut self.is_recalled, true)
    }

    /// Wakes the neighbour's service thread. `false`: try again later.
    pub fn nudge(&self) -> bool {
        Door::nudge(&self.contact)
    }
}
