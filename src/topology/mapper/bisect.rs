//! Multilevel bisection: merges vertices until few are left, cuts those, and refines on the way back.

use super::random::Random;
use super::refine::{Cut, Task};
use super::{Edge, Traffic};

/// A graph of so few vertices is cut as it is.
const COARSEST: usize = 24;

/// The part of each vertex, where part `p` gets exactly `sizes[p]`. Each cut is the best of `tries`.
pub fn divide(traffic: &Traffic, sizes: &[u32], tries: usize, random: &mut Random) -> Vec<u32> {
    let mut parts = vec![0; traffic.ranks()];
    if sizes.len() == 1 {
        return parts;
    }
    let (low, high) = sizes.split_at(sizes.len() / 2);
    let masses = vec![1; traffic.ranks()];
    let task = Task { traffic, masses: &masses, target: low.iter().sum::<u32>().into(), slack: 0 };
    let sides = best_of(tries, || bisect(task, random)).sides;
    if sizes.len() == 2 {
        return sides;
    }
    for ((members, inside), (sizes, first)) in
        traffic.split(&sides, 2).iter().zip([(low, 0), (high, low.len())])
    {
        for (&vertex, part) in members.iter().zip(divide(inside, sizes, tries, random)) {
            parts[vertex as usize] = first as u32 + part;
        }
    }
    parts
}

fn best_of<'a>(tries: usize, attempt: impl FnMut() -> Cut<'a>) -> Cut<'a> {
    std::iter::repeat_with(attempt).take(tries).min_by_key(Cut::score).expect("there is at least one try")
}

fn bisect<'a>(task: Task<'a>, random: &mut Random) -> Cut<'a> {
    let count = task.masses.len();
    let total: u32 = task.masses.iter().sum();
    let coarser = (count > COARSEST).then(|| coarsen(task, (total / (COARSEST as u32 / 2)).max(2), random));
    let Some((traffic, masses, merged)) = coarser.filter(|(_, masses, _)| masses.len() * 10 < count * 9)
    else {
        // Refinement grows side 0 from its one vertex, since it takes from the heavier side.
        return best_of(if count as u32 == total { 1 } else { 2 }, || {
            let mut sides = vec![1; count];
            sides[random.below(count)] = 0;
            Cut::new(task, sides).refine()
        });
    };
    let slack = masses.iter().max().map_or(0, |&heaviest| i64::from(heaviest / 2));
    let sides = bisect(Task { traffic: &traffic, masses: &masses, slack, ..task }, random).sides;
    Cut::new(task, merged.iter().map(|&vertex| sides[vertex as usize]).collect()).refine()
}

/// Merges pairs of up to `heaviest` ranks. Returns the new graph, its masses and what became of each vertex.
fn coarsen(task: Task<'_>, heaviest: u32, random: &mut Random) -> (Traffic, Vec<u32>, Vec<u32>) {
    const NONE: u32 = u32::MAX;
    let Task { traffic, masses, .. } = task;
    let count = masses.len();
    let mut order: Vec<u32> = (0..count as u32).collect();
    // Shuffling only nearby keeps what order the numbers have, and the caches warm.
    (1..count).for_each(|at| order.swap(at, at - random.below(at.min(16) + 1)));
    let mut mates = vec![NONE; count];
    // A vertex that found no free neighbour, by its strongest one. The next such vertex joins it, or else stars
    // and silent ranks would never shrink.
    let mut lonely = vec![NONE; count + 1];
    for vertex in order {
        if mates[vertex as usize] != NONE {
            continue;
        }
        let edges = traffic.of(vertex as usize);
        let fits = |other: u32| masses[vertex as usize] + masses[other as usize] <= heaviest;
        let (mut mate, mut best) = (vertex, 0.0);
        for edge in edges.iter().filter(|edge| mates[edge.to as usize] == NONE && fits(edge.to)) {
            let weight = edge.weight as f32;
            let rating = weight * weight / masses[edge.to as usize] as f32;
            if rating > best {
                (mate, best) = (edge.to, rating);
            }
        }
        if mate == vertex && edges.len() <= 2 {
            let hub = edges.iter().max_by_key(|edge| edge.weight).map_or(count, |edge| edge.to as usize);
            match std::mem::replace(&mut lonely[hub], vertex) {
                other if other != NONE && fits(other) => (mate, lonely[hub]) = (other, NONE),
                _ => {}
            }
        }
        (mates[vertex as usize], mates[mate as usize]) = (mate, vertex);
    }

    let leaders: Vec<usize> = (0..count).filter(|&vertex| mates[vertex] as usize >= vertex).collect();
    let mut merged = vec![0; count];
    for (number, &leader) in (0..).zip(&leaders) {
        (merged[leader], merged[mates[leader] as usize]) = (number, number);
    }
    let mut coarse = Traffic::with_room(leaders.len(), traffic.bulk() - count);
    let mut coarse_masses = vec![0; leaders.len()];
    let (mut sums, mut touched) = (vec![0; leaders.len()], Vec::new());
    for (number, &leader) in leaders.iter().enumerate() {
        let pair = [leader, mates[leader] as usize];
        for &vertex in &pair[usize::from(pair[0] == pair[1])..] {
            coarse_masses[number] += masses[vertex];
            for edge in traffic.of(vertex) {
                let to = merged[edge.to as usize];
                if sums[to as usize] == 0 && to as usize != number {
                    touched.push(to);
                }
                sums[to as usize] += edge.weight;
            }
        }
        sums[number] = 0;
        coarse.push(touched.drain(..).map(|to| Edge { to, weight: std::mem::take(&mut sums[to as usize]) }));
    }
    (coarse, coarse_masses, merged)
}
