//! The three ways for a frame to cross shared memory, and the order that holds across them.
//!
//! - A [`Queue`] takes frames from any peer, at the price of a compare-and-swap.
//! - A [`Ring`] takes one peer's, with plain loads and stores.
//! - A [`Mailbox`] is one cache line with a slot for each direction. A reply that is written into the
//!   line that brought the request saves a transfer between the cores. It borrows the ring's data area.
//!
//! Each frame has a slot: a word that publishes it, the tag, and a payload of up to 16 bytes. A longer one
//! goes in a data area, at a place that both ends work out alike. Nothing is ever cleared: the word's turn
//! bit flips with each use of the slot, and its sequence number says which way has the next frame.
//! All of these start as zeros.

use std::hint::cold_path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::cell::{AtomicU64, Bytes};
use super::{AREA_BYTES, CHUNK_BYTES, Head, Payload, QUEUE_SLOTS, RING_SLOTS};

pub const INLINE_BYTES: usize = 16;
const LINE_BYTES: usize = 64;
/// How far ahead of a stream its sender takes the slots' lines from the receiver's cache.
const SLOTS_AHEAD: usize = 16;

// The slot's word, from the bottom.
const TURN: u64 = 1;
/// The turn of the last frame that the sender took from the mailbox, whose slot is thus free again.
const MAIL_TAKEN: u64 = 2;
/// The low bits of how many frames the sender has received, which tell a reply from a frame that crossed.
const HEARD: u64 = 0xc;
const SEQUENCE_STEP: u64 = 16;
const SEQUENCE: u64 = 0xfff0;
const LENGTH_SHIFT: u32 = 16;
const LABEL_SHIFT: u32 = 32;

const _: () = {
    assert!(RING_SLOTS.is_power_of_two() && QUEUE_SLOTS.is_power_of_two() && AREA_BYTES.is_power_of_two());
    assert!(
        ((RING_SLOTS + QUEUE_SLOTS + 1) as u64) < SEQUENCE / SEQUENCE_STEP,
        "frames in flight need distinct numbers"
    );
    assert!(CHUNK_BYTES <= u16::MAX as usize && CHUNK_BYTES <= AREA_BYTES / 2);
};

/// Apart from its neighbours even for a prefetcher that fetches lines in pairs.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

/// The place of one frame.
#[repr(C, align(32))]
pub struct Slot {
    pub word: AtomicU64,
    /// The tag, then a short payload.
    pub body: Bytes<{ 8 + INLINE_BYTES }>,
}

/// A slot for each of two ranks, the lower one's first.
pub type Mailbox = Apart<[Slot; 2]>;

/// Payloads too long for their slots. One that starts near the end runs on into the spare room.
pub type Area = Apart<Bytes<{ AREA_BYTES + CHUNK_BYTES }>>;

/// One sender's frames for one receiver.
#[repr(C)]
pub struct Ring {
    /// The [`Position`] up to which the receiver is done.
    pub freed: Apart<AtomicU64>,
    pub slots: [Slot; RING_SLOTS],
    pub area: Area,
}

/// Any sender's frames for one receiver.
#[repr(C)]
pub struct Queue {
    /// The [`Position`] up to which senders have taken room.
    pub reserved: Apart<AtomicU64>,
    pub freed: Apart<AtomicU64>,
    pub slots: [SignedSlot; QUEUE_SLOTS],
    pub area: Area,
}

/// A slot that names its sender.
#[repr(C, align(64))]
pub struct SignedSlot {
    pub slot: Slot,
    pub sender: AtomicU64,
}

/// A frame that is still in shared memory.
pub struct Frame<'a> {
    pub head: Head,
    pub payload: &'a [u8],
}

/// How many slots and bytes have been used, each modulo 2^32.
#[derive(Clone, Copy, Default)]
struct Position {
    slots: u32,
    bytes: u32,
}

