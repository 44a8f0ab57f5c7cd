//! The time of one match, by the depth of the queue and the order of arrival.

use criterion::{BenchmarkId, Criterion, Throughput};
use tagrail::base::{ContextId, Peer};
use tagrail::tagged::{Envelope, Matcher, Pattern};

fn envelope(tag: u64) -> Envelope {
    Envelope { peer: Peer(1), context: ContextId::WORLD, tag }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("matcher");
    for depth in [1, 64, 4096, 262_144] {
        group.throughput(Throughput::Elements(depth));
        let in_order: Vec<u64> = (0..depth).collect();
        let mut shuffled = in_order.clone();
        fastrand::Rng::with_seed(depth).shuffle(&mut shuffled);
        let cases = [
            ("in order", &in_order, Some(Peer(1))),
            ("shuffled", &shuffled, Some(Peer(1))),
            ("any source", &shuffled, None),
        ];
        for (name, tags, source) in cases {
            let pattern = |tag| Pattern { source, ..envelope(tag).into() };
            let mut matcher = Matcher::<u64, u64>::default();
            group.bench_function(BenchmarkId::new(format!("posted, {name}"), depth), |bencher| {
                bencher.iter(|| {
                    (0..depth).for_each(|tag| _ = matcher.post(pattern(tag), tag));
                    tags.iter().for_each(|&tag| assert_eq!(matcher.take_receive(&envelope(tag)), Some(tag)));
                });
            });
            group.bench_function(BenchmarkId::new(format!("unexpected, {name}"), depth), |bencher| {
                bencher.iter(|| {
                    (0..depth).for_each(|tag| matcher.keep(envelope(tag), tag));
                    for &tag in tags {
                        let place = matcher.find_message(&pattern(tag)).expect("it was kept");
                        assert_eq!(matcher.take_message(place).1, tag);
                    }
                });
            });
        }
    }
    group.finish();
    criterion.final_summary();
}
