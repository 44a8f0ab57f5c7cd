//! The speed of packing and unpacking typical layouts in a link's pieces, and of reducing.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use criterion::{BenchmarkId, Criterion, Throughput};
use tagrail::base::Result;
use tagrail::datatype::{Datatype, Element, Operator, Order, Reduction, Target};

const PIECE_BYTES: usize = 8 << 10;

/// Memory for `count` items that stays for the rest of the run.
fn items(count: usize, datatype: &Datatype) -> Result<Target> {
    let memory = vec![1.0_f64; (count * datatype.extent().unsigned_abs()).div_ceil(8)].leak();
    // SAFETY: each layout here begins at 0 and lies within its extent.
    unsafe { Target::new(memory.as_mut_ptr().cast(), count, datatype) }
}

fn main() -> Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    let [char, int, double] = [Element::Char, Element::Int, Element::Double].map(Datatype::from);
    let places = (0..2000).map(|index| 14 * index + index * index % 11).collect();
    let fields = vec![int, double.clone(), char];
    let layouts = [
        ("short column", 1, Datatype::vector(100, 1, 4, &double)?),
        ("long column", 1, Datatype::vector(20_000, 1, 4, &double)?),
        ("column of ints", 1, Datatype::vector(2000, 1, 3, &Element::Int.into())?),
        ("face", 1, Datatype::subarray(vec![70; 3], vec![70, 70, 2], vec![0; 3], Order::C, &double)?),
        ("particles", 1, Datatype::indexed_block(3, places, &double)?),
        ("structs", 2000, Datatype::structure(vec![1, 3, 5], vec![0, 8, 40], fields)?),
    ];
    let mut group = criterion.benchmark_group("layouts");
    for (name, count, datatype) in layouts {
        let target = items(count, &datatype)?;
        let (source, bytes) = (target.to_source(), target.bytes());
        let pieces =
            || (0..bytes).step_by(PIECE_BYTES).map(|offset| (offset, PIECE_BYTES.min(bytes - offset)));
        let (mut room, packed) = ([MaybeUninit::uninit(); PIECE_BYTES], [0; PIECE_BYTES]);
        group.throughput(Throughput::Bytes(bytes as u64));
        group.bench_function(BenchmarkId::new("pack", name), |bencher| {
            bencher.iter(|| pieces().for_each(|(offset, bytes)| source.pack(offset, &mut room[..bytes])));
        });
        group.bench_function(BenchmarkId::new("unpack", name), |bencher| {
            bencher.iter(|| pieces().for_each(|(offset, bytes)| target.unpack(offset, &packed[..bytes])));
        });
    }
    group.finish();

    let mut group = criterion.benchmark_group("reductions");
    for (operator, element) in
        [(Operator::Sum, Element::Double), (Operator::Max, Element::Float), (Operator::Min, Element::Uint8)]
    {
        let (datatype, count) = (element.into(), PIECE_BYTES / element.size());
        let (left, right) = (items(count, &datatype)?.to_source(), items(count, &datatype)?);
        let reduction = Reduction::new(operator, &datatype)?;
        group.throughput(Throughput::Bytes(PIECE_BYTES as u64));
        group.bench_function(format!("{operator:?} of {element:?}"), |bencher| {
            bencher.iter(|| reduction.reduce_local(&left, &right));
        });
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}
