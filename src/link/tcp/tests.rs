//! The link on loopback, with both ends in one thread, and the choice of rails.

use std::io::{ErrorKind as IoKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;

use super::addresses::{Address, Listing};
use super::stream::{Ask, Exposures, Fault, SCRATCH_BYTES, Stream};
use super::{FIRST_RAIL, Reach, Switchboard, Tcp};
use crate::base::{ErrorKind, LaneId, Peer, Result};
use crate::datatype::Target;
use crate::link::{Card, Events, Key, Link, Rail, Tier};

#[derive(Default)]
struct Heard {
    packets: Vec<Vec<u8>>,
    downs: Vec<String>,
    reads: Vec<bool>,
}

impl Events for Heard {
    fn packet(&mut self, _: Peer, _: Rail, bytes: &[u8]) -> Result<()> {
        self.packets.push(bytes.to_vec());
        Ok(())
    }

    fn broken(&mut self, _: Peer, _: Rail) {}

    fn down(&mut self, _: Peer, _: Rail, cause: &str) {
        self.downs.push(cause.into());
    }

    fn read_ended(&mut self, _: u64, whole: bool) {
        self.reads.push(whole);
    }
}

struct End {
    link: Tcp,
    card: Card,
    heard: Heard,
}

impl End {
    fn new(me: u32) -> Self {
        let key = Key::random().unwrap();
        let switchboard = Switchboard::open(Peer(me), 2, key, 1, Reach::Machine).unwrap();
        let card = Card { key, tcp: switchboard.address(), ..Card::default() };
        Self { link: Tcp::new(Arc::clone(&switchboard), LaneId::FIRST), card, heard: Heard::default() }
    }

    fn step(&mut self) {
        self.link.switchboard.service().unwrap();
        self.link.poll(&mut self.heard).unwrap();
    }

    fn call(&self) -> TcpStream {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.link.switchboard.listing.port)).unwrap();
        socket.set_nonblocking(true).unwrap();
        socket
    }
}

/// Steps both ends until `is_done`.
fn run(ends: &mut [End; 2], mut is_done: impl FnMut(&mut [End; 2]) -> bool) {
    let start = Instant::now();
    while !is_done(ends) {
        assert!(start.elapsed() < Duration::from_secs(100), "it hangs");
        ends.iter_mut().for_each(End::step);
    }
}

fn send(caller: &mut End) -> bool {
    caller.link.send(Peer(1), FIRST_RAIL, b"packet").unwrap()
}

/// Copies what has come, and says whether `from` is still open.
fn relay(mut from: &TcpStream, to: &mut impl Write, record: &mut Vec<u8>) -> bool {
    let mut bytes = Vec::new();
    let is_open = from.read_to_end(&mut bytes).is_err_and(|error| error.kind() == IoKind::WouldBlock);
    to.write_all(&bytes).unwrap();
    record.extend(bytes);
    is_open
}

