//! The one model by which algorithms are chosen between nodes. Its times are in nanoseconds.
//!
//! A rank is busy for a while with each message and with each byte, and a message then takes a while to
//! arrive. Only the ratios matter, and those are alike for RDMA and for TCP.

use super::relay::Shape;

const LATENCY: f64 = 1500.0;
const PER_MESSAGE: f64 = 500.0;
const PER_BYTE: f64 = 0.1;
/// To copy or to combine a byte.
const PER_LOCAL_BYTE: f64 = 0.05;

/// A round in which each rank sends so many `messages` of `bytes` each.
fn round(messages: f64, bytes: f64) -> f64 {
    LATENCY + messages * (PER_MESSAGE + bytes * PER_BYTE)
}

fn levels(ranks: u32, radix: u32) -> f64 {
    (ranks - 1).checked_ilog(radix).map_or(0.0, |log| (log + 1).into())
}

/// Whether a rank with a small block for each other rank does better to have them passed on.
pub(super) fn prefers_rounds(ranks: u32) -> bool {
    levels(ranks, 2) * round(1.0, 0.0) < round((ranks - 1).into(), 0.0) && ranks > 1
}

/// Whether rounds that each carry a `share` of all the blocks of `bytes` beat sending each block to its rank.
pub(super) fn prefers_relaying(ranks: u32, bytes: usize, share: f64) -> bool {
    let carried = share * f64::from(ranks) * bytes as f64;
    let relayed = levels(ranks, 2) * (round(1.0, carried) + 2.0 * carried * PER_LOCAL_BYTE);
    // Ranks that send straight must first learn that all the others do.
    let straight = levels(ranks, 2) * round(1.0, 0.0) + round((ranks - 1).into(), bytes as f64);
    prefers_rounds(ranks) && relayed < straight
}

/// Whether an allreduce does better to halve its data in each round, and then take as many rounds back.
pub(super) fn prefers_halving(ranks: u32, bytes: usize) -> bool {
    let (rounds, bytes) = (f64::from(ranks.ilog2()), bytes as f64);
    let halves = bytes * (1.0 - (-rounds).exp2());
    let whole = rounds * (round(1.0, bytes) + bytes * PER_LOCAL_BYTE);
    2.0 * rounds * round(1.0, 0.0) + halves * (2.0 * PER_BYTE + PER_LOCAL_BYTE) < whole
}

/// The tree that brings `bytes` to all ranks soonest.
pub(super) fn broadcast_shape(ranks: u32, bytes: usize) -> Shape {
    let tree = |radix: u32, bytes: f64| levels(ranks, radix) * round((radix.min(ranks) - 1).into(), bytes);
    let (segments, segment) =
        (bytes.div_ceil(Shape::SEGMENT_BYTES) as f64, bytes.min(Shape::SEGMENT_BYTES) as f64);
    let pipeline = |depth: f64, children: f64| (depth + segments - 1.0) * round(children, segment);
    let announcement = tree(Shape::RADIX, 0.0);
    let times = [
        (Shape::Wide, tree(Shape::RADIX, bytes as f64)),
        (Shape::Binomial, announcement + tree(2, bytes as f64)),
        (Shape::Binary, announcement + pipeline(ranks.ilog2().into(), 2.0)),
        (Shape::Chain, announcement + pipeline((ranks - 1).into(), 1.0)),
    ];
    let best = times.into_iter().min_by(|(_, one), (_, other)| one.total_cmp(other));
    best.filter(|_| bytes > 0).map_or(Shape::Wide, |(shape, _)| shape)
}
