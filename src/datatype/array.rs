//! Datatypes for a part of a multidimensional array: a box in it, or one process's share of it.
#![forbid(unsafe_code)]

use super::Datatype;
use super::build::same_length;
use super::layout::{Contents, Map};
use crate::base::{Error, ErrorKind, Result};

/// Each dimension adds to the depth of a plan. Fortran allows 15 and NumPy 64.
const MAX_DIMENSIONS: usize = 64;

/// Which of an array's indices runs fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// How one dimension of an array is dealt to processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// It is not divided: the first process along it gets all of it.
    None,
    /// Each gets one block of this length; by default the shortest that covers the dimension.
    Block(Option<usize>),
    /// Blocks of this length, by default 1, are dealt in turn.
    Cyclic(Option<usize>),
}

/// The indices that are kept of one dimension: blocks of `length`, `period` apart, from `start` up to `size`.
struct Selection {
    size: usize,
    start: usize,
    length: usize,
    period: usize,
}

impl Datatype {
    /// The box of `subsizes` from `starts` in an array of `sizes`. Its extent is the whole array's.
    pub fn subarray(
        sizes: Vec<usize>,
        subsizes: Vec<usize>,
        starts: Vec<usize>,
        order: Order,
        of: &Self,
    ) -> Result<Self> {
        same_length(&[sizes.len(), subsizes.len(), starts.len()])?;
        let map = select(sizes.len(), order, of, |dimension| {
            let (size, length, start) = (sizes[dimension], subsizes[dimension], starts[dimension]);
            if start.saturating_add(length) > size {
                return Err(format!("{length} items from index {start} do not fit its size of {size}"));
            }
            Ok(Selection { size, start, length, period: size })
        })?;
        Self::build(map, Contents::Subarray { sizes, subsizes, starts, order, of: of.clone() })
    }

    /// What process `rank` of a row-major `grid` of `processes` holds of an array of `sizes`.
    pub fn darray(
        (rank, processes): (usize, usize),
        sizes: Vec<usize>,
        distributions: Vec<Distribution>,
        grid: Vec<usize>,
        order: Order,
        of: &Self,
    ) -> Result<Self> {
        same_length(&[sizes.len(), distributions.len(), grid.len()])?;
        if grid.iter().try_fold(1, |all: usize, &side| all.checked_mul(side)) != Some(processes) {
            let message = format!("a grid of {grid:?} does not hold {processes} processes");
            return Err(Error::new(ErrorKind::Argument, message));
        }
        if rank >= processes {
            return Err(Error::new(ErrorKind::Rank, format!("a grid of {processes} has no rank {rank}")));
        }
        let map = select(sizes.len(), order, of, |dimension| {
            let (size, side) = (sizes[dimension], grid[dimension]);
            let place = rank / grid[dimension + 1..].iter().product::<usize>() % side;
            let length = match distributions[dimension] {
                Distribution::None => size,
                Distribution::Block(Some(0)) | Distribution::Cyclic(Some(0)) => {
                    return Err("a block cannot have length 0".into());
                }
                Distribution::Block(Some(length)) if length.saturating_mul(side) < size => {
                    return Err(format!("{side} blocks of {length} do not cover its size of {size}"));
                }
                Distribution::Block(length) => length.unwrap_or(size.div_ceil(side)),
                Distribution::Cyclic(length) => length.unwrap_or(1),
            };
            let [start, period] = [place, side].map(|blocks| length.saturating_mul(blocks).min(size));
            Ok(Selection { size, start, length: length.min(size), period })
        })?;
        Self::build(map, Contents::Darray { rank, sizes, distributions, grid, order, of: of.clone() })
    }
}

/// The map of what `selection` keeps in each dimension; `None` on overflow.
fn select(
    dimensions: usize,
    order: Order,
    of: &Datatype,
    selection: impl Fn(usize) -> Result<Selection, String>,
) -> Result<Option<Map>> {
    if !(1..=MAX_DIMENSIONS).contains(&dimensions) {
        let message = format!("an array has 1 to {MAX_DIMENSIONS} dimensions, not {dimensions}");
        return Err(Error::new(ErrorKind::Argument, message));
    }
    let mut map = Some(of.map().clone());
    for step in 0..dimensions {
        let dimension = if order == Order::C { dimensions - 1 - step } else { step };
        let selection = selection(dimension)
            .map_err(|cause| Error::new(ErrorKind::Argument, format!("in dimension {dimension}, {cause}")))?;
        map = map.and_then(|item| selection.apply(&item));
    }
    Ok(map)
}

impl Selection {
    fn apply(&self, item: &Map) -> Option<Map> {
        let bytes = |items: usize| isize::try_from(items).ok()?.checked_mul(item.extent());
        let (extent, room) = (bytes(self.size)?, self.size - self.start);
        let whole = room.checked_sub(self.length).map_or(0, |spare| spare / self.period.max(1) + 1);
        let blocks = (bytes(self.start)?, item.row(self.length)?.repeat(whole, bytes(self.period)?)?);
        let rest = room.saturating_sub(whole * self.period).min(self.length);
        let last = (bytes(self.size - rest)?, item.row(rest)?);
        Map::join([Some(blocks), Some(last)])?.resize(0, extent)
    }
}
