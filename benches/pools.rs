//! The two pools: the shared heap, and the registered buffers of the verbs link.

#[path = "../tests/verbs/double/mod.rs"]
#[allow(dead_code, unsafe_code, unused_imports, reason = "the pool needs a device only in order to register")]
mod double;

use std::hint::black_box;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput};
use double::{Fabric, Model};
use tagrail::memory::pool::Pool;
use tagrail::memory::{Heap, Region, SharedMemory};
use tagrail_sys::verbs::Driver;

fn heap(criterion: &mut Criterion) {
    let heap = Arc::new(Heap::new().expect("a heap"));
    let block = |bytes| Vec::<u8, _>::with_capacity_in(bytes, SharedMemory::new(Arc::clone(&heap)));
    let mut group = criterion.benchmark_group("heap");
    group.bench_function("find while empty", |bencher| bencher.iter(|| heap.find(black_box(Region::EMPTY))));

    // Every other block is freed, which leaves many gaps to choose from.
    let mut others: Vec<_> = (0..20_000).map(|index| block(1 + index % 997)).collect();
    others.retain(|other| other.capacity().is_multiple_of(2));
    for bytes in [64, 16 << 10, 4 << 20, 64 << 20] {
        group.bench_function(BenchmarkId::new("allocate and free", bytes), |bencher| {
            bencher.iter(|| block(bytes))
        });
    }
    #[allow(unsafe_code)]
    // SAFETY: `find` reads no byte.
    let inside = unsafe { Region::new(others[0].as_mut_ptr(), 1) };
    group.bench_function("find a block", |bencher| bencher.iter(|| heap.find(inside).expect("its chunk")));
    group.bench_function("find other memory", |bencher| bencher.iter(|| heap.find(black_box(Region::EMPTY))));
    group.finish();
}

fn registered(criterion: &mut Criterion) {
    const BUFFERS: u32 = 256;
    const BUFFER_BYTES: usize = 8 << 10;
    let node = Fabric::new(0).add_node(vec![Model::infiniband(1)], None);
    let device = node.open(&node.names().expect("a list")[0]).expect("a device");
    let mut pool = Pool::new(&device, BUFFERS as usize, BUFFER_BYTES).expect("a pool");
    let mut group = criterion.benchmark_group("registered pool");
    for bytes in [8, 512, BUFFER_BYTES] {
        let (data, mut buffer) = (vec![1; bytes], 0);
        group.throughput(Throughput::Bytes(bytes as u64));
        group.bench_function(BenchmarkId::new("fill the next buffer", bytes), |bencher| {
            bencher.iter(|| {
                buffer = (buffer + 1) % BUFFERS;
                pool.fill(buffer, black_box(&data))
            });
        });
    }
    group.finish();
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    heap(&mut criterion);
    registered(&mut criterion);
    criterion.final_summary();
}