impl Position {
    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        Self { slots: bits as u32, bytes: (bits >> 32) as u32 }
    }

    #[inline(always)]
    fn bits(self) -> u64 {
        u64::from(self.slots) | u64::from(self.bytes) << 32
    }

    #[inline(always)]
    fn after(self, slots: u32, payload_bytes: usize) -> Self {
        let bytes =
            if payload_bytes <= INLINE_BYTES { 0 } else { payload_bytes.next_multiple_of(LINE_BYTES) };
        Self { slots: self.slots.wrapping_add(slots), bytes: self.bytes.wrapping_add(bytes as u32) }
    }

    #[inline(always)]
    fn is_within(self, slots: usize, bytes: usize, base: Self) -> bool {
        self.slots.wrapping_sub(base.slots) as usize <= slots
            && self.bytes.wrapping_sub(base.bytes) as usize <= bytes
    }

    /// The turn bit of a slot that is filled at this position: 1 on the first lap.
    #[inline(always)]
    fn turn(self, slots: usize) -> u64 {
        !(self.slots as usize / slots) as u64 & TURN
    }

    #[inline(always)]
    fn offset(self) -> usize {
        self.bytes as usize % AREA_BYTES
    }
}

#[inline(always)]
fn length(word: u64) -> usize {
    usize::from((word >> LENGTH_SHIFT) as u16)
}

impl Slot {
    /// # Safety
    /// The caller has the use of the slot, and of the payload's room in `area` from `at`.
    #[inline(always)]
    unsafe fn publish(&self, stamp: u64, head: Head, payload: impl Payload, area: &Area, at: Position) {
        let bytes = payload.bytes();
        // SAFETY: the caller's promise, and the lengths are checked against what each part has room for.
        unsafe {
            if bytes <= INLINE_BYTES {
                payload.write(self.body.write(8, bytes));
            } else {
                assert!(bytes <= CHUNK_BYTES);
                payload.write(area.0.write(at.offset(), bytes));
            }
            self.body.write(0, 8).write_copy_of_slice(&head.tag.to_ne_bytes());
        }
        // Releases the tag and the payload, and the mailbox slot that `MAIL_TAKEN` gives back.
        self.word
            .store(stamp | (bytes as u64) << LENGTH_SHIFT | u64::from(head.label) << LABEL_SHIFT, Release);
    }

    /// # Safety
    /// `word` was acquired from this slot, and the frame's room is not freed while the result lives.
    #[inline(always)]
    unsafe fn open<'a>(&'a self, word: u64, area: &'a Area, at: Position) -> Frame<'a> {
        let bytes = length(word);
        // SAFETY: the caller's promise, and the length is cut to what each part has room for.
        unsafe {
            let tag = u64::from_ne_bytes(self.body.read(0, 8).try_into().expect("8 bytes"));
            let payload = match bytes {
                ..=INLINE_BYTES => self.body.read(8, bytes),
                _ => area.0.read(at.offset(), bytes.min(CHUNK_BYTES)),
            };
            Frame { head: Head { label: (word >> LABEL_SHIFT) as u32, tag }, payload }
        }
    }
}

/// One end's place in a ring or a queue.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    next: Position,
    /// The last value of `freed` that this end read or wrote.
    freed: Position,
}

impl Cursor {
    /// Either end's place in a ring that nobody is using.
    pub fn at_rest(ring: &Ring) -> Self {
        let freed = Position::from_bits(ring.freed.0.load(Acquire));
        Self { next: freed, freed }
    }

    /// Has a payload of one line come together with its slot, rather than after it. With a longer one, that would
    /// only get in its writer's way.
    #[inline(always)]
    pub fn prefetch_payload(&self, ring: &Ring, bytes: usize) {
        if (INLINE_BYTES + 1..=LINE_BYTES).contains(&bytes) {
            ring.area.0.prefetch::<false>(self.next.offset());
        }
    }

    /// Frees all that the receiver has read.
    #[inline]
    pub fn free(&mut self, freed: &Apart<AtomicU64>) {
        self.freed = self.next;
        // Releases the room, once every read of it is over.
        freed.0.store(self.next.bits(), Release);
    }

    /// Frees room in batches, so that the line seldom moves. Says whether it did.
    #[inline(always)]
    pub fn free_in_batches(&mut self, freed: &Apart<AtomicU64>, slots: usize) -> bool {
        let is_due = !self.next.is_within(slots / 4, AREA_BYTES / 8, self.freed);
        if is_due {
            cold_path();
            self.free(freed);
        }
        is_due
    }
}

