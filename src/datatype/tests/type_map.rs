//! The standard's type map, written out entry by entry, and random datatypes that come with theirs.

use fastrand::Rng;

use crate::datatype::{Datatype, Distribution, Element, Order};

#[derive(Clone, Debug, Default)]
pub struct TypeMap {
    pub entries: Vec<(isize, Element)>,
    /// Each lower bound marker, with the upper one that came with it.
    marks: Vec<(isize, isize)>,
    /// Where each item that it was made of ends, with its padding.
    ends: Vec<isize>,
}

impl TypeMap {
    fn element(element: Element) -> Self {
        let entries = match element {
            Element::ShortInt => vec![(0, Element::Short), (4, Element::Int)],
            Element::DoubleInt => vec![(0, Element::Double), (8, Element::Int)],
            _ => vec![(0, element)],
        };
        Self { entries, ..Self::default() }
    }

    /// The lowest byte of data, and the end of the highest.
    pub fn true_bounds(&self) -> (isize, isize) {
        let ends = self.entries.iter().map(|&(at, element)| at + element.size() as isize);
        (self.entries.iter().map(|entry| entry.0).min().unwrap_or(0), ends.max().unwrap_or(0))
    }

    pub fn lower_bound(&self) -> isize {
        self.marks.iter().map(|mark| mark.0).min().unwrap_or(self.true_bounds().0)
    }

    pub fn extent(&self) -> isize {
        let (lower, upper) = self.true_bounds();
        let mut upper = self.ends.iter().copied().fold(upper, isize::max);
        while self.entries.iter().any(|entry| (upper - lower) % entry.1.alignment() as isize != 0) {
            upper += 1;
        }
        self.marks.iter().map(|mark| mark.1).max().unwrap_or(upper) - self.lower_bound()
    }

    /// Adds `length` items in a row from `offset`.
    pub fn add_row(&mut self, offset: isize, length: usize, item: &Self) {
        let extent = item.extent();
        for shift in (0..length as isize).map(|index| offset + index * extent) {
            self.entries.extend(item.entries.iter().map(|&(at, element)| (at + shift, element)));
            self.ends.extend(item.entries.first().map(|_| shift + item.lower_bound() + extent));
            self.marks.extend(item.marks.iter().map(|&(lower, upper)| (lower + shift, upper + shift)));
        }
    }

    fn rows(&self, rows: impl IntoIterator<Item = (isize, usize)>) -> Self {
        let mut all = Self::default();
        rows.into_iter().for_each(|(offset, length)| all.add_row(offset, length, self));
        all
    }

    /// The items of an array of `sizes` whose index in each dimension `keeps` accepts.
    fn select(&self, sizes: &[usize], order: Order, keeps: impl Fn(usize, usize) -> bool) -> Self {
        let (total, extent) = (sizes.iter().product::<usize>(), self.extent());
        let is_kept = |place: &usize| {
            (0..sizes.len()).all(|axis| {
                let faster = if order == Order::C { &sizes[axis + 1..] } else { &sizes[..axis] };
                keeps(axis, place / faster.iter().product::<usize>() % sizes[axis])
            })
        };
        let kept = self.rows((0..total).filter(is_kept).map(|place| (place as isize * extent, 1)));
        Self { marks: vec![(0, total as isize * extent)], ..kept }
    }
}

fn list<T>(count: usize, entry: impl FnMut() -> T) -> Vec<T> {
    std::iter::repeat_with(entry).take(count).collect()
}

