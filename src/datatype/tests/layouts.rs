//! Bounds, element counts, packing and unpacking.

use fastrand::Rng;

use super::type_map::{self, TypeMap};
use super::{items, memory, read};
use crate::base::ErrorKind;
use crate::datatype::plan::Shape;
use crate::datatype::{Datatype, Distribution, Element, Order, Source};

const BYTE: &Datatype = &Datatype::predefined(Element::Byte);
const DOUBLE: &Datatype = &Datatype::predefined(Element::Double);

fn cases(count: u64) -> impl Iterator<Item = (Rng, Datatype, TypeMap)> {
    (0..count).map(|seed| {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (datatype, map) = type_map::random(&mut rng, seed as u32 % 3 + 1);
        (rng, datatype, map)
    })
}

fn noise(rng: &mut Rng, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    rng.fill(&mut noise);
    noise
}

#[test]
fn size_bounds_and_element_counts_follow_the_type_map() {
    for (_, datatype, map) in cases(2000) {
        let (lower, upper) = map.true_bounds();
        assert_eq!((datatype.lower_bound(), datatype.extent()), (map.lower_bound(), map.extent()));
        assert_eq!((datatype.true_lower_bound(), datatype.true_extent()), (lower, upper - lower));
        assert_eq!(datatype.size(), map.entries.iter().map(|entry| entry.1.size()).sum::<usize>());
        let mut bytes = 0;
        for (elements, (_, next)) in map.entries.iter().cycle().take(300).enumerate() {
            assert_eq!(datatype.elements_in(bytes), Some(elements));
            assert_eq!(datatype.count_in(bytes).is_some(), elements % map.entries.len() == 0);
            assert!(next.size() == 1 || datatype.elements_in(bytes + 1).is_none());
            bytes += next.size();
        }
    }
}

/// Packs and unpacks `count` items in pieces of each of `pieces` bytes.
fn check_copies(rng: &mut Rng, (datatype, map): (&Datatype, &TypeMap), count: usize, pieces: &[usize]) {
    let mut row = TypeMap::default();
    row.add_row(0, count, map);
    let (lower, upper) = row.true_bounds();
    let origin = 64 - lower;
    let places =
        row.entries.iter().flat_map(|&(at, element)| ((origin + at) as usize..).take(element.size()));
    let places: Vec<usize> = places.collect();
    let (before, other) = (noise(rng, (origin + upper + 64) as usize), noise(rng, (origin + upper) as usize));
    let packed: Vec<u8> = places.iter().map(|&place| before[place]).collect();
    // Where entries overlap, they receive equal bytes.
    let arriving: Vec<u8> = places.iter().map(|&place| other[place]).collect();
    let mut after = before.clone();
    places.iter().for_each(|&place| after[place] = other[place]);

    for &piece in pieces {
        let (all, second) = (memory(&before), memory(&before));
        let target = items(&all, origin, count, datatype);
        let source = target.to_source();
        assert!(source.to_owned_copy().to_vec() == packed);
        let mut offsets: Vec<usize> = (0..packed.len()).step_by(piece).collect();
        rng.shuffle(&mut offsets);
        let ranges = || offsets.iter().map(|&offset| offset..packed.len().min(offset + piece));
        for range in ranges() {
            let mut out = vec![std::mem::MaybeUninit::new(0); range.len()];
            source.pack(range.start, &mut out);
            // SAFETY: every byte was set from the start.
            assert_eq!(unsafe { out.assume_init_ref() }, &packed[range.clone()]);
            let rest = source.part(range.start / 2, packed.len() - range.start / 2);
            assert_eq!(read(&rest, range.start.div_ceil(2), range.len()), packed[range]);
        }
        ranges().for_each(|range| target.unpack(range.start, &arriving[range]));
        assert!(all.to_source().to_vec() == after, "pieces of {piece} bytes");
        items(&second, origin, count, datatype).copy_from(&source);
        assert!(second.to_source().to_vec() == after);
    }
}

#[test]
fn pieces_of_any_size_in_any_order_copy_the_elements_and_spare_the_gaps() {
    let every_size: Vec<usize> = (1..=67).collect();
    for (number, (mut rng, datatype, map)) in cases(1500).enumerate() {
        let (count, some_sizes) = (rng.usize(1..4), [rng.usize(1..=67), rng.usize(68..2000)]);
        let is_thorough = number % 5 == 0 && datatype.size() < 500;
        check_copies(&mut rng, (&datatype, &map), count, if is_thorough { &every_size } else { &some_sizes });
    }
}

#[test]
fn external32_is_each_number_of_the_type_map_with_its_high_byte_first() {
    for (mut rng, datatype, map) in cases(400) {
        let count = if rng.u8(..40) == 0 { 40_000 / datatype.size().max(8) } else { rng.usize(..4) };
        let mut row = TypeMap::default();
        row.add_row(0, count, &map);
        let (lower, upper) = row.true_bounds();
        let bytes = noise(&mut rng, (upper - lower) as usize);
        let mut expected = Vec::<u8>::new();
        for &(at, element) in &row.entries {
            for number in bytes[(at - lower) as usize..][..element.size()].chunks(element.alignment()) {
                expected.extend(
                    u64::from_ne_bytes(std::array::from_fn(|at| *number.get(at).unwrap_or(&0))).to_be_bytes()
                        [8 - number.len()..]
                        .iter(),
                );
            }
        }
        let (all, external, back) =
            (memory(&bytes), memory(&vec![0; expected.len()]), memory(&vec![0; bytes.len()]));
        let (data, into) =
            (items(&all, -lower, count, &datatype).to_source(), items(&back, -lower, count, &datatype));
        datatype.pack_external(&data, &external).unwrap();
        assert!(
            external.to_source().to_vec() == expected && datatype.external_size() * count == expected.len()
        );
        datatype.unpack_external(&external.to_source(), &into).unwrap();
        assert!(into.to_source().to_vec() == data.to_vec());
    }
}

