//! One lane's view of one neighbour: the ways to and from it, and the rings that each has lent the other.

use std::sync::Arc;

use super::blocks::{self, Hand, Side, Ticket};
use super::contact::Contact;
use super::door::Door;
use super::ring::{Cursor, Frame, INLINE_BYTES, Order, Queue, Slot};
use super::segment::{Header, Lendable, Shared};
use super::{CHUNK_BYTES, IN_BLOCK, OWN, RING_SLOTS};
use crate::base::{LaneId, Peer};
use crate::link::{Head, Payload};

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

/// The way to a neighbour.
pub struct Pair {
    order: Order,
    borrowed: Option<End>,
    lent: Option<End>,
    /// Whether the lent ring has been asked back, so that its blocks must rest.
    is_recalled: bool,
    hand: Hand,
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
            mail_out: lower.mail(lane, higher, door.me),
            mail_in: lower.mail(lane, higher, peer),
            header: contact.segment.header(),
            queue: contact.segment.queue(lane),
            me: door.me,
            contact,
            heard: (0, 0),
        }
    }

    /// Sends a frame of at most [`CHUNK_BYTES`], or says that there is no room now.
    #[inline(always)]
    pub fn send(&mut self, head: Head, payload: impl Payload) -> bool {
        // The first arm is the second, compiled for payloads that fit a slot.
        let is_sent = match payload.bytes() {
            ..=INLINE_BYTES if self.borrowed.is_some() => self.send_by_ring(head, payload),
            ..blocks::LEAST_BYTES if self.borrowed.is_some() => self.send_by_ring(head, payload),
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
        let Some(borrowed) = &self.borrowed else {
            return self.order.send_queued(&self.queue, self.me.0, head, payload);
        };
        let Some(block) = self.hand.pop() else { return self.send_by_ring(head, payload) };
        let end = if block.side() == Side::Borrowed { Some(borrowed) } else { self.lent.as_ref() };
        let shelf = &end.expect("blocks go with their ring").loan.shelf;
        assert!(payload.bytes() <= CHUNK_BYTES);
        // SAFETY: the length was just checked, and only the end that holds a block touches it.
        payload.write(unsafe { block.on(shelf).write(0, payload.bytes()) });
        let ticket =
            Ticket { label: head.label, bytes: payload.bytes() as u16, block: block.mirrored(), unused: 0 };
        let is_sent = self.send_by_ring(Head { label: IN_BLOCK, ..head }, bytemuck::bytes_of(&ticket));
        if !is_sent {
            self.hand.push(block);
        }
        is_sent
    }

    /// Whether the neighbour's next frame has come by the lent ring or the mailbox.
    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.lent
            .as_ref()
            .is_some_and(|end| self.order.find(&end.loan.ring, &end.cursor, &self.mail_in).is_some())
    }

    /// Offers that frame to `handle`. It stays for a poll if `handle` gives `None`, or if it is the link's own.
    #[inline(always)]
    pub fn receive_if<T>(&mut self, handle: impl FnOnce(Head, &[u8]) -> Option<T>) -> Option<T> {
        self.receive(
            #[inline(always)]
            |frame| if frame.head.label & OWN == 0 { handle(frame.head, frame.payload) } else { None },
        )
    }

    #[inline(always)]
    pub(super) fn receive<T>(&mut self, handle: impl FnOnce(Frame<'_>) -> Option<T>) -> Option<T> {
        let End { loan, cursor } = self.lent.as_mut()?;
        let mut block = None;
        // SAFETY: the ring is in this lane's inbox and lent to one pair, and the mailbox slot is this pair's.
        // A ticket hands over its block, and the length is cut to the block's.
        let outcome = unsafe {
            self.order.receive(
                &loan.ring,
                cursor,
                &self.mail_in,
                #[inline(always)]
                |frame| {
                    let mut frame: Frame<'_> = frame;
                    if frame.head.label == IN_BLOCK
                        && let Ok(ticket) = bytemuck::try_pod_read_unaligned::<Ticket>(frame.payload)
                        && let Some(loan) = match ticket.block.side() {
                            Side::Lent => Some(&*loan),
                            Side::Borrowed => self.borrowed.as_ref().map(|end| &end.loan),
                        }
                    {
                        frame.head.label = ticket.label;
                        frame.payload =
                            ticket.block.on(&loan.shelf).read(0, CHUNK_BYTES.min(ticket.bytes.into()));
                        block = Some(ticket.block);
                    }
                    handle(frame)
                },
            )
        }?;
        if let Some(block) = block.filter(|block| !self.is_recalled || block.side() == Side::Borrowed) {
            self.hand.push(block);
        }
        if cursor.free_in_batches(&loan.ring.freed, RING_SLOTS) {
            self.header.bell.0.ring();
        }
        Some(outcome)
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

    /// Whether the neighbour has a ring of ours.
    #[inline(always)]
    pub fn has_loan(&self) -> bool {
        self.lent.is_some()
    }

    /// Starts or ends the use of a ring of the neighbour's.
    pub(super) fn borrow(&mut self, loan: Option<Shared<Lendable>>) {
        self.hand.discard(Side::Borrowed);
        self.borrowed = loan.map(End::new).inspect(|_| self.hand.fill());
    }

    /// Starts or ends the neighbour's use of a ring of ours.
    pub(super) fn lend(&mut self, loan: Option<Shared<Lendable>>) {
        self.hand.discard(Side::Lent);
        self.is_recalled = false;
        if let Some(End { loan, mut cursor }) = std::mem::replace(&mut self.lent, loan.map(End::new)) {
            cursor.free(&loan.ring.freed);
        }
    }

    /// Stops writing the lent ring's blocks, and says whether that is news. The neighbour will have read them
    /// all when it hears of the recall.
    pub(super) fn recall(&mut self) -> bool {
        self.hand.discard(Side::Lent);
        !std::mem::replace(&mut self.is_recalled, true)
    }

    /// Wakes the neighbour's service thread. `false`: try again later.
    pub fn nudge(&self) -> bool {
        Door::nudge(&self.contact)
    }
}
