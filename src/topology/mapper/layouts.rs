//! Chooses along which axis a grid's strips run, and how wide they are.

use std::collections::BTreeMap;

/// An axis of more than one cell.
#[derive(Clone, Copy)]
pub struct Axis {
    pub extent: u32,
    pub stride: u32,
    pub is_periodic: bool,
}

/// A way to cut strips, with what its estimate needs.
#[derive(Clone)]
pub struct Layout {
    /// The axis that the strips run along.
    pub along: usize,
    /// The number of strips across each axis.
    pub strips: Vec<u32>,
    /// The links between strips.
    pub between: f64,
    /// The cells in a cross-section of the strip that holds a random cell.
    area: f64,
    widest: f64,
}

/// Good layouts, the most promising first.
pub fn layouts(axes: &[Axis], cells: f64, sizes: &[u32]) -> Vec<Layout> {
    let largest = sizes.iter().copied().max().unwrap_or(1);
    let mean = cells / sizes.len() as f64;
    let divisor = sizes.iter().fold(0, |divisor, &size| common_divisor(size, divisor));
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
