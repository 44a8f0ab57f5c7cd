//! The shared-memory rings under loom, which tries their interleavings and weak-memory outcomes.
//!
//! The real source is compiled here with loom's cells and with rings so small that they wrap at once.
#![allow(unsafe_code)]

mod cell;
#[path = "../../src/link/shm/ring.rs"]
#[allow(dead_code, reason = "the link uses more of it than these tests do")]
mod ring;

use std::sync::Arc;

use cell::{AtomicU64, Bytes};
use loom::thread;
use ring::{Apart, Cursor, Frame, Order, Queue, Ring, SignedSlot, Slot};
use tagrail::link::{Head, Payload};

const RING_SLOTS: usize = 2;
const QUEUE_SLOTS: usize = 2;
const AREA_BYTES: usize = 128;
const CHUNK_BYTES: usize = 64;

fn slot() -> Slot {
    Slot { word: AtomicU64::new(0), body: Bytes::new() }
}

fn counter() -> Apart<AtomicU64> {
    Apart(AtomicU64::new(0))
}

fn ring() -> Ring {
    Ring { freed: counter(), slots: [slot(), slot()], area: Apart(Bytes::new()) }
}

fn queue() -> Queue {
    let slots = [(); 2].map(|()| SignedSlot { slot: slot(), sender: AtomicU64::new(0) });
    Queue { reserved: counter(), freed: counter(), slots, area: Apart(Bytes::new()) }
}

fn explore(scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(scenario);
}

fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

/// Frame `number`: short and long payloads take turns in a pattern that does not follow the slots.
fn frame(number: u8) -> (Head, Vec<u8>) {
    let bytes = if number % 3 == 1 { 8 } else { 24 };
    (Head { label: number.into(), tag: !u64::from(number) }, vec![number + 1; bytes])
}

fn copy(frame: Frame<'_>) -> (Head, Vec<u8>) {
    (frame.head, frame.payload.to_vec())
}

/// Two ranks' shared memory: what each sends through, and the second one's queue.
struct Memory {
    rings: [Ring; 2],
    mail: [Slot; 2],
    queue: Queue,
}

struct Rank {
    me: usize,
    memory: Arc<Memory>,
    order: Order,
    out: Cursor,
    into: Cursor,
}

fn ranks() -> [Rank; 2] {
    let memory = Arc::new(Memory { rings: [ring(), ring()], mail: [slot(), slot()], queue: queue() });
    let cursor = Cursor::default();
    [0, 1].map(|me| Rank {
        me,
        memory: Arc::clone(&memory),
        order: Order::default(),
        out: cursor,
        into: cursor,
    })
}

impl Rank {
    fn send(&mut self, number: u8) {
        let (Memory { rings, mail, .. }, (head, payload)) = (&*self.memory, frame(number));
        retry(|| {
            // SAFETY: only this rank sends through its ring and slot.
            unsafe { self.order.send(&rings[self.me], &mut self.out, &mail[self.me], head, &payload[..]) }
                .then_some(())
        });
    }

    fn try_receive(&mut self) -> Option<(Head, Vec<u8>)> {
        let (Memory { rings, mail, .. }, peer) = (&*self.memory, 1 - self.me);
        let found = self.order.find(&rings[peer], &self.into, &mail[peer])?;
        // SAFETY: only this rank receives from the other's ring and slot.
        let frame = copy(unsafe { found.open(&rings[peer], &self.into) });
        self.order.pass(&mut self.into, found);
        self.into.free_in_batches(&rings[peer].freed, RING_SLOTS);
        Some(frame)
    }

    fn expect(&mut self, number: u8) {
        assert_eq!(retry(|| self.try_receive()), frame(number));
    }
}

fn send_queued(order: &mut Order, queue: &Queue, me: u32, number: u8) {
    let (head, payload) = frame(number);
    retry(|| order.send_queued(queue, me, head, &payload[..]).then_some(()));
}

#[test]
fn a_stream_that_laps_the_ring_arrives_whole_and_in_order() {
    explore(|| {
        let [mut sender, mut receiver] = ranks();
        let sending = thread::spawn(move || (0..5).for_each(|number| sender.send(number)));
        (0..5).for_each(|number| receiver.expect(number));
        sending.join().unwrap();
    });
}

#[test]
fn a_mailbox_slot_is_written_again_only_after_it_was_read() {
    explore(|| {
        let [mut asker, mut replier] = ranks();
        let replying = thread::spawn(move || {
            // It starts unasked, so that frames also cross.
            replier.send(0);
            for number in 0..2 {
                replier.expect(number);
                replier.send(number + 1);
            }
        });
        for number in 0..2 {
            asker.send(number);
            asker.expect(number);
        }
        asker.expect(2);
        replying.join().unwrap();
    });
}

#[test]
fn two_senders_share_a_queue_that_wraps() {
    explore(|| {
        let queue = Arc::new(queue());
        let senders = [0..1, 1..3].into_iter().zip(0..).map(|(numbers, me)| {
            let (queue, mut order) = (Arc::clone(&queue), Order::default());
            thread::spawn(move || numbers.for_each(|number| send_queued(&mut order, &queue, me, number)))
        });
        let senders: Vec<_> = senders.collect();
        let (mut cursor, mut orders, mut got) =
            (Cursor::default(), [(); 2].map(|()| Order::default()), [vec![], vec![]]);
        for _ in 0..3 {
            let sender = retry(|| queue.first_sender(&cursor)) as usize;
            // SAFETY: this is the only receiver, and the order is the first sender's.
            got[sender].push(unsafe { orders[sender].receive_queued(&queue, &mut cursor, copy) }.unwrap());
        }
        assert_eq!(got, [vec![frame(0)], vec![frame(1), frame(2)]]);
        senders.into_iter().for_each(|sender| sender.join().unwrap());
    });
}

#[test]
fn order_holds_from_the_queue_to_a_ring_and_back() {
    explore(|| {
        let [mut sender, mut receiver] = ranks();
        let memory = Arc::clone(&receiver.memory);
        let sending = thread::spawn(move || {
            send_queued(&mut sender.order, &sender.memory.queue, 0, 0);
            sender.send(1);
            sender.send(2);
            send_queued(&mut sender.order, &sender.memory.queue, 0, 3);
        });
        let mut cursor = Cursor::default();
        for number in 0..4 {
            let next = retry(|| match memory.queue.first_sender(&cursor) {
                // SAFETY: this is the only receiver, and there is one sender.
                Some(_) => unsafe { receiver.order.receive_queued(&memory.queue, &mut cursor, copy) }
                    .or_else(|| Some(receiver.try_receive().expect("the earlier frame is visible"))),
                None => receiver.try_receive(),
            });
            assert_eq!(next, frame(number));
        }
        sending.join().unwrap();
    });
}
