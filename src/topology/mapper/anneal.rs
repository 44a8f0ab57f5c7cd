//! Improves all parts at once by simulated annealing, which mends what cutting in halves has fixed too early.
//!
//! Single vertices move, so parts may stray from their sizes. Each part has a price that rises while it is too
//! full, and [`balance`] removes what is left.

use super::Traffic;
use super::balance::balance;
use super::random::Random;

/// Other `parts` of the same sizes, after `sweeps` looks at each vertex. `heat` is the share of the moves for
/// the worse that are taken at first.
pub fn anneal(
    traffic: &Traffic,
    parts: &[u32],
    count: usize,
    sweeps: usize,
    heat: f32,
    random: &mut Random,
) -> Vec<u32> {
    let crossing = traffic.pairs().filter(|(from, edge)| parts[*from] != parts[edge.to as usize]).count();
    let mut temperature = traffic.cut(parts) as f32 / crossing.max(1) as f32 * 0.3;
    let mut parts = parts.to_vec();
    let (mut excess, mut prices) = (vec![0i32; count], vec![0f32; count]);
    for sweep in 0..sweeps {
        let left = 1.0 - sweep as f32 / sweeps as f32;
        // What it costs to overfill a part. As it grows, few vertices are left to hand on at the end.
        let stiffness = temperature * (0.5 + 1.5 * (1.0 - left) * (1.0 - left));
        let (mut worse, mut taken) = (0u32, 0u32);
        for vertex in 0..parts.len() {
            let (edges, from) = (traffic.of(vertex), parts[vertex]);
            let to = match edges.get(random.below(edges.len())) {
                Some(edge) => parts[edge.to as usize],
                None => random.below(count) as u32,
            };
            if to == from {
                continue;
            }
            let pull = |part| i64::from(part == from) - i64::from(part == to);
            let loss: i64 = edges.iter().map(|edge| edge.weight * pull(parts[edge.to as usize])).sum();
            let (from, to) = (from as usize, to as usize);
            let crowding = stiffness * (excess[to] - excess[from] + 1) as f32 + prices[to] - prices[from];
            let moves = loss as f32 + crowding < temperature * random.exponential();
            worse += u32::from(loss > 0);
            taken += u32::from(loss > 0 && moves);
            if moves {
                parts[vertex] = to as u32;
                excess[from] -= 1;
                excess[to] += 1;
            }
        }
        for (price, &excess) in prices.iter_mut().zip(&excess) {
            *price += 0.2 * stiffness * excess as f32;
        }
        // Steering by the share of moves makes the schedule suit any weights and degrees.
        let step = 1.0 + (8.0 / sweeps as f32).min(0.1);
        temperature *= if taken as f32 >= heat * left * left * worse as f32 { 1.0 / step } else { step };
    }
    balance(traffic, &mut parts, excess);
    parts
}