/// A datatype of at most `depth` nested constructors, and its type map.
pub fn random(rng: &mut Rng, depth: u32) -> (Datatype, TypeMap) {
    use Element::*;
    if depth == 0 {
        let element = rng.choice([Byte, Short, Int, Double, CDoubleComplex, ShortInt, DoubleInt]).unwrap();
        return (element.into(), TypeMap::element(element));
    }
    let (of, map) = random(rng, depth - 1);
    let most = if map.entries.len() == 1 { 12 } else { 4 };
    let mut small = || if rng.u8(..12) == 0 { 0 } else { rng.usize(1..=most) };
    let (count, length) = (small(), small());
    let lengths = list(count, small);
    // Half of the types leave room for every row, so that they can be received into.
    let (step, spare) = (most as isize * rng.isize(-1..=1), rng.isize(0..3));
    let places: Vec<isize> =
        (0..count as isize).map(|row| row * step * 2 + rng.isize(-spare..=spare) * 2).collect();
    let (extent, stride) = (map.extent(), step + rng.isize(-2..=2));
    let bytes: Vec<isize> = places.iter().map(|place| place * extent + spare).collect();
    let strided = |stride: isize| map.rows((0..count as isize).map(|row| (row * stride, length)));
    let listed = |unit: isize, places: &[isize], lengths: &[usize]| {
        map.rows(places.iter().map(|place| place * unit).zip(lengths.iter().copied()))
    };
    let equal = vec![length; count];
    let (datatype, map) = match rng.u8(..13) {
        0 => (of.dup(), map),
        1 => (Datatype::contiguous(count, &of), map.rows([(0, count)])),
        2 => (Datatype::vector(count, length, stride, &of), strided(stride * extent)),
        3 => {
            (Datatype::hvector(count, length, stride * extent + spare, &of), strided(stride * extent + spare))
        }
        4 => (Datatype::indexed(lengths.clone(), places.clone(), &of), listed(extent, &places, &lengths)),
        5 => (Datatype::hindexed(lengths.clone(), bytes.clone(), &of), listed(1, &bytes, &lengths)),
        6 => (Datatype::indexed_block(length, places.clone(), &of), listed(extent, &places, &equal)),
        7 => (Datatype::hindexed_block(length, bytes.clone(), &of), listed(1, &bytes, &equal)),
        8 => {
            let (lower, extent) = (rng.isize(-9..9), extent * rng.isize(-1..3) + spare);
            (Datatype::resized(lower, extent, &of), TypeMap { marks: vec![(lower, lower + extent)], ..map })
        }
        9 => return subarray(rng, &of, &map),
        10 => return darray(rng, &of, &map),
        _ => return structure(rng, depth, lengths),
    };
    (datatype.unwrap(), map)
}

fn structure(rng: &mut Rng, depth: u32, lengths: Vec<usize>) -> (Datatype, TypeMap) {
    let (mut all, mut places, mut types) = (TypeMap::default(), Vec::new(), Vec::new());
    for &length in &lengths {
        let depth = rng.u32(..depth);
        let (part, map) = random(rng, depth);
        let place = all.true_bounds().1 - map.true_bounds().0 + rng.isize(0..2) * rng.isize(-1..9);
        all.add_row(place, length, &map);
        places.push(place);
        types.push(part);
    }
    (Datatype::structure(lengths, places, types).unwrap(), all)
}

fn array(rng: &mut Rng) -> (Vec<usize>, Order) {
    let dimensions = rng.usize(1..=3);
    (list(dimensions, || rng.usize(1..=12 / dimensions)), if rng.bool() { Order::C } else { Order::Fortran })
}

fn subarray(rng: &mut Rng, of: &Datatype, map: &TypeMap) -> (Datatype, TypeMap) {
    let (sizes, order) = array(rng);
    let starts: Vec<usize> = sizes.iter().map(|&size| rng.usize(..size)).collect();
    let subsizes: Vec<usize> =
        sizes.iter().zip(&starts).map(|(size, start)| rng.usize(1..=size - start)).collect();
    let map = map
        .select(&sizes, order, |axis, index| (starts[axis]..starts[axis] + subsizes[axis]).contains(&index));
    (Datatype::subarray(sizes, subsizes, starts, order, of).unwrap(), map)
}

fn darray(rng: &mut Rng, of: &Datatype, map: &TypeMap) -> (Datatype, TypeMap) {
    let (sizes, order) = array(rng);
    let (mut grid, mut distributions, mut blocks, mut places, mut rank) = (vec![], vec![], vec![], vec![], 0);
    for &size in &sizes {
        let (side, extra) = (rng.usize(1..=3), rng.usize(1..=3));
        let (side, distribution, block) = match rng.u8(..5) {
            0 => (side, Distribution::None, size),
            1 => (side, Distribution::Block(None), size.div_ceil(side)),
            2 => (side, Distribution::Block(Some(size / side + extra)), size / side + extra),
            3 => (side, Distribution::Cyclic(None), 1),
            _ => (side, Distribution::Cyclic(Some(extra)), extra),
        };
        rank = rank * side + *places.push_mut(rng.usize(..side));
        grid.push(side);
        distributions.push(distribution);
        blocks.push(block);
    }
    let map = map.select(&sizes, order, |axis, index| index / blocks[axis] % grid[axis] == places[axis]);
    (Datatype::darray((rank, grid.iter().product()), sizes, distributions, grid, order, of).unwrap(), map)
}
