//! The most even grid for a number of ranks.

use crate::base::{Error, ErrorKind, Result};

/// Replaces each 0 in `extents` so that their product is `ranks`. The new extents fall from first to last, and
/// lie as close together as they can; of equally close ones, those with the largest small extents win.
///
/// ```
/// let mut extents = [0, 2, 0];
/// tagrail::fill_extents(24, &mut extents)?;
/// assert_eq!(extents, [4, 2, 3]);
/// # tagrail::Result::<()>::Ok(())
/// ```
#[doc(alias = "MPI_Dims_create")]
pub fn fill_extents(ranks: usize, extents: &mut [usize]) -> Result<()> {
    if !(1..=u32::MAX as usize).contains(&ranks) {
        return Err(super::mistake(format!("a grid has from 1 to {} ranks, not {ranks}", u32::MAX)));
    }
    let given = extents.iter().fold(1, |product: usize, &extent| product.saturating_mul(extent.max(1)));
    let free = extents.iter().filter(|&&extent| extent == 0).count();
    if !ranks.is_multiple_of(given) || (free == 0 && given != ranks) {
        let message =
            format!("no grid of {ranks} ranks has dimensions whose fixed extents multiply to {given}");
        return Err(Error::new(ErrorKind::Dimensions, message));
    }
    let rest = ranks / given;
    let small = (1..=rest.isqrt()).filter(|&divisor| rest.is_multiple_of(divisor));
    let mut divisors: Vec<usize> = small.flat_map(|divisor| [divisor, rest / divisor]).collect();
    divisors.sort_unstable_by(|a, b| b.cmp(a));
    divisors.dedup();
    let mut best = Vec::new();
    // No number has more prime factors than bits, so further extents are 1.
    search(rest, free.min(u32::BITS as usize) as u32, &divisors, &mut Vec::new(), &mut best);
    extents.iter_mut().filter(|extent| **extent == 0).for_each(|extent| *extent = best.pop().unwrap_or(1));
    Ok(())
}

/// Extends the rising extents `chosen` by `count` more whose product is `rest`. It tries large ones first.
fn search(rest: usize, count: u32, divisors: &[usize], chosen: &mut Vec<usize>, best: &mut Vec<usize>) {
    let spread = best.first().zip(best.last()).map_or(usize::MAX, |(least, most)| most - least);
    if count <= 1 {
        if rest - chosen.first().unwrap_or(&rest) < spread {
            *best = [&chosen[..], &[rest]].concat();
        }
        return;
    }
    // Even equal extents would be too large.
    if chosen.first().is_some_and(|least| (least.saturating_add(spread) - 1).saturating_pow(count) < rest) {
        return;
    }
    let least = chosen.last().copied().unwrap_or(1);
    for &extent in divisors.iter().take_while(|&&extent| extent >= least) {
        if extent.saturating_pow(count) <= rest && rest.is_multiple_of(extent) {
            chosen.push(extent);
            search(rest / extent, count - 1, divisors, chosen, best);
            chosen.pop();
        }
    }
}