#[test]
fn blocks_of_every_length_are_copied_exactly() {
    let mut rng = Rng::with_seed(0);
    for length in 1..=140 {
        let mut map = TypeMap::default();
        map.entries.extend((0..19).flat_map(|row| (row * 150..).take(length)).map(|at| (at, Element::Byte)));
        check_copies(&mut rng, (&Datatype::vector(19, length, 150, BYTE).unwrap(), &map), 1, &[500]);
    }
}

#[test]
fn long_arrays_of_small_items_are_copied_exactly() {
    for (mut rng, datatype, map) in cases(300).filter(|(_, datatype, _)| datatype.size() < 100) {
        check_copies(&mut rng, (&datatype, &map), 150, &[5000]);
    }
}

#[test]
fn absolute_addresses_reach_separate_variables() {
    let (first, second) = (Box::new([1_u8, 2, 3]), [4_u8, 5]);
    let addresses = [first.as_ptr(), second.as_ptr()].map(|start| start.expose_provenance().cast_signed());
    let datatype = Datatype::hindexed(vec![3, 2], addresses.into(), BYTE).unwrap();
    // SAFETY: both variables outlive the source.
    let source = unsafe { Source::new(std::ptr::null(), 1, &datatype) }.unwrap();
    drop(datatype);
    assert_eq!(source.to_vec(), [1, 2, 3, 4, 5]);
}

#[test]
fn a_type_costs_what_its_description_does() {
    let mut doubling = Datatype::vector(1 << 20, 1, 2, BYTE).unwrap();
    for _ in 0..40 {
        doubling = Datatype::structure(vec![1, 1], vec![0, 1], vec![doubling.clone(), doubling]).unwrap();
    }
    assert_eq!(doubling.size(), 1 << 60);
    assert_eq!(doubling.elements_in((1 << 60) - 1), Some((1 << 60) - 1));
    let all = memory(&vec![7; doubling.extent() as usize]);
    assert_eq!(read(&items(&all, 0, 1, &doubling).to_source(), 1 << 59, 3), [7; 3]);
}

#[test]
fn regular_types_become_one_loop_or_none() {
    let face = Datatype::subarray(vec![64; 3], vec![64, 64, 2], vec![0, 0, 5], Order::C, DOUBLE).unwrap();
    std::assert_matches!(&face.map().plan.shape, Shape::Repeat { stride: 512, item } if item.size == 16);
    let rows = Datatype::indexed(vec![2, 3], vec![1, 3], DOUBLE).unwrap();
    assert!(items(&memory(&[0; 88]), 0, 2, &rows).region().is_some());
}

#[test]
fn pairs_are_laid_out_as_c_structs() {
    use Element::*;
    let layout = |pair| (Datatype::from(pair).size(), Datatype::from(pair).extent());
    let expected = [(8, 8), (12, 16), (6, 8), (20, 32), (16, 16)];
    assert_eq!([FloatInt, DoubleInt, ShortInt, LongDoubleInt, TwoDoublePrecision].map(layout), expected);
}

#[test]
fn overflow_and_impossible_shapes_are_refused() {
    let wide = Datatype::resized(0, isize::MAX, BYTE).unwrap();
    for outcome in [
        Datatype::contiguous(1 << 60, DOUBLE),
        Datatype::contiguous(2, &wide),
        Datatype::vector(2, 1, isize::MAX, DOUBLE),
        Datatype::hvector(1 << 61, 1, 0, DOUBLE),
        Datatype::hindexed_block(1, vec![isize::MIN, 0], BYTE),
        Datatype::hindexed_block(1 << 62, vec![0; 4], BYTE),
        Datatype::hindexed_block(1, vec![0, isize::MAX - 8], DOUBLE),
        Datatype::resized(1, isize::MAX, BYTE),
        Datatype::subarray(vec![1 << 32; 2], vec![1; 2], vec![0; 2], Order::C, BYTE),
    ] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Count);
    }
    let deal =
        |processes, how| Datatype::darray((0, processes), vec![10], vec![how], vec![3], Order::C, BYTE);
    for outcome in [
        Datatype::indexed(vec![1], vec![], BYTE),
        Datatype::subarray(vec![4], vec![3], vec![2], Order::C, BYTE),
        Datatype::subarray(vec![], vec![], vec![], Order::C, BYTE),
        deal(4, Distribution::Block(None)),
        deal(3, Distribution::Block(Some(3))),
        deal(3, Distribution::Cyclic(Some(0))),
    ] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Argument);
    }
    // SAFETY: the source is refused.
    let too_many = unsafe { Source::new(std::ptr::null(), 1 << 60, DOUBLE) };
    assert_eq!(too_many.unwrap_err().kind(), ErrorKind::Count);
    let endless = (0..100_000).try_fold(BYTE.clone(), |inner, _| inner.dup());
    assert_eq!(endless.unwrap_err().kind(), ErrorKind::Type);
}
