//! The axes of a chart: where a value lies, and which round values are marked.

/// The most marks along the axis of sizes.
const SIZE_MARKS: usize = 7;

/// An axis that spans some values.
pub struct Scale {
    /// Makes the values evenly spaced.
    straighten: fn(f64) -> f64,
    ends: [f64; 2],
    /// Values, and their labels.
    pub marks: Vec<(f64, String)>,
}

impl Scale {
    /// By powers of two, with 0 one step before 1.
    pub fn of_sizes(least: usize, most: usize) -> Self {
        let straighten = |bytes: f64| bytes.max(0.5).log2();
        let powers = (0..usize::BITS).map(|bits| 1 << bits).filter(|bytes| (least..=most).contains(bytes));
        let mut sizes: Vec<usize> = powers.collect();
        let stride = sizes.len().div_ceil(SIZE_MARKS) as u32;
        sizes
            .retain(|&bytes| bytes.ilog2().is_multiple_of(stride) && (least > 0 || stride == 1 || bytes > 1));
        match sizes.len() {
            0 | 1 => sizes = if least == most { vec![least] } else { vec![least, most] },
            _ if least == 0 => sizes.insert(0, 0),
            _ => {}
        }
        let marks = sizes.into_iter().map(|bytes| (bytes as f64, size_name(bytes))).collect();
        let [low, high] = [least, most].map(|bytes| straighten(bytes as f64));
        let room = if high > low { (high - low) * 0.03 } else { 1.0 };
        Self { straighten, ends: [low - room, high + room], marks }
    }

    /// From zero, in steps of 1, 2 or 5 times a power of ten.
    pub fn linear(most: f64) -> Self {
        let most = if most > 0.0 { most } else { 1.0 };
        let step = round_values(most / 6.0).find(|&step| step >= most / 6.0).unwrap_or(most);
        Self::marked(|value| value, (0..=(most / step).ceil() as u32).map(|steps| step * f64::from(steps)))
    }

    /// For values above zero that are at least a power of ten apart.
    pub fn logarithmic(least: f64, most: f64) -> Self {
        let decades = (most / least).log10();
        let stride = if decades <= 2.5 { 1 } else { 3 * (decades / 8.0).ceil() as usize };
        let values = Vec::from_iter(round_values(least).step_by(stride));
        let first = values.partition_point(|&value| value <= least).saturating_sub(1);
        let last = values.partition_point(|&value| value < most);
        Self::marked(f64::ln, values.into_iter().take(last + 1).skip(first))
    }

    fn marked(straighten: fn(f64) -> f64, values: impl Iterator<Item = f64>) -> Self {
        let marks = Vec::from_iter(values.map(|value| (value, number_name(value))));
        Self { straighten, ends: [0, marks.len() - 1].map(|at| straighten(marks[at].0)), marks }
    }

    /// From 0 at the axis's start to 1 at its end.
    pub fn place(&self, value: f64) -> f64 {
        ((self.straighten)(value) - self.ends[0]) / (self.ends[1] - self.ends[0])
    }
}

/// 1, 2 and 5 times each power of ten, from the last power that is not above `start`.
fn round_values(start: f64) -> impl Iterator<Item = f64> {
    (start.log10().floor() as i32..50)
        .flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(power)))
}

fn number_name(value: f64) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, prefix) = prefixes.into_iter().find(|&(unit, _)| value >= unit).unwrap_or((1.0, ""));
    // The narrower type rounds away the error of the multiplications.
    format!("{}{prefix}", (value / unit) as f32)
}

/// A size in the largest unit that divides it.
pub fn size_name(bytes: usize) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(3) };
    format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power])
}
