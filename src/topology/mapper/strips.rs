//! The direct method for grids: cuts the grid into strips along one axis, and walks through them in a snake while
//! each part in turn takes as many cells as it has processes.
//!
//! Where the sizes divide, that tiles the grid with equal boxes. Elsewhere the boxes get a step in two faces.

use std::ops::Range;

use super::layouts::{Axis, Layout, layouts};
use super::{Level, Location};
use crate::topology::Grid;

/// How many cells may be visited in order to compare layouts exactly.
const BUDGET: usize = 1 << 18;

/// The part of each cell: the best layout's, or the one given if that is as good.
pub fn divide(grid: &Grid, level: &Level) -> Vec<u32> {
    let axes = axes_of(grid);
    let tried = snakes(&axes, level).map(|snake| snake.walk(&level.sizes));
    let tried = tried.map(|parts| (cut(&axes, &parts, u64::MAX, |&part| part), parts));
    match tried.min_by_key(|(cut, _)| *cut) {
        Some((best, parts)) if is_given_worse(&axes, level, best) => parts,
        _ => level.parts().to_vec(),
    }
}

/// The cells that [`divide`] gives to `part`, if that shows without a table of all cells, as it does for most
/// large grids.
pub fn cells_of(grid: &Grid, level: &Level, part: u32) -> Option<Vec<u32>> {
    let axes = (level.count() > BUDGET).then(|| axes_of(grid))?;
    let snake = snakes(&axes, level).next()?;
    let first: u32 = level.sizes[..part as usize].iter().sum();
    is_given_worse(&axes, level, snake.most_links(level))
        .then(|| snake.cells(first..first + level.sizes[part as usize]))
}

fn axes_of(grid: &Grid) -> Vec<Axis> {
    let long = grid.strides().filter(|(axis, _)| axis.extent > 1);
    long.map(|(axis, stride)| Axis {
        extent: axis.extent as u32,
        stride: stride as u32,
        is_periodic: axis.is_periodic,
    })
    .collect()
}

/// The layouts to try.
fn snakes<'a>(axes: &'a [Axis], level: &Level) -> impl Iterator<Item = Snake<'a>> + use<'a> {
    let layouts = layouts(axes, level.count() as f64, &level.sizes);
    layouts.into_iter().take((BUDGET / level.count()).clamp(1, 32)).map(|layout| {
        // The widest axis of a cross-section changes last, which makes the steps in faces smallest.
        let across =
            axes.iter().zip(&layout.strips).enumerate().filter(|&(number, _)| number != layout.along);
        let mut across: Vec<_> = across.map(|(_, (axis, &strips))| (axis, strips)).rev().collect();
        across.sort_by_key(|(axis, strips)| axis.extent.div_ceil(*strips));
        Snake { along: &axes[layout.along], across, layout }
    })
}

/// An order of all cells: strip by strip, layer by layer, turning round at each end.
struct Snake<'a> {
    layout: Layout,
    along: &'a Axis,
    /// The other axes, each with its number of strips.
    across: Vec<(&'a Axis, u32)>,
}

