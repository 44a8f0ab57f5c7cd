//! The shared-memory link alone: its own cost in one thread, and a round trip between two.

use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput};
use tagrail::base::{LaneId, Peer};
use tagrail::link::shm::{Door, Shm};
use tagrail::link::{Card, Head, Key, Sink};
use tagrail::memory::Heap;

const DATA: Head = Head { label: 0, tag: 0 };
const LAST: Head = Head { label: 1, tag: 0 };

struct End {
    link: Shm,
    peer: Peer,
    inbox: Inbox,
}

struct Inbox {
    buffer: Vec<u8>,
    heads: Vec<Head>,
}

impl Sink for Inbox {
    fn frame(&mut self, _: Peer, head: Head, payload: &[u8]) -> bool {
        self.buffer[..payload.len()].copy_from_slice(payload);
        self.heads.push(head);
        true
    }

    fn read_ended(&mut self, _: u64, _: bool) {}
}

impl End {
    fn send(&mut self, head: Head, bytes: usize) {
        while !self.link.pair(self.peer).expect("it is connected").send(head, &self.inbox.buffer[..bytes]) {}
    }

    fn receive(&mut self, frames: usize) -> Head {
        self.inbox.heads.clear();
        while self.inbox.heads.len() < frames {
            self.link.poll(&mut self.inbox).expect("the peer keeps to the protocol");
        }
        self.inbox.heads[0]
    }
}

fn connect() -> tagrail::base::Result<[End; 2]> {
    let cards = [0, 1].map(|_| Card { key: Key::default(), door: fastrand::u64(1..), ..Card::default() });
    let open =
        |me: usize| Door::open(Peer(me as u32), 2, cards[me].key, cards[me].door, Arc::new(Heap::new()?));
    let doors = [open(0)?, open(1)?];
    let mut ends = [0, 1].map(|me| End {
        link: Shm::new(Arc::clone(&doors[me]), LaneId::FIRST),
        peer: Peer(1 - me as u32),
        inbox: Inbox { buffer: vec![1; 32 << 10], heads: Vec::new() },
    });
    ends[0].link.add_peer(Peer(1), cards[1].clone());
    ends[0].link.connect(Peer(1))?;
    doors[1].answer()?;
    ends[0].link.connect(Peer(1))?;
    Ok(ends)
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("rings");
    for bytes in [8, 256, 4096] {
        let [mut near, mut far] = connect().expect("shared memory works");
        group.throughput(Throughput::Elements(32));
        group.bench_function(BenchmarkId::new("send and poll in one thread", bytes), |bencher| {
            bencher.iter(|| {
                (0..32).for_each(|_| near.send(DATA, bytes));
                far.receive(32);
                far.send(DATA, 0);
                near.receive(1);
            });
        });
        group.throughput(Throughput::Elements(1));
        group.bench_function(BenchmarkId::new("round trip between threads", bytes), |bencher| {
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while far.receive(1) != LAST {
                        far.send(DATA, bytes);
                    }
                });
                bencher.iter(|| {
                    near.send(DATA, bytes);
                    near.receive(1)
                });
                near.send(LAST, 0);
            });
        });
    }
    group.finish();
    criterion.final_summary();
}
