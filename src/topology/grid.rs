//! Cartesian grids, whose ranks run in row-major order.

use super::mistake;
use crate::base::{Error, ErrorKind, Result};

/// One direction of a [`Grid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The number of ranks along it.
    pub extent: usize,
    /// Whether its last rank is a neighbour of its first.
    pub is_periodic: bool,
}

impl Axis {
    /// An axis with two ends.
    pub const fn open(extent: usize) -> Self {
        Self { extent, is_periodic: false }
    }

    /// An axis that wraps around.
    pub const fn periodic(extent: usize) -> Self {
        Self { extent, is_periodic: true }
    }

    fn wrap(self, coordinate: i64) -> Option<usize> {
        let extent = self.extent as i64;
        (self.is_periodic || (0..extent).contains(&coordinate))
            .then(|| coordinate.rem_euclid(extent) as usize)
    }
}

/// A Cartesian topology. Ranks count along the last axis first; a grid of no axes has one rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    axes: Vec<Axis>,
    size: usize,
}

impl Grid {
    /// A grid with these axes.
    pub fn new(axes: impl IntoIterator<Item = Axis>) -> Result<Self> {
        let axes: Vec<Axis> = axes.into_iter().collect();
        if let Some(empty) = axes.iter().position(|axis| axis.extent == 0) {
            return Err(Error::new(ErrorKind::Dimensions, format!("dimension {empty} has no ranks")));
        }
        let size = axes.iter().try_fold(1, |size: usize, axis| size.checked_mul(axis.extent));
        let size = size
            .filter(|&size| size <= u32::MAX as usize)
            .ok_or_else(|| mistake(format!("the grid has more than {} ranks", u32::MAX)))?;
        Ok(Self { axes, size })
    }

    /// Its axes.
    #[doc(alias("MPI_Cart_get", "MPI_Cartdim_get"))]
    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    /// The number of its ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Each axis, with the difference between the ranks of neighbours along it.
    pub(super) fn strides(&self) -> impl Iterator<Item = (Axis, usize)> {
        self.axes.iter().scan(self.size, |stride, &axis| {
            *stride /= axis.extent;
            Some((axis, *stride))
        })
    }

    /// Where `rank` lies.
    #[doc(alias = "MPI_Cart_coords")]
    pub fn coordinates(&self, rank: usize) -> Result<Vec<usize>> {
        super::check_rank(rank, self.size)?;
        Ok(self.strides().map(|(axis, stride)| rank / stride % axis.extent).collect())
    }

    /// The rank at `coordinates`, which may lie outside the grid along periodic axes.
    #[doc(alias = "MPI_Cart_rank")]
    pub fn rank_at(&self, coordinates: &[i64]) -> Result<usize> {
        self.check_dimensions(coordinates.len())?;
        let offset = |(number, ((axis, stride), &at)): (usize, ((Axis, usize), &i64))| {
            axis.wrap(at).map(|at| at * stride).ok_or_else(|| {
                mistake(format!("dimension {number} runs from 0 to {}, not to {at}", axis.extent - 1))
            })
        };
        self.strides().zip(coordinates).enumerate().map(offset).sum()
    }

    /// The ranks that lie `steps` before and after `rank` along an axis; `None` past an end.
    #[doc(alias = "MPI_Cart_shift")]
    pub fn shift(&self, rank: usize, axis: usize, steps: i32) -> Result<[Option<usize>; 2]> {
        super::check_rank(rank, self.size)?;
        let along = self.strides().nth(axis).ok_or_else(|| {
            let message = format!("there is no direction {axis} in a grid of {} dimensions", self.axes.len());
            Error::new(ErrorKind::Dimensions, message)
        })?;
        Ok([-i64::from(steps), steps.into()].map(|steps| step(rank, along, steps)))
    }

    /// For each axis, the rank before `rank` and the one after it.
    pub(super) fn around(&self, rank: usize) -> impl Iterator<Item = [Option<usize>; 2]> {
        self.strides().map(move |along| [-1, 1].map(|steps| step(rank, along, steps)))
    }

    /// The grid of the axes to `keep`, and which of its copies holds `rank`.
    pub(crate) fn slice(&self, rank: usize, keep: &[bool]) -> Result<(Self, usize)> {
        self.check_dimensions(keep.len())?;
        let dropped = self.strides().zip(keep).filter(|(_, keep)| !**keep);
        let corner = dropped.map(|((axis, stride), _)| rank / stride % axis.extent * stride).sum();
        let kept = self.axes.iter().zip(keep).filter_map(|(&axis, &keep)| keep.then_some(axis));
        Ok((Self::new(kept)?, corner))
    }

    fn check_dimensions(&self, given: usize) -> Result<()> {
        if given == self.axes.len() {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Dimensions,
            format!("the grid has {} dimensions, not {given}", self.axes.len()),
        ))
    }
}

fn step(rank: usize, (axis, stride): (Axis, usize), steps: i64) -> Option<usize> {
    let at = rank / stride % axis.extent;
    Some(rank - at * stride + axis.wrap(at as i64 + steps)? * stride)
}
