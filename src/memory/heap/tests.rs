use std::os::unix::fs::{FileExt, MetadataExt};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

fn reserve(heap: &Heap, bytes: usize, align: usize) -> Region {
    let start = heap.reserve(Layout::from_size_align(bytes, align).unwrap()).unwrap();
    // SAFETY: the block is this test's until it frees it.
    unsafe { Region::new(start.as_ptr(), bytes) }
}

fn free(heap: &Heap, start: *mut u8) -> Result<()> {
    // SAFETY: no test uses a block after this.
    unsafe { heap.free(start) }
}

fn file(heap: &Heap) -> std::fs::File {
    heap.file().try_clone_to_owned().unwrap().into()
}

fn resident_bytes(heap: &Heap) -> usize {
    file(heap).metadata().unwrap().blocks() as usize * 512
}

/// The block's bytes as a peer sees them.
fn through_the_file(heap: &Heap, block: Region) -> Vec<u8> {
    let chunk = heap.find(block).expect("a live block has a chunk");
    let offset = chunk.file_offset() + (block.start().addr() - chunk.region().start().addr()) as u64;
    let mut bytes = vec![0; block.bytes()];
    file(heap).read_exact_at(&mut bytes, offset).unwrap();
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn blocks_are_aligned_keep_their_bytes_and_show_in_the_file(
        steps in vec((0..22usize, any::<usize>(), 0..21usize, any::<Option<Index>>()), 1..120)
    ) {
        let heap = Heap::new().unwrap();
        let mut live = Vec::new();
        let end = |(block, mark): (Region, u8)| {
            assert!(through_the_file(&heap, block) == vec![mark; block.bytes()]);
            free(&heap, block.start()).unwrap();
        };
        for (mark, (size_bits, size, align_bits, victim)) in (1..).zip(steps) {
            let block = reserve(&heap, size % (1 << size_bits), 1 << align_bits);
            prop_assert!(block.start().addr().is_multiple_of(1 << align_bits));
            block.write(0, &vec![mark; block.bytes()]);
            live.push((block, mark));
            if let Some(victim) = victim {
                end(live.swap_remove(victim.index(live.len())));
            }
        }
        live.into_iter().for_each(end);
        let state = heap.state();
        prop_assert!(state.chunks.is_empty() && state.blocks.is_empty());
        prop_assert!(resident_bytes(&heap) <= SPARE_BYTES);
    }
}

#[test]
fn small_blocks_share_a_chunk_and_large_ones_do_not() {
    let heap = Heap::new().unwrap();
    let chunk = |bytes| heap.find(reserve(&heap, bytes, 8)).unwrap();
    assert!(Arc::ptr_eq(&chunk(100), &chunk(5000)));
    assert!(!Arc::ptr_eq(&chunk(SMALL_BYTES + 1), &chunk(SMALL_BYTES + 1)));
}

#[test]
fn only_memory_wholly_inside_a_chunk_is_found() {
    let heap = Heap::new().unwrap();
    let mut elsewhere = [0u8; 8];
    // SAFETY: `find` reads no byte.
    let region = |start, bytes| unsafe { Region::new(start, bytes) };
    assert!(heap.find(region(elsewhere.as_mut_ptr(), 8)).is_none());
    let block = reserve(&heap, 1 << 20, 8);
    assert!(heap.find(block.part(77, 1000)).is_some());
    assert!(heap.find(region(block.start(), block.bytes() + 1)).is_none());
    assert!(heap.find(region(elsewhere.as_mut_ptr(), 8)).is_none());
    free(&heap, block.start()).unwrap();
    assert!(heap.find(block).is_none());
}

#[test]
fn a_freed_chunk_serves_again_with_the_same_pages() {
    let heap = Heap::new().unwrap();
    let block = reserve(&heap, 4 << 20, 8);
    block.write(0, b"kept");
    let registered = Arc::downgrade(&heap.find(block).unwrap());
    free(&heap, block.start()).unwrap();
    let again = reserve(&heap, 4 << 20, 8);
    assert!(Arc::ptr_eq(&registered.upgrade().unwrap(), &heap.find(again).unwrap()));
    assert_eq!(through_the_file(&heap, again.part(0, 4)), b"kept");
}

#[test]
fn pages_go_back_only_with_their_chunk_and_the_file_stays_short() {
    let heap = Heap::new().unwrap();
    let bytes = SPARE_BYTES + (1 << 20);
    for _ in 0..4 {
        let block = reserve(&heap, bytes, 8);
        assert!(resident_bytes(&heap) < bytes / 8, "it costs only what is used");
        block.write(0, &vec![1; bytes]);
        let in_use = heap.find(block).unwrap();
        let registered = Arc::downgrade(&in_use);
        free(&heap, block.start()).unwrap();
        assert!(resident_bytes(&heap) >= bytes);
        drop(in_use);
        assert!(registered.upgrade().is_none());
        assert_eq!(resident_bytes(&heap), 0);
    }
    assert_eq!(file(&heap).metadata().unwrap().len(), bytes as u64);
}

#[test]
fn a_foreign_inner_or_freed_pointer_is_refused() {
    let heap = Heap::new().unwrap();
    let start = reserve(&heap, 1000, 8).start();
    let refused = |start| free(&heap, start).is_err_and(|error| error.kind() == ErrorKind::Buffer);
    assert!(refused(std::ptr::null_mut()) && refused(&mut 0) && refused(start.wrapping_add(GRAIN)));
    free(&heap, start).unwrap();
    assert!(refused(start));
}

#[test]
fn absurd_sizes_are_refused_and_take_nothing() {
    let heap = Heap::new().unwrap();
    for (bytes, align) in [(1 << 50, 8), (isize::MAX as usize, 1), (1, 1 << 62), (0, 1 << 63)] {
        let error = heap.reserve(Layout::from_size_align(bytes, align).unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoMemory, "{error}");
    }
    assert_eq!(file(&heap).metadata().unwrap().len(), 0);
}

#[test]
fn a_vector_grows_in_the_heap_and_keeps_it_alive() {
    let heap = Arc::new(Heap::new().unwrap());
    let mut numbers = Vec::new_in(SharedMemory::new(Arc::clone(&heap)));
    (0..100_000u64).for_each(|number| numbers.push(number));
    assert_eq!(heap.state().blocks.keys().collect::<Vec<_>>(), [&numbers.as_ptr().addr()]);
    drop(heap);
    assert!(numbers.into_iter().eq(0..100_000));
}
