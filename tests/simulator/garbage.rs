//! A peer whose packets and frames make no sense may end the lane with an error, and do nothing worse.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use tagrail::base::{ContextId, ErrorKind, Peer, Result};
use tagrail::link::{Card, Events, Head, Key, Link, Rail, Rating, Remote, Tier, pack_frame};
use tagrail::memory::Region;
use tagrail::rails::{Network, Rails};
use tagrail::tagged::{Budget, Envelope, Mode, Tagged};

use crate::buffer::Buffer;
use crate::host::VirtualHost;

const OTHER: Peer = Peer(1);

/// Delivers what it is given, swallows what is sent, and ends reads when it is told to.
#[derive(Default)]
struct Puppet {
    packets: Vec<Vec<u8>>,
    reads: VecDeque<u64>,
    ending: Option<bool>,
}

impl Link for Puppet {
    fn add_peer(&mut self, _: Peer, _: &Card) -> Result<Vec<Rating>> {
        let (tier, latency) = (Tier::Rdma, Duration::ZERO);
        let rating = |rail| Rating { rail, device: "port".into(), tier, latency, megabits_per_second: 1 };
        Ok(vec![rating(Rail(0)), rating(Rail(1))])
    }

    fn remove_peer(&mut self, _: Peer) {}

    fn send(&mut self, _: Peer, _: Rail, _: &[u8]) -> Result<bool> {
        Ok(true)
    }

    fn is_loaded(&mut self, _: Peer, _: Rail) -> bool {
        false
    }

    fn reset(&mut self, _: Peer, _: Rail) {}

    fn expose(&mut self, _: Peer, rails: u64, _: Region) -> Option<Remote> {
        Some(Remote { rails, ..Remote::default() })
    }

    fn conceal(&mut self, _: Remote, _: bool) {}

    fn read(
        &mut self,
        _: Peer,
        _: Rail,
        _: Remote,
        region: Region,
        part: Range<usize>,
        token: u64,
    ) -> Result<bool> {
        assert!(part.end <= region.bytes());
        self.reads.push_back(token);
        Ok(true)
    }

    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        if let Some(whole) = self.ending.take() {
            self.reads.drain(..).for_each(|token| events.read_ended(token, whole));
        }
        self.packets
            .drain(..)
            .try_fold(false, |_, packet| events.packet(OTHER, Rail(0), &packet).map(|()| true))
    }

    fn tick(&mut self, _: Duration, _: &mut impl Events) -> Result<Option<Duration>> {
        Ok(None)
    }

    fn arm(&mut self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// In a packet that is right in all else.
    Frame(Head, Vec<u8>),
    Packet(Vec<u8>),
    Send(usize, Mode),
    Receive(usize),
    Cancel(usize),
    EndReads(bool),
}

const SIZES: [usize; 5] = [0, 8, 100, 20_000, 100_000];

/// Numbers that mean something far more often than random ones would.
fn word() -> impl Strategy<Value = u64> {
    let edges = prop::sample::select(
        &[u64::MAX, i64::MAX as u64, u32::MAX as u64, 1 << 32, 1 << 32 | 1, 1 << 20][..],
    );
    prop_oneof![8 => 0..4u64, 3 => size().prop_map(|bytes| bytes as u64), 2 => edges, 1 => any::<u64>()]
}

fn size() -> impl Strategy<Value = usize> {
    prop::sample::select(&SIZES[..])
}

fn frame() -> impl Strategy<Value = Step> {
    let lengths = prop::sample::select(&[0, 0, 4, 8, 8, 16, 16, 16, 16 + size_of::<Remote>(), 100][..]);
    (prop_oneof![9 => 0..12u32, 1 => any::<u32>()], word(), vec(word(), 13), lengths).prop_map(
        |(label, tag, words, bytes)| {
            Step::Frame(Head { label, tag }, bytemuck::cast_slice(&words)[..bytes].to_vec())
        },
    )
}

fn packet() -> impl Strategy<Value = Step> {
    let field = || prop_oneof![4 => 0..3u32, 1 => 0..40u32, 1 => any::<u32>()];
    let header = ([field(), field(), field()], [0..4u8, 0..2, 0..4, 0..7]);
    (
        header,
        vec(prop_oneof![Just(0), any::<u8>()], 0..120),
        prop_oneof![9 => Just(usize::MAX), 1 => 0..20usize],
    )
        .prop_map(|((numbers, rest), body, most)| {
            Step::Packet(
                numbers.iter().flat_map(|it| it.to_ne_bytes()).chain(rest).chain(body).take(most).collect(),
            )
        })
}