/// One rank's count of the frames to and from one peer.
#[derive(Clone, Default)]
pub struct Order {
    /// Frames so far, times `SEQUENCE_STEP`.
    sent: u64,
    received: u64,
    /// The turn of the last frame in our slot of the mailbox, and of the last that we took from the peer's.
    mail_sent: u64,
    mail_taken: u64,
    /// The word of the last frame that arrived.
    last_word: u64,
}

/// A frame that is next in order.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    slot: &'a Slot,
    word: u64,
    is_in_ring: bool,
}

impl<'a> Found<'a> {
    /// # Safety
    /// It was found with `ring` and `cursor`, nobody else receives from those or from the mailbox slot, and the
    /// result is not used once the frame is [passed](Order::pass).
    #[inline(always)]
    pub unsafe fn open(self, ring: &'a Ring, cursor: &Cursor) -> Frame<'a> {
        // SAFETY: the caller's promise.
        unsafe { self.slot.open(self.word, &ring.area, cursor.next) }
    }
}

/// What a frame says of all that its sender has taken: `frames` times `SEQUENCE_STEP`, and the mailbox's `turn`.
#[inline(always)]
fn acknowledgement(frames: u64, turn: u64) -> u64 {
    (frames / 4) & HEARD | (turn * MAIL_TAKEN)
}

impl Order {
    /// How many frames have arrived.
    pub fn received(&self) -> u64 {
        self.received / SEQUENCE_STEP
    }

    #[inline(always)]
    fn stamp(&mut self, turn: u64) -> u64 {
        let stamp = self.sent & SEQUENCE | acknowledgement(self.received, self.mail_taken) | turn;
        self.sent += SEQUENCE_STEP;
        stamp
    }

    #[inline(always)]
    fn is_next(&self, word: u64, turn: u64) -> bool {
        word & (SEQUENCE | TURN) == self.received & SEQUENCE | turn
    }

    #[inline(always)]
    fn count(&mut self, word: u64) {
        self.received += SEQUENCE_STEP;
        self.last_word = word;
    }

    /// Sends through our slot of the mailbox if that is free and the peer has had all our frames, else through
    /// the ring: frames that cross would fight for the one line. `false`: no room.
    ///
    /// # Safety
    /// Nobody else sends through `ring` or `mail`, and `cursor` is the sender's place in this ring.
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        ring: &Ring,
        cursor: &mut Cursor,
        mail: &Slot,
        head: Head,
        payload: impl Payload,
    ) -> bool {
        let by_mail = self.last_word & (HEARD | MAIL_TAKEN) == acknowledgement(self.sent, self.mail_sent);
        let at = cursor.next;
        let next = at.after(u32::from(!by_mail), payload.bytes());
        if !next.is_within(RING_SLOTS, AREA_BYTES, cursor.freed) {
            cold_path();
            cursor.freed = Position::from_bits(ring.freed.0.load(Acquire));
            if !next.is_within(RING_SLOTS, AREA_BYTES, cursor.freed) {
                return false;
            }
        }
        cursor.next = next;
        let (slot, turn) = if by_mail {
            self.mail_sent ^= TURN;
            (mail, self.mail_sent)
        } else {
            ring.slots[(at.slots as usize + SLOTS_AHEAD) % RING_SLOTS].body.prefetch::<true>(0);
            (&ring.slots[at.slots as usize % RING_SLOTS], at.turn(RING_SLOTS))
        };
        // SAFETY: the receiver has freed the slot and the room, and there is no other sender.
        unsafe { slot.publish(self.stamp(turn), head, payload, &ring.area, at) };
        true
    }

    /// The peer's next frame, if it is in its slot of the mailbox or in the ring.
    #[inline(always)]
    pub fn find<'a>(&self, ring: &'a Ring, cursor: &Cursor, mail: &'a Slot) -> Option<Found<'a>> {
        let word = mail.word.load(Acquire);
        if self.is_next(word, self.mail_taken ^ TURN) {
            return Some(Found { slot: mail, word, is_in_ring: false });
        }
        self.find_in_ring(ring, cursor)
    }

