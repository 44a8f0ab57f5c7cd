//! The predefined kernels and the way to a user's function.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use fastrand::Rng;

use super::{items, memory};
use crate::base::ErrorKind;
use crate::datatype::Element::{self, *};
use crate::datatype::Operator::{self, *};
use crate::datatype::{Datatype, Operation, Reduction};

/// `left op right` on packed elements, which must be the same wherever the result goes.
fn combine<T: Pod>(operator: Operator, element: Element, left: &[T], right: &[T]) -> Vec<T> {
    let reduction = Reduction::new(operator, &element.into()).unwrap();
    let results = [0, 1, 2].map(|out| {
        let unaligned = |side| memory(&[&[0], cast_slice(side)].concat()).part(1, size_of_val(side));
        let sides = [left, right, right].map(unaligned);
        reduction.combine(&sides[0].to_source(), &sides[1].to_source(), &sides[out]).unwrap();
        sides[out].to_source().to_vec()
    });
    assert!(results[0] == results[1] && results[1] == results[2]);
    pod_collect_to_vec(&results[0])
}

#[test]
fn integers_wrap_and_compare_by_their_signedness() {
    type Model = fn(i128, i128) -> i128;
    let models: [(Operator, Model); _] = [
        (Sum, i128::wrapping_add),
        (Product, i128::wrapping_mul),
        (Min, i128::min),
        (Max, i128::max),
        (LogicalAnd, |a, b| (a != 0 && b != 0).into()),
        (LogicalOr, |a, b| (a != 0 || b != 0).into()),
        (LogicalXor, |a, b| ((a != 0) != (b != 0)).into()),
        (BitAnd, |a, b| a & b),
        (BitOr, |a, b| a | b),
        (BitXor, |a, b| a ^ b),
    ];
    let signed =
        [SignedChar, Short, Int, Long, LongLong, Int8, Int16, Int32, Int64, Aint, Integer, Integer16];
    let unsigned = [
        UnsignedChar,
        UnsignedShort,
        Unsigned,
        UnsignedLong,
        UnsignedLongLong,
        Uint8,
        Uint16,
        Uint32,
        Uint64,
    ];
    let mut rng = Rng::with_seed(1);
    for element in signed.into_iter().chain(unsigned) {
        let spare = 128 - 8 * element.size();
        let mut value = || match rng.u128(..) * u128::from(rng.u8(..4) > 0) {
            bits if signed.contains(&element) => bits.cast_signed() >> spare,
            bits => (bits >> spare).cast_signed(),
        };
        let pairs: Vec<(i128, i128)> = (0..131).map(|_| (value(), value())).collect();
        let stream = |pick: Model| -> Vec<u8> {
            pairs
                .iter()
                .flat_map(|&(a, b)| pick(a, b).to_le_bytes().into_iter().take(element.size()))
                .collect()
        };
        for (operator, model) in models {
            let result = combine(operator, element, &stream(|a, _| a), &stream(|_, b| b));
            assert_eq!(result, stream(model), "{operator:?} on {element:?}");
        }
    }
}

#[test]
fn reals_of_every_width_add_multiply_and_compare() {
    fn check<T: Pod + PartialEq + std::fmt::Debug>(
        element: Element,
        [minus_two, three, one, minus_six, nan]: [T; 5],
    ) {
        assert_eq!(combine(Sum, element, &[minus_two; 37], &[three; 37]), [one; 37]);
        assert_eq!(combine(Product, element, &[minus_two], &[three]), [minus_six]);
        let (left, right) = ([minus_two, three, nan, one], [three, minus_two, one, nan]);
        assert_eq!(combine(Min, element, &left, &right), [minus_two, minus_two, one, one]);
        assert_eq!(combine(Max, element, &left, &right), [three, three, one, one]);
    }
    let quad = [0xc000_0000_u128, 0x4000_8000, 0x3fff_0000, 0xc001_8000, 0x7fff_8000].map(|top| top << 96);
    let x87 = [0xc000_8000_u128, 0x4000_c000, 0x3fff_8000, 0xc001_c000, 0x7fff_c000].map(|top| top << 48);
    check(Float, [-2.0, 3.0, 1.0, -6.0, f32::NAN]);
    check(Double, [-2.0, 3.0, 1.0, -6.0, f64::NAN]);
    check(Real2, [0xc000_u16, 0x4200, 0x3c00, 0xc600, 0x7e00]);
    check(Real16, quad);
    check(LongDouble, if cfg!(target_arch = "x86_64") { x87 } else { quad });
    #[cfg(target_arch = "x86_64")]
    assert_eq!(combine(Sum, LongDouble, &[x87[0] | 0xabcd << 80], &[x87[1]]), [x87[2]], "padding is no data");
}