fn steps(noise: impl Strategy<Value = Step> + 'static) -> impl Strategy<Value = Vec<Step>> {
    let mode = prop::sample::select(&[Mode::Standard, Mode::Synchronous][..]);
    let step = prop_oneof![
        8 => noise,
        2 => (size(), mode).prop_map(|(bytes, mode)| Step::Send(bytes, mode)),
        2 => size().prop_map(Step::Receive),
        1 => (0..4usize).prop_map(Step::Cancel),
        1 => any::<bool>().prop_map(Step::EndReads),
    ];
    vec(step, 1..60)
}

/// Says which step ended the lane, if any did.
fn play(steps: &[Step]) -> Option<usize> {
    let (mut buffers, mut requests, mut number) = (Vec::new(), Vec::new(), 0u32);
    let network = Network::new(Puppet::default(), Arc::new(VirtualHost::new(Card::default())));
    let mut rails = Rails::new(Peer(0), 0, None, Some(network));
    rails.add_peer(OTHER, Card { node: 1, verbs: vec![1], ..Card::default() }).unwrap();
    let mut tagged = Tagged::new(rails, Arc::new(Budget::with_parts(30_000, 200_000)));
    let other = Envelope { peer: OTHER, context: ContextId::WORLD, tag: 0 };
    let failure = steps.iter().position(|step| {
        let puppet = tagged.rails().link().unwrap();
        match *step {
            Step::Frame(head, ref payload) => {
                let mut packet = [number, 0, 0, 0].map(u32::to_ne_bytes).concat();
                pack_frame(&mut packet, head, &payload[..]);
                puppet.packets.push(packet);
                number += 1;
            }
            Step::Packet(ref bytes) => puppet.packets.push(bytes.clone()),
            Step::EndReads(whole) => puppet.ending = Some(whole),
            Step::Send(bytes, mode) => {
                requests.extend(tagged.send(other, buffers.push_mut(Buffer::plain(bytes)).source(), mode))
            }
            Step::Receive(bytes) => requests
                .push(tagged.post_receive(other.into(), buffers.push_mut(Buffer::plain(bytes)).target())),
            Step::Cancel(place) => requests.get(place).into_iter().for_each(|&id| tagged.cancel(id).unwrap()),
        }
        let outcome = tagged.progress().and_then(|_| tagged.tick(Duration::ZERO));
        outcome.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Protocol, "{error}")).is_err()
    });
    drop(tagged);
    // This looks at the bytes behind each buffer.
    buffers.iter().for_each(|buffer| drop(buffer.data()));
    failure
}

/// Leaves out each step that ends the lane, so that the later ones meet a lane with a history.
fn survive(mut steps: Vec<Step>) {
    while let Some(place) = play(&steps) {
        steps.remove(place);
    }
}

#[test]
fn offers_of_any_length_are_counted() {
    let offer = Step::Frame(Head { label: 2, tag: 0 }, [i64::MAX, 0].map(i64::to_ne_bytes).concat());
    assert_eq!(play(&[offer.clone(), offer.clone(), offer]), None);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn any_frames_are_survived(steps in steps(frame())) {
        survive(steps);
    }

    #[test]
    fn any_packets_are_survived(steps in steps(packet())) {
        survive(steps);
    }

    #[test]
    fn a_card_comes_back_whole_and_any_change_to_it_is_survived(
        (host, verbs, tcp, key) in (".{0,60}", vec(any::<u8>(), 0..200), vec(any::<u8>(), 0..200), any::<[u8; 16]>()),
        (place, byte) in (any::<prop::sample::Index>(), any::<u8>()),
    ) {
        let (card, reader) = (Card { key: Key(key), host, verbs, tcp, ..Card::default() }, Key([7; 16]));
        let mut bytes = card.clone().masked(&reader).encode();
        prop_assert!(!bytes.windows(16).any(|window| window == key));
        prop_assert_eq!(Card::decode(&bytes).unwrap().masked(&reader).encode(), card.encode());
        let place = place.index(bytes.len());
        bytes[place] = byte;
        for bytes in [&bytes[..place], &bytes] {
            prop_assert!(Card::decode(bytes).ok().is_none_or(|card| card.encode() == bytes));
        }
    }
}