impl Snake<'_> {
    fn strips(&self) -> Range<u32> {
        0..self.layout.strips.iter().product()
    }

    /// For each axis across, its stride and the coordinates that `strip` covers.
    fn spans(&self, strip: u32) -> impl Iterator<Item = (u32, Range<u32>)> {
        self.across.iter().scan(strip, |rest, &(axis, count)| {
            let turn = *rest % count;
            *rest /= count;
            let index = if *rest % 2 == 0 { turn } else { count - 1 - turn };
            let edge = |index: u32| axis.extent / count * index + index.min(axis.extent % count);
            Some((axis.stride, edge(index)..edge(index + 1)))
        })
    }

    /// The cells of `strip`, from its layer number `first` on.
    fn cells_in(&self, strip: u32, first: u32) -> impl Iterator<Item = u32> + use<> {
        let section: Vec<u32> = self.spans(strip).fold(vec![0], |mut cells, (stride, span)| {
            cells.iter_mut().for_each(|cell| *cell += span.start * stride);
            (0..cells.len() * (span.len() - 1)).for_each(|at| cells.push(cells[at] + stride));
            cells
        });
        let (Axis { extent, stride, .. }, mut layer, mut at) = (*self.along, first, 0);
        std::iter::from_fn(move || {
            if at == section.len() {
                (layer, at) = (layer + 1, 0);
            }
            at += 1;
            (layer < extent).then(|| {
                section[at - 1] + stride * if strip.is_multiple_of(2) { layer } else { extent - 1 - layer }
            })
        })
    }

    /// The part of each cell, if parts of these `sizes` take them in turn.
    fn walk(&self, sizes: &[u32]) -> Vec<u32> {
        let mut parts = vec![0; sizes.iter().sum::<u32>() as usize];
        let (mut part, mut left) = (0, sizes[0]);
        self.strips().flat_map(|strip| self.cells_in(strip, 0)).for_each(|cell| {
            if left == 0 {
                part += 1;
                left = sizes[part];
            }
            left -= 1;
            parts[cell as usize] = part as u32;
        });
        parts
    }

    /// The cells at these `places` in the order, sorted.
    fn cells(&self, places: Range<u32>) -> Vec<u32> {
        let (mut cells, mut start) = (Vec::new(), 0);
        for strip in self.strips() {
            let area: u32 = self.spans(strip).map(|(_, span)| span.len() as u32).product();
            let skipped = places.start.saturating_sub(start);
            start += area * self.along.extent;
            if start > places.start {
                let rest = self.cells_in(strip, skipped / area).skip((skipped % area) as usize);
                cells.extend(rest.take(places.len() - cells.len()));
            }
            if start >= places.end {
                break;
            }
        }
        cells.sort_unstable();
        cells
    }

    /// A bound on the links between parts. Where one part ends, each axis of the strip has at most as many links
    /// across that place as its step in the order is long, and as many again if it wraps round inside the strip.
    fn most_links(&self, level: &Level) -> u64 {
        let (mut step, mut per_part) = (1, 0);
        for &(axis, strips) in &self.across {
            let width = u64::from(axis.extent.div_ceil(strips));
            per_part += step * (u64::from(width > 1) + u64::from(axis.is_periodic && strips == 1));
            step *= width;
        }
        let round = u64::from(self.along.is_periodic) * level.count() as u64 / u64::from(self.along.extent);
        self.layout.between.ceil() as u64 + round + (per_part + step) * (level.sizes.len() as u64 - 1)
    }
}

fn is_given_worse(axes: &[Axis], level: &Level, links: u64) -> bool {
    // If each part is one run of ranks, a link stays inside only where the run is longer than its stride.
    let cut_at_least = |axis: &Axis| {
        let inside: u64 = level.sizes.iter().map(|size| u64::from(size.saturating_sub(axis.stride))).sum();
        (level.count() as u64 / u64::from(axis.extent) * u64::from(axis.extent - 1)).saturating_sub(inside)
    };
    let at = |location: &Location| location.at(level.number);
    // Where a run ends, so does a row, or a link is cut.
    let rows = axes.last().map_or(1, |last| level.count() / last.extent as usize);
    level.runs.saturating_sub(rows) as u64 > links
        || (level.runs == level.sizes.len() && axes.iter().map(cut_at_least).sum::<u64>() > links)
        || cut(axes, level.locations, links, at) > links
}

/// The links between `cells` of different parts. It stops counting once there are more than `enough`.
fn cut<T, P: Eq>(axes: &[Axis], cells: &[T], enough: u64, part: impl Fn(&T) -> P) -> u64 {
    let unequal = |a: &[T], b: &[T]| {
        u64::from(a.iter().zip(b).map(|(a, b)| u32::from(part(a) != part(b))).sum::<u32>())
    };
    let mut links = 0;
    for axis in axes {
        let stride = axis.stride as usize;
        for block in cells.chunks_exact(stride * axis.extent as usize) {
            links += unequal(block, &block[stride..]);
            if axis.is_periodic {
                links += unequal(block, &block[block.len() - stride..]);
            }
            if links > enough {
                return links;
            }
        }
    }
    links
}
