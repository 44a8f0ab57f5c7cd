//! The direct method for grids: cuts the grid into strips along one axis, and walks through them in a snake while
//! each part in turn takes as many cells as it has processes.
//!
//! Where the sizes divide, that tiles the grid with equal boxes. Elsewhere the boxes get a step in two faces.

use std::collections::BTreeMap;

use super::Level;
use crate::topology::Grid;

/// How many cells may be visited in order to compare layouts exactly.
const BUDGET: usize = 1 << 18;

/// An axis of more than one cell.
#[derive(Clone, Copy)]
struct Axis {
    extent: u32,
    stride: u32,
    is_periodic: bool,
}

/// A way to cut strips, with what its estimate needs.
#[derive(Clone)]
struct Layout {
    /// The axis that the strips run along.
    along: usize,
    /// The number of strips across each axis.
    strips: Vec<u32>,
    /// The links between strips.
    between: f64,
    /// The cells in a cross-section of the strip that holds a random cell.
    area: f64,
    widest: f64,
}

/// The part of each cell: the best layout's, or the one given if that is as good.
pub fn divide(grid: &Grid, level: &Level) -> Vec<u32> {
    let axes = grid.strides().filter(|(axis, _)| axis.extent > 1);
    let axes: Vec<Axis> = axes
        .map(|(axis, stride)| Axis {
            extent: axis.extent as u32,
            stride: stride as u32,
            is_periodic: axis.is_periodic,
        })
        .collect();
    let cells = level.parts.len();
    let tried = layouts(&axes, cells as f64, &level.sizes).into_iter().take((BUDGET / cells).clamp(1, 32));
    let tried =
        tried.map(|layout| walk(&axes, &layout, &level.sizes)).map(|parts| (cut(&axes, &parts, u64::MAX), parts));
    match tried.min_by_key(|(cut, _)| *cut) {
        Some((best, parts)) if best < cut(&axes, &level.parts, best) => parts,
        _ => level.parts.clone(),
    }
}

/// Good layouts, the most promising first.
fn layouts(axes: &[Axis], cells: f64, sizes: &[u32]) -> Vec<Layout> {
    let largest = sizes.iter().copied().max().unwrap_or(1);
    let mean = cells / sizes.len() as f64;
    let mut rated = Vec::new();
    for (along, &length) in axes.iter().enumerate() {
        // Of equal axes the first is best: its cross-sections lie together in memory.
        if axes[..along]
            .iter()
            .any(|earlier| (earlier.extent, earlier.is_periodic) == (length.extent, length.is_periodic))
        {
            continue;
        }
        // The best layout so far for each largest cross-section, with equal strips and without.
        let start = Layout { along, strips: Vec::new(), between: 0.0, area: 1.0, widest: 1.0 };
        let mut best = BTreeMap::from([((1, true), start)]);
        for (number, &axis) in axes.iter().enumerate() {
            for ((section, is_even), layout) in std::mem::take(&mut best) {
                let most = if number == along { 1 } else { axis.extent.min(largest / section) };
                let mut width = 1;
                while width <= most {
                    let strips = axis.extent.div_ceil(width);
                    let key = (section * width, is_even && axis.extent % width == 0);
                    let next = layout.across(number, axis, strips, cells);
                    if best.get(&key).is_none_or(|known| next.between < known.between) {
                        best.insert(key, next);
                    }
                    // The next width that needs fewer strips.
                    width = if strips > 1 { axis.extent.div_ceil(strips - 1) } else { u32::MAX };
                }
            }
        }
        let divisor = sizes.iter().fold(0, |divisor, &size| common_divisor(size, divisor));
        for ((section, is_even), layout) in best {
            let has_steps = !is_even || divisor % section != 0;
            let face = layout.area + if has_steps { layout.area / layout.widest + 0.5 } else { 0.0 };
            let per_strip = f64::from(length.extent) * layout.area / mean;
            let ends = if length.is_periodic && per_strip > 1.0 { 0.0 } else { per_strip.min(1.0) };
            let strips = cells / f64::from(length.extent) / layout.area;
            rated.push((layout.between + strips * (per_strip - ends) * face, layout));
        }
    }
    rated.sort_by(|a, b| a.0.total_cmp(&b.0));
    rated.into_iter().map(|(_, layout)| layout).collect()
}

fn common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

impl Layout {
    /// This layout with so many `strips` across the next axis.
    fn across(&self, number: usize, axis: Axis, strips: u32, cells: f64) -> Self {
        let mut next = self.clone();
        next.strips.push(if number == self.along { 1 } else { strips });
        if number != self.along {
            let seams = strips - u32::from(strips == 1 || !axis.is_periodic);
            let (narrow, wide) = (f64::from(axis.extent / strips), f64::from(axis.extent % strips));
            let extent = f64::from(axis.extent);
            let width = (f64::from(strips) * narrow * narrow + wide * (2.0 * narrow + 1.0)) / extent;
            next.between += f64::from(seams) * cells / extent;
            next.area *= width;
            next.widest = next.widest.max(width);
        }
        next
    }
}

/// The part of each cell under one layout.
fn walk(axes: &[Axis], layout: &Layout, sizes: &[u32]) -> Vec<u32> {
    let mut parts = vec![0; sizes.iter().sum::<u32>() as usize];
    let Axis { extent: length, stride: step, .. } = axes[layout.along];
    // The widest axis of a cross-section changes last, which makes the steps in faces smallest.
    let mut across: Vec<usize> = (0..axes.len()).filter(|&axis| axis != layout.along).rev().collect();
    across.sort_by_key(|&axis| axes[axis].extent.div_ceil(layout.strips[axis]));
    let (mut part, mut left) = (0, sizes[0] as usize);
    let mut section = Vec::new();
    for strip in 0..layout.strips.iter().product::<u32>() {
        section.clear();
        section.push(0);
        let mut rest = strip;
        for &number in &across {
            let (axis, count) = (axes[number], layout.strips[number]);
            let turn = rest % count;
            rest /= count;
            let index = if rest % 2 == 0 { turn } else { count - 1 - turn };
            let edge = |index: u32| axis.extent / count * index + index.min(axis.extent % count);
            let known = section.len();
            for at in edge(index)..edge(index + 1) {
                let from = section.len();
                section.extend_from_within(..known);
                section[from..].iter_mut().for_each(|cell| *cell += at * axis.stride);
            }
            section.drain(..known);
        }
        for layer in 0..length {
            let base = step * if strip % 2 == 0 { layer } else { length - 1 - layer };
            let mut cells = &section[..];
            while !cells.is_empty() {
                if left == 0 {
                    part += 1;
                    left = sizes[part] as usize;
                }
                let (taken, others) = cells.split_at(left.min(cells.len()));
                taken.iter().for_each(|&cell| parts[(base + cell) as usize] = part as u32);
                (cells, left) = (others, left - taken.len());
            }
        }
    }
    parts
}

/// The links between different `parts`. It stops counting once there are more than `enough`.
fn cut(axes: &[Axis], parts: &[u32], enough: u64) -> u64 {
    let unequal =
        |a: &[u32], b: &[u32]| u64::from(a.iter().zip(b).map(|(a, b)| u32::from(a != b)).sum::<u32>());
    let mut links = 0;
    for axis in axes {
        let stride = axis.stride as usize;
        for block in parts.chunks_exact(stride * axis.extent as usize) {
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