/// Has rank 0 call a port of the test's own in place of rank 1's.
fn intercept(ends: &mut [End; 2]) -> TcpStream {
    let tap = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let listing =
        Listing { port: tap.local_addr().unwrap().port(), ..ends[1].link.switchboard.listing.clone() };
    ends[0].link.add_peer(Peer(1), &Card { tcp: listing.encode(), ..ends[1].card.clone() }).unwrap();
    assert!(!send(&mut ends[0]));
    let (socket, _) = tap.accept().unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

#[test]
fn a_recorded_call_holds_no_key_and_admits_nobody_whether_changed_or_not() {
    let ends = &mut [End::new(0), End::new(1)];
    let (near, far, mut said, mut answered) = (intercept(ends), ends[1].call(), Vec::new(), Vec::new());
    let mut is_sent = false;
    run(ends, |[caller, callee]| {
        is_sent = is_sent || send(caller);
        assert!(relay(&near, &mut &far, &mut said) && relay(&far, &mut &near, &mut answered));
        !callee.heard.packets.is_empty()
    });
    let wire = [&said[..], &answered].concat();
    assert!(ends.iter().all(|end| !wire.windows(16).any(|window| window == end.card.key.0)));
    for changed in 0..=said.len() {
        let (mut replay, stranger) = (said.clone(), ends[1].call());
        replay.get_mut(changed).into_iter().for_each(|byte| *byte ^= 1);
        (&stranger).write_all(&replay).unwrap();
        run(ends, |_| !relay(&stranger, &mut Vec::new(), &mut Vec::new()));
    }
    assert_eq!(ends[1].heard.packets, [b"packet"]);
}

#[test]
fn a_caller_with_the_wrong_key_is_turned_away() {
    let ends = &mut [End::new(0), End::new(1)];
    ends[0].link.add_peer(Peer(1), &Card { key: Key::default(), ..ends[1].card.clone() }).unwrap();
    run(ends, |[caller, _]| {
        assert!(!send(caller));
        !caller.heard.downs.is_empty()
    });
    assert!(ends[1].link.connections.is_empty());
}

#[test]
fn a_caller_sends_nothing_to_a_program_that_only_answers() {
    let ends = &mut [End::new(0), End::new(1)];
    let mut impostor = intercept(ends);
    impostor.write_all(&[7; 100]).unwrap();
    run(ends, |[caller, _]| !caller.heard.downs.is_empty() || send(caller));
    assert!(ends[0].heard.downs[0].ends_with("not of this job"));
}

#[test]
fn a_read_that_is_revoked_or_out_of_bounds_fails_and_spares_the_next() {
    const BYTES: usize = 40 << 20;
    let ends = &mut [End::new(0), End::new(1)];
    ends[0].link.add_peer(Peer(1), &ends[1].card.clone()).unwrap();
    let [source, into] = [(); 2].map(|()| Target::scratch(BYTES + 1).unwrap());
    let [source_bytes, room] = [&source, &into].map(|memory| memory.region().unwrap());
    let remotes = [(); 3].map(|()| ends[1].link.expose(Peer(0), 0, source_bytes.part(0, BYTES)).unwrap());
    for (remote, part) in remotes.into_iter().zip([0..BYTES, 1..BYTES + 1, 5..10]) {
        assert!(ends[0].link.read(Peer(1), FIRST_RAIL, remote, room, part, 0).unwrap());
    }
    run(ends, |[_, owner]| owner.link.connections.iter().any(|(_, it)| it.stream.has_output()));
    ends[1].link.conceal(remotes[0], true);
    source.unpack(5, b"later");
    run(ends, |[reader, _]| reader.heard.reads.len() == 3);
    assert_eq!(ends[0].heard.reads, [false, false, true]);
    assert_eq!(into.part(5, 5).to_source().to_vec(), b"later");
}

fn listing(machine: u64, addresses: &[(&str, u16, u32)]) -> Listing {
    let address = |&(text, interface, megabits): &(&str, u16, u32)| {
        let (ip, prefix) = match text.parse().unwrap() {
            IpAddr::V4(four) => (four.to_ipv6_mapped(), 120),
            IpAddr::V6(six) => (six, 64),
        };
        Address { ip: ip.octets(), prefix, interface, megabits }
    };
    Listing { machine, port: 1, addresses: addresses.iter().map(address).collect() }
}

/// Each rail's far address, and whether it is of the first tier.
fn rails(ours: &Listing, theirs: &Listing, is_first: bool) -> Vec<(IpAddr, bool)> {
    let rails = ours.rails(&vec![String::new(); ours.addresses.len()], theirs, is_first);
    rails.into_iter().map(|(rating, address)| (address.ip(), rating.tier == Tier::Tcp)).collect()
}

#[test]
fn rails_pair_ports_by_subnet_and_keep_slow_or_routed_ones_for_last() {
    let bridge = ("172.17.0.1", 9, 10_000);
    let ours = listing(
        0,
        &[
            bridge,
            ("10.0.1.1", 1, 25_000),
            ("10.0.2.1", 2, 25_000),
            ("fd00::1", 2, 25_000),
            ("10.9.0.1", 3, 1000),
        ],
    );
    let theirs = listing(
        1,
        &[
            bridge,
            ("fd00::2", 1, 25_000),
            ("10.0.2.2", 1, 25_000),
            ("10.0.1.2", 2, 25_000),
            ("10.9.0.2", 3, 1000),
            ("10.7.0.2", 4, 25_000),
        ],
    );
    let mut found: Vec<_> =
        rails(&ours, &theirs, true).iter().map(|(ip, tier)| format!("{ip} {tier}")).collect();
    found.sort();
    assert_eq!(found, ["10.0.1.2 true", "10.0.2.2 true", "10.7.0.2 false", "10.9.0.2 false"]);
    assert_eq!(rails(&ours, &Listing { machine: 0, ..theirs }, true), [(Ipv4Addr::LOCALHOST.into(), true)]);
}

fn any_listing(machine: u64) -> impl Strategy<Value = Listing> {
    vec((0..3u8, 0..3u16, prop::sample::select(&[1000, 25_000][..])), 0..6).prop_map(move |ports| {
        let texts: Vec<_> = ports
            .iter()
            .zip(0..)
            .map(|(port, host)| format!("10.0.{}.{}", port.0, host + 4 * machine))
            .collect();
        listing(
            machine,
            &ports.iter().zip(&texts).map(|(port, text)| (&text[..], port.1, port.2)).collect::<Vec<_>>(),
        )
    })
}

proptest! {
    #[test]
    fn both_ends_list_the_same_rails(ours in any_listing(0), theirs in any_listing(1)) {
        let names = |listing: &Listing| listing.addresses.iter().map(|it| std::net::Ipv6Addr::from(it.ip).to_canonical().to_string()).collect::<Vec<_>>();
        let there = ours.rails(&names(&ours), &theirs, true).into_iter().map(|(it, far)| (it.rail, it.tier, it.device, far.ip().to_string()));
        let back = theirs.rails(&names(&theirs), &ours, false).into_iter().map(|(it, far)| (it.rail, it.tier, far.ip().to_string(), it.device));
        prop_assert_eq!(there.collect::<Vec<_>>(), back.collect::<Vec<_>>());
    }

    #[test]
    fn any_listing_is_refused_or_usable(bytes in vec(any::<u8>(), 82), length in prop_oneof![Just(82usize), 0..82usize]) {
        if let Some(theirs) = Listing::decode(&bytes[..length]) {
            prop_assert_eq!(theirs.encode(), &bytes[..length]);
            rails(&listing(0, &[("fd00::1", 0, 1)]), &theirs, true);
        }
    }

    #[test]
    fn records_mean_the_same_however_they_are_cut_and_nonsense_is_an_error(
        records in vec((0..8u32, prop_oneof![3 => Just(0usize), 2 => Just(24), 2 => 0..60usize, 1 => 0..1usize << 24], 0..3u8), 0..12),
        cut in 1..40usize,
    ) {
        let record = |&(kind, bytes, fill): &(u32, usize, u8)| [&(kind << 24 | bytes as u32).to_le_bytes()[..], &vec![fill; bytes.min(60)]].concat();
        let input: Vec<u8> = records.iter().flat_map(record).collect();
        let play = |cut: usize| {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            ours.set_nonblocking(true).unwrap();
            let (mut stream, mut heard, room) = (Stream::new(ours.into(), Peer(1), FIRST_RAIL), Heard::default(), Target::scratch(50).unwrap());
            room.unpack(0, &[9; 50]);
            stream.ask(Ask { key: 0, offset: 0, bytes: 48 }, room.region().unwrap().part(1, 48), 0);
            let (mut scratch, exposures) = (vec![0; SCRATCH_BYTES], Exposures::from([(0, (Peer(1), room.region().unwrap()))]));
            let is_refused = input.chunks(cut).any(|piece| {
                theirs.write_all(piece).unwrap();
                stream.write(&exposures).unwrap();
                stream.read(&mut scratch, &mut heard).inspect_err(|fault| assert!(matches!(fault, Fault::Final(error) if error.kind() == ErrorKind::Protocol))).is_err()
            });
            (is_refused, heard.packets, heard.reads, room.to_source().to_vec())
        };
        let whole = play(usize::MAX);
        prop_assert_eq!((whole.3[0], whole.3[49]), (9, 9));
        prop_assert_eq!(play(cut), whole);
    }
}