    #[inline(always)]
    fn find_in_ring<'a>(&self, ring: &'a Ring, cursor: &Cursor) -> Option<Found<'a>> {
        let slot = &ring.slots[cursor.next.slots as usize % RING_SLOTS];
        let word = slot.word.load(Acquire);
        self.is_next(word, cursor.next.turn(RING_SLOTS)).then_some(Found { slot, word, is_in_ring: true })
    }

    /// Goes on to the frame after the one that was found. The caller frees the room.
    #[inline(always)]
    pub fn pass(&mut self, cursor: &mut Cursor, Found { word, is_in_ring, .. }: Found<'_>) {
        cursor.next = cursor.next.after(is_in_ring.into(), length(word));
        self.mail_taken ^= u64::from(!is_in_ring);
        self.count(word);
    }

    /// Passes the ring's next frames while `take` takes them, and says how many it did.
    ///
    /// # Safety
    /// Nobody else receives from `ring`, and `cursor` is the receiver's place in it.
    #[inline(always)]
    pub unsafe fn skim(
        &mut self,
        ring: &Ring,
        cursor: &mut Cursor,
        at_most: usize,
        mut take: impl FnMut(Frame<'_>) -> bool,
    ) -> usize {
        // Copies stay in registers.
        let (mut order, mut at, mut taken) = (self.clone(), *cursor, 0);
        while taken < at_most
            && let Some(found) = order.find_in_ring(ring, &at)
            // SAFETY: the caller's promise, and `take` cannot keep the frame.
            && take(unsafe { found.open(ring, &at) })
        {
            order.pass(&mut at, found);
            taken += 1;
        }
        (*self, *cursor) = (order, at);
        taken
    }

    /// Sends through the peer's queue, signed as `me`. `false`: no room.
    #[inline]
    pub fn send_queued(&mut self, queue: &Queue, me: u32, head: Head, payload: impl Payload) -> bool {
        // Read in this order, `freed` is never ahead of a reservation that succeeds.
        let freed = Position::from_bits(queue.freed.0.load(Acquire));
        let reservation = queue.reserved.0.try_update(Relaxed, Relaxed, |bits| {
            let next = Position::from_bits(bits).after(1, payload.bytes());
            next.is_within(QUEUE_SLOTS, AREA_BYTES, freed).then_some(next.bits())
        });
        let Ok(at) = reservation.map(Position::from_bits) else { return false };
        let signed = &queue.slots[at.slots as usize % QUEUE_SLOTS];
        signed.sender.store(me.into(), Relaxed);
        // SAFETY: the receiver has freed the slot and the room, and the reservation makes them ours.
        unsafe { signed.slot.publish(self.stamp(at.turn(QUEUE_SLOTS)), head, payload, &queue.area, at) };
        true
    }

    /// Handles the first frame of `queue`, unless its sender put an earlier one in the ring or mailbox.
    ///
    /// # Safety
    /// Nobody else receives from `queue`, `cursor` is the receiver's place in it, and this is the order
    /// of its [`Queue::first_sender`].
    #[inline(always)]
    pub unsafe fn receive_queued<T>(
        &mut self,
        queue: &Queue,
        cursor: &mut Cursor,
        handle: impl FnOnce(Frame<'_>) -> T,
    ) -> Option<T> {
        let at = cursor.next;
        let slot = &queue.slots[at.slots as usize % QUEUE_SLOTS].slot;
        let word = slot.word.load(Acquire);
        if !self.is_next(word, at.turn(QUEUE_SLOTS)) {
            return None;
        }
        // SAFETY: the word is this slot's, and the room is freed only after `handle`.
        let frame = unsafe { slot.open(word, &queue.area, at) };
        cursor.next = at.after(1, frame.payload.len());
        self.count(word);
        let outcome = handle(frame);
        cursor.free_in_batches(&queue.freed, QUEUE_SLOTS);
        Some(outcome)
    }
}

impl Queue {
    /// Who sent the frame at `cursor`, if there is one.
    #[inline(always)]
    pub fn first_sender(&self, cursor: &Cursor) -> Option<u32> {
        let signed = &self.slots[cursor.next.slots as usize % QUEUE_SLOTS];
        let is_there = signed.slot.word.load(Acquire) & TURN == cursor.next.turn(QUEUE_SLOTS);
        is_there.then(|| signed.sender.load(Relaxed) as u32)
    }
}
