//! Selections of slices, and structs with padding.

use std::mem::MaybeUninit;

use tagrail::{ErrorKind, Mode, Plain, Selection};

use crate::common::ranks;
use crate::{any_size, kind};

/// A random selection, and the indices that it stands for. None repeats.
fn selection(random: &mut fastrand::Rng) -> (Selection<u32>, Vec<usize>) {
    let (count, length) = (any_size(random, 14), random.usize(..7));
    let rows = |starts: &[usize]| starts.iter().flat_map(|&start| start..start + length).collect();
    let step = length + random.usize(..4);
    let mut starts: Vec<usize> = (0..count).map(|row| 3 + row * step).collect();
    match random.u8(..4) {
        0 => (Selection::strided(3, count, length, step as isize).unwrap(), rows(&starts)),
        1 => {
            starts.reverse();
            let first = starts.first().copied().unwrap_or(0);
            (Selection::strided(first, count, length, -(step as isize)).unwrap(), rows(&starts))
        }
        2 => {
            random.shuffle(&mut starts);
            (Selection::indexed(&starts, length).unwrap(), rows(&starts))
        }
        _ => {
            let sizes = [(); 3].map(|()| random.usize(1..30));
            let ranges = sizes.map(|size| random.usize(..=size / 2)..random.usize(size / 2..=size));
            let place =
                |index: usize| [index / sizes[2] / sizes[1], index / sizes[2] % sizes[1], index % sizes[2]];
            let inside =
                |&index: &usize| ranges.iter().zip(place(index)).all(|(range, at)| range.contains(&at));
            (
                Selection::subarray(&sizes, &ranges).unwrap(),
                (0..sizes.iter().product()).filter(inside).collect(),
            )
        }
    }
}

#[test]
fn a_selection_sends_its_values_in_order_and_receives_into_nothing_else() {
    ranks(2, |world| {
        let mut random = fastrand::Rng::with_seed(1);
        for case in 0..120 {
            let (selection, indices) = selection(&mut random);
            let length = indices.iter().max().map_or(0, |last| last + 1);
            let numbers: Vec<u32> = (0..length as u32).collect();
            let mut room = vec![u32::MAX; length + 2];
            if world.rank() == 1 {
                let (values, _) = world.from(0).receive_vec::<u32>()?;
                assert!(values.iter().map(|&value| value as usize).eq(indices), "case {case}");
                world.to(0).send(&values)?;
                continue;
            }
            let status = if case % 2 == 0 {
                world.to(1).send_view(selection.of(&numbers)?)?;
                world.from(1).receive_view(selection.of_mut(&mut room)?)?
            } else {
                world.scope(|scope| {
                    world.to(1).start_view(scope, selection.of(&numbers)?)?;
                    Ok(world.from(1).start_view(scope, selection.of_mut(&mut room)?)?.wait()?.1)
                })?
            };
            let mut expected = vec![u32::MAX; length + 2];
            indices.iter().for_each(|&index| expected[index] = index as u32);
            assert!(room == expected && status.count::<u32>()? == indices.len(), "case {case}");
            assert!(length == 0 || kind(selection.of(&numbers[1..])) == ErrorKind::Buffer);
        }
        Ok(())
    });
}

#[test]
fn an_impossible_selection_is_refused() {
    type Of = Selection<u64>;
    assert_eq!(kind(Of::strided(3, 3, 1, -2)), ErrorKind::Argument);
    assert_eq!(kind(Of::strided(0, 2, 1, isize::MAX)), ErrorKind::Count);
    assert_eq!(kind(Of::indexed(&[usize::MAX], 1)), ErrorKind::Count);
    assert_eq!(kind(Of::subarray(&[4, 4], &[0..1, 2..5])), ErrorKind::Argument);
    assert_eq!(kind(Of::subarray(&[4], &[0..1, 0..1])), ErrorKind::Argument);
    assert_eq!(
        kind(Of::subarray(&[4, 4], &[0..1, std::ops::Range { start: 2, end: 1 }])),
        ErrorKind::Argument
    );
}

#[derive(Clone, Copy, Debug, PartialEq, Plain)]
struct Pair<T>(u8, T);

#[derive(Clone, Copy, Debug, PartialEq, Plain)]
#[repr(C)]
struct Record {
    flag: u16,
    pairs: [Pair<u32>; 2],
    nothing: [u64; 0],
    weight: Pair<f64>,
}

fn record(number: usize) -> Record {
    let pairs = [Pair(1, number as u32), Pair(2, !number as u32)];
    Record { flag: number as u16, pairs, nothing: [], weight: Pair(3, number as f64) }
}

fn fields(Record { flag, pairs: [a, b], weight, .. }: &Record) -> Vec<u8> {
    [
        &flag.to_ne_bytes()[..],
        &[a.0],
        &a.1.to_ne_bytes(),
        &[b.0],
        &b.1.to_ne_bytes(),
        &[weight.0],
        &weight.1.to_ne_bytes(),
    ]
    .concat()
}

#[test]
fn a_struct_travels_as_its_fields_without_its_padding() {
    ranks(2, |world| {
        for count in [0, 1, 5, 700, 30_000] {
            let records: Vec<_> = (0..count).map(record).collect();
            if world.rank() == 0 {
                world.to(1).send(&records)?;
                let (back, status) = world.from(1).receive_vec::<Record>()?;
                assert!(back == records && status.bytes == 21 * count);
            } else {
                let (bytes, _) = world.from(0).receive_vec::<u8>()?;
                assert!(bytes == records.iter().flat_map(fields).collect::<Vec<_>>());
                world.to(0).start_owned(bytes)?.wait()?;
            }
        }
        Ok(())
    });
}

#[test]
#[allow(unsafe_code)]
fn a_selection_of_structs_writes_neither_their_padding_nor_their_neighbours() {
    ranks(1, |world| {
        let mut room = [MaybeUninit::<Record>::uninit(); 3];
        // SAFETY: any bytes make a record.
        let records = unsafe {
            room.as_mut_ptr().write_bytes(0xee, 3);
            room.assume_init_mut()
        };
        world.to(0).mode(Mode::Buffered).send(&[record(7), record(8)])?;
        world.from(0).receive_view(Selection::strided(2, 2, 1, -2)?.of_mut(records)?)?;
        assert_eq!((records[0], records[1].flag, records[2]), (record(8), 0xeeee, record(7)));
        // SAFETY: every byte was written, and no record was assigned as a whole.
        let bytes = unsafe { std::slice::from_raw_parts(room.as_ptr().cast::<u8>(), size_of_val(&room)) };
        assert_eq!(bytes.iter().filter(|&&byte| byte != 0xee).count(), 2 * 21);
        Ok(())
    });
}