#[test]
fn vectors_of_every_width_give_the_bits_that_single_elements_do() {
    let mut rng = Rng::with_seed(2);
    for element in [Int8, Uint8, Int16, Uint16, Int32, Uint32, Int64, Uint64, Float, Double] {
        // Bytes of all ones make extremes of integers, and NaNs with all kinds of payload.
        let mut bytes =
            || -> Vec<u8> { (0..1000).map(|_| if rng.bool() { 0xff } else { rng.u8(..) }).collect() };
        let (left, right) = (bytes(), bytes());
        for operator in Operator::ALL.into_iter().filter(|&it| Reduction::new(it, &element.into()).is_ok()) {
            let pairs = left.chunks(element.size()).zip(right.chunks(element.size()));
            let singly: Vec<u8> =
                pairs.flat_map(|(left, right)| combine(operator, element, left, right)).collect();
            for length in [120, 504, 1000] {
                let together = combine(operator, element, &left[..length], &right[..length]);
                assert!(together == singly[..length], "{operator:?} on {length} bytes of {element:?}");
            }
        }
    }
}

#[test]
fn complex_numbers_multiply_as_such() {
    assert_eq!(combine(Product, CDoubleComplex, &[1.0, 2.0], &[3.0, 4.0]), [-5.0, 10.0]);
    assert_eq!(combine(Sum, Complex, &[1.0_f32, 2.0], &[3.0, 4.0]), [4.0, 6.0]);
}

#[test]
fn of_equal_values_the_lower_index_is_the_location() {
    let (left, right) = ([[1, 9], [5, 2], [5, 7], [-3, 0]], [[2, 0], [5, 4], [5, 3], [-4, 1]]);
    assert_eq!(combine(MinLocation, TwoInt, &left, &right), [[1, 9], [5, 2], [5, 3], [-4, 1]]);
    assert_eq!(combine(MaxLocation, TwoInt, &left, &right), [[2, 0], [5, 2], [5, 3], [-3, 0]]);
}

#[test]
fn the_padding_of_a_pair_is_left_alone() {
    let pairs = |list: [(f64, u32); 2], padding: u64| {
        list.map(|(value, index)| [value.to_bits(), u64::from(index) | padding << 32])
    };
    let (left, right) = (pairs([(1.5, 1), (-1.0, 2)], 7), pairs([(0.5, 3), (4.0, 4)], 9));
    let (datatype, sides) = (DoubleInt.into(), [left, right].map(|side| memory(cast_slice(&side))));
    let [left, right] = sides.each_ref().map(|side| items(side, 0, 2, &datatype));
    Reduction::new(MaxLocation, &datatype).unwrap().reduce_local(&left.to_source(), &right).unwrap();
    assert_eq!(sides[1].to_source().to_vec(), cast_slice::<_, u8>(&pairs([(1.5, 1), (4.0, 4)], 9)));
}

#[test]
fn an_operation_is_refused_on_a_type_without_that_arithmetic() {
    for (operator, element) in [
        (BitAnd, Double),
        (Max, Complex),
        (Sum, CBool),
        (Sum, Byte),
        (MinLocation, Int),
        (Sum, TwoInt),
        (Min, Packed),
    ] {
        assert_eq!(Reduction::new(operator, &element.into()).unwrap_err().kind(), ErrorKind::Operation);
    }
    let mixed = Datatype::structure(vec![1; 3], vec![0, 8, 16], vec![Int.into(), Float.into(), Int.into()]);
    assert_eq!(Reduction::new(Sum, &mixed.unwrap()).unwrap_err().kind(), ErrorKind::Operation);
    assert!(
        Element::ALL
            .iter()
            .all(|&pair| Reduction::new(MinLocation, &pair.into()).is_ok() == pair.pair().is_some())
    );
}

#[test]
fn a_users_function_sees_items_as_their_datatype_lays_them_out() {
    let datatype =
        Datatype::resized(0, 12, &Datatype::indexed_block(1, vec![1, -1], &Int.into()).unwrap()).unwrap();
    let subtract = Operation::User(Arc::new(|left, right, count| {
        let (left, right) = (left.cast::<i32>(), right.cast::<i32>());
        for at in (0..count as isize).flat_map(|item| [3 * item - 1, 3 * item + 1]) {
            // SAFETY: these are the elements of `count` items.
            unsafe { *right.offset(at) = *left.offset(at) - *right.offset(at) };
        }
    }));
    let sides =
        [[10, 20, 30, 40, 50, 60], [1, 2, 3, 4, 5, 6]].map(|side: [i32; 6]| memory(cast_slice(&side)));
    let [left, right] = sides.each_ref().map(|side| items(side, 4, 2, &datatype));
    Reduction::new(subtract, &datatype).unwrap().reduce_local(&left.to_source(), &right).unwrap();
    assert_eq!(pod_collect_to_vec::<u8, i32>(&sides[1].to_source().to_vec()), [9, 2, 27, 36, 5, 54]);
}
