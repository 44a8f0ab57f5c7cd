//! Sketches against the datatypes that they came from, and the server against orders that are made up.

use std::sync::Arc;

use super::order::{Order, Verb};
use super::*;
use crate::base::{ErrorKind, Peer};
use crate::datatype::{Datatype, Element, Footprint, Target};
use crate::link::Networks;
use crate::memory::{Block, Heap};
use crate::rails::Rails;
use crate::tagged::{Budget, Envelope};

fn any_datatype(random: &mut fastrand::Rng, depth: u32) -> Datatype {
    let Some(depth) = depth.checked_sub(1) else {
        return random.choice([Element::Byte, Element::Int, Element::ShortInt]).unwrap().into();
    };
    let count = random.usize(1..12);
    let offsets = (0..count).map(|_| random.isize(-90..90)).collect();
    match random.u8(..3) {
        0 => {
            Datatype::hvector(count, random.usize(1..3), random.isize(-40..40), &any_datatype(random, depth))
        }
        1 => Datatype::hindexed_block(random.usize(1..3), offsets, &any_datatype(random, depth)),
        _ => Datatype::structure(
            vec![1; count],
            offsets,
            (0..count).map(|_| any_datatype(random, depth / 2)).collect(),
        ),
    }
    .unwrap()
}

#[test]
fn a_sketch_covers_the_same_bytes_in_the_same_order() {
    const HALF: isize = 1 << 20;
    let mut bytes = vec![0; 2 * HALF as usize];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let memory = Target::holding(&bytes).unwrap();
    let packed = |count, items: &Datatype| {
        room_at(memory.region().unwrap(), HALF, count, items).unwrap().to_source().to_vec()
    };
    for seed in 0..1000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (items, count) = (any_datatype(random, seed as u32 % 4), random.usize(1..4));
        let (footprint, walked) =
            (Footprint::new(count, &items).unwrap(), std::cell::RefCell::new(Vec::new()));
        footprint.all_blocks(&|at, length| {
            walked.borrow_mut().extend_from_slice(&bytes[(HALF + at) as usize..][..length]);
            footprint.reach.start <= at && at + length as isize <= footprint.reach.end
        });
        let sketched = Datatype::from_sketch(&footprint.sketch()).unwrap();
        assert!(
            packed(count, &items) == packed(1, &sketched) && packed(count, &items) == walked.take(),
            "seed {seed}"
        );
    }
}

#[test]
fn the_deepest_datatype_has_a_sketch() {
    let nest = |inner: &Datatype| {
        let parts = [vec![inner.clone()], vec![Element::Byte.into(); 9]].concat();
        let places = [0].into_iter().chain((1..10).map(|at| inner.extent() + at * at)).collect();
        Datatype::structure(vec![1; 10], places, parts).ok()
    };
    let deepest = std::iter::successors(Some(Element::Int.into()), nest).last().unwrap();
    let sketched = Datatype::from_sketch(&Footprint::new(3, &deepest).unwrap().sketch()).unwrap();
    assert_eq!(sketched.size(), 3 * deepest.size());
}

#[test]
fn no_order_touches_a_byte_outside_the_window() {
    const WINDOW: std::ops::Range<usize> = 1024..1536;
    let (heap, context) = (Arc::new(Heap::new().unwrap()), ContextId::windows(LaneId::FIRST));
    let (mut refused, mut changed) = (0, 0);
    for seed in 0..std::env::var("FUZZ_SEEDS").map_or(10_000, |seeds| seeds.parse().unwrap()) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let memory = Target::holding(&[0_u8; 2560]).unwrap();
        let window = memory.region().unwrap().part(WINDOW.start, WINDOW.len());
        let words = Block::new(&heap, Control::bytes(1), Control::ALIGNMENT).unwrap().zeroed();
        let (home, base) = match random.bool() {
            true => (Home::new(words, Some(window), None), 0),
            false => (Home::new(words, None, None), window.start().addr() as i64),
        };
        home.attach(window).unwrap();
        let mut tagged =
            Tagged::<Networks>::new(Rails::new(Peer(0), 0, None, None), Arc::new(Budget::new(8 << 20, 1)));
        let mut runner = Runner::new(LaneId::FIRST);
        runner.add(ContextId::WORLD, Arc::new(home));

        let footprint = Footprint::new(1, &any_datatype(random, seed as u32 % 2)).unwrap();
        let (verb, sketch) =
            (random.choice([Verb::Put, Verb::Get, Verb::Update, Verb::Fetch]).unwrap(), footprint.sketch());
        let mut order =
            Order::new(verb, 0, 1).with_update(&Update::new(Change::Replace, Element::Byte).unwrap());
        (order.offset, order.bytes) = (base + random.i64(-100..600), footprint.bytes() as u64);
        order.sketch_words = sketch.len() as u64;
        let mut words: Vec<isize> = [bytemuck::cast_slice(bytemuck::bytes_of(&order)), &sketch].concat();
        for _ in 0..random.u8(..3) {
            let at = random.usize(..words.len());
            let near = words[at].wrapping_add(random.isize(-12..12));
            words[at] = random.choice([near, near, near, 0, -1, isize::MAX, isize::MIN, 1 << 20]).unwrap();
        }
        let message = [bytemuck::cast_slice(&words), &vec![7_u8; footprint.bytes()][..]].concat();
        let to = Envelope { peer: Peer(0), context, tag: ContextId::WORLD.0 };
        tagged.send_and_forget(to, Target::holding(&message).unwrap().to_source()).unwrap();
        let outcome = (0..4)
            .try_for_each(|_| tagged.progress().map(|_| _ = runner.progress(&mut tagged, Default::default)));
        refused +=
            u32::from(outcome.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Protocol)).is_err());
        let bytes = memory.to_source().to_vec();
        assert!(
            bytes[..WINDOW.start].iter().chain(&bytes[WINDOW.end..]).all(|&byte| byte == 0),
            "seed {seed}"
        );
        changed += u32::from(bytes.contains(&7));
    }
    assert!(refused > 500 && changed > 500, "{refused} refused, {changed} changed");
}
