//! The mapper: gives each process a rank so that the least traffic crosses between nodes, then the least between
//! packages, and so on down the levels.
//!
//! It splits the ranks among the parts of one level, and then each part's ranks among its own parts. A split
//! replaces the one given only if it is better, so the result is never worse. Nothing depends on a clock, a
//! hash or a platform: processes that map alone agree.

mod anneal;
mod balance;
mod bisect;
mod exact;
mod layouts;
mod level;
mod random;
mod refine;
mod strips;
mod traffic;

use std::collections::HashMap;

use bytemuck::{Pod, Zeroable};
use level::Level;
use random::Random;
pub use traffic::{Edge, Traffic};

use super::Grid;

/// Nodes, and the levels inside one.
pub const LEVELS: usize = 5;

/// The largest grid that is also tried as a graph: where every part touches the rim, strips fit badly.
const SMALL_GRID: usize = 2048;

/// Where a process runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Location {
    /// Equal for the processes of a node.
    pub node: u64,
    /// Its package, NUMA node, third-level and second-level cache.
    pub parts: [u16; LEVELS - 1],
}

impl Location {
    fn at(&self, level: usize) -> u64 {
        level.checked_sub(1).map_or(self.node, |inner| self.parts[inner].into())
    }

    /// The highest level at which the two lie in different parts.
    pub fn parting(&self, other: &Self) -> Option<usize> {
        (0..LEVELS).find(|&level| self.at(level) != other.at(level))
    }
}

/// The traffic that crosses each level but none above it, if rank `r` runs at `location(r)`.
pub fn crossings(traffic: &Traffic, location: impl Fn(usize) -> Location) -> [i64; LEVELS] {
    let mut sums = [0; LEVELS];
    for (from, edge) in traffic.pairs() {
        if let Some(level) = location(from).parting(&location(edge.to as usize)) {
            sums[level] += edge.weight;
        }
    }
    sums
}

/// How ranks talk. Each method takes the locations of as many processes, in the order given.
#[derive(Clone, Copy, Debug)]
pub enum Pattern<'a> {
    /// Equally, with their neighbours along each axis.
    Grid(&'a Grid),
    /// In any way.
    Graph(&'a Traffic),
}

impl Pattern<'_> {
    /// The process of each rank.
    pub fn map(self, locations: &[Location]) -> Vec<u32> {
        self.place(locations, Effort::of(self))
    }

    /// The rank of one `process`. Of processes on other nodes, only the node counts.
    pub fn rank_of(self, locations: &[Location], process: u32) -> u32 {
        let Some(level) = Level::first(locations, process) else { return process };
        let effort = Effort::of(self);
        let rank_in =
            |seats: Vec<u32>, seat| seats.iter().position(|&its| its == seat).expect("all are seated");
        if level.number > 0 && locations.len() <= effort.exact {
            return rank_in(self.place(locations, effort), process) as u32;
        }
        let (part, processes) = (level.part_of(process), &level.company);
        let direct = if let Self::Grid(grid) = self { strips::cells_of(grid, &level, part) } else { None };
        let ranks = direct.unwrap_or_else(|| {
            (0..)
                .zip(self.divide(&level, effort))
                .filter_map(|(rank, its)| (its == part).then_some(rank))
                .collect()
        });
        let seats = Pattern::Graph(&self.among(&ranks)).place(&pick(locations, processes), effort.inner());
        ranks[rank_in(pick(processes, &seats), process)]
    }

    fn place(self, locations: &[Location], effort: Effort) -> Vec<u32> {
        let mut seats: Vec<u32> = (0..locations.len() as u32).collect();
        let Some(level) = Level::first(locations, 0) else { return seats };
        if locations.len() <= effort.exact {
            return exact::place(&self.traffic(), locations);
        }
        let division = self.divide(&level, effort);
        // The parts of a regular pattern come in a few shapes.
        let mut known = HashMap::new();
        for (ranks, processes) in level.members(&division).iter().zip(level.members(level.parts())) {
            let mut inside = pick(locations, &processes);
            inside.iter_mut().for_each(|location| location.node = 0);
            let chosen = known.entry((self.among(ranks), inside)).or_insert_with_key(|(traffic, inside)| {
                Pattern::Graph(traffic).place(inside, effort.inner())
            });
            for (&rank, &seat) in ranks.iter().zip(chosen.iter()) {
                seats[rank as usize] = processes[seat as usize];
            }
        }
        seats
    }

    /// The part of each rank.
    fn divide(self, level: &Level, effort: Effort) -> Vec<u32> {
        let count = level.count();
        match self {
            Self::Grid(grid) if count > SMALL_GRID => strips::divide(grid, level),
            _ if count <= effort.exact => {
                let plain =
                    level.parts().iter().map(|&part| Location { node: part.into(), ..Location::default() });
                pick(level.parts(), &exact::place(&self.traffic(), &plain.collect::<Vec<_>>()))
            }
            Self::Grid(grid) => improve(&self.traffic(), strips::divide(grid, level), &level.sizes, effort),
            Self::Graph(traffic) => improve(traffic, level.parts().to_vec(), &level.sizes, effort),
        }
    }

    /// The pattern as a graph. Each link of a grid weighs 1.
    pub fn traffic(self) -> Traffic {
        match self {
            Self::Grid(grid) => self.among(&Vec::from_iter(0..grid.size() as u32)),
            Self::Graph(traffic) => traffic.clone(),
        }
    }

    /// The traffic among some `ranks`, which are in ascending order.
    fn among(self, ranks: &[u32]) -> Traffic {
        let index = |rank| Some(ranks.binary_search(&rank).ok()? as u32);
        let mut inside = Traffic::with_room(ranks.len(), 0);
        for &rank in ranks {
            match self {
                Self::Grid(grid) => inside.push(grid.around(rank as usize).flat_map(|[before, after]| {
                    // On a ring of two, both links lead to one neighbour.
                    let weight = 1 + i64::from(before == after);
                    let near = before.into_iter().chain(after.filter(|_| before != after));
                    near.map(|to| to as u32)
                        .filter(|&to| to != rank)
                        .filter_map(move |to| Some(Edge { to: index(to)?, weight }))
                })),
                Self::Graph(traffic) => inside.push(
                    traffic
                        .of(rank as usize)
                        .iter()
                        .filter_map(|&edge| Some(Edge { to: index(edge.to)?, ..edge })),
                ),
            }
        }
        inside
    }
}

/// A division with parts of these `sizes` that is better than `given`, or else that one.
fn improve(traffic: &Traffic, given: Vec<u32>, sizes: &[u32], effort: Effort) -> Vec<u32> {
    let mut best = (traffic.cut(&given), given);
    if best.0 == 0 {
        return best.1;
    }
    let random = &mut Random::default();
    let offer = |best: &mut (i64, Vec<u32>), parts: Vec<u32>| {
        let cut = traffic.cut(&parts);
        if cut < best.0 {
            *best = (cut, parts);
        }
    };
    for _ in 0..effort.rounds {
        offer(&mut best, bisect::divide(traffic, sizes, effort.tries, random));
        // Meshes gain most from melting their borders, and random graphs from a little warmth.
        for heat in [0.2, 0.05].into_iter().filter(|_| effort.sweeps > 0) {
            let parts = anneal::anneal(traffic, &best.1, sizes.len(), effort.sweeps, heat, random);
            offer(&mut best, parts);
        }
    }
    best.1
}

/// How hard to search. It follows from the pattern's size, so that the time stays in bounds.
#[derive(Clone, Copy)]
struct Effort {
    /// Up to so many ranks, every placement is considered.
    exact: usize,
    rounds: usize,
    tries: usize,
    sweeps: usize,
}

impl Effort {
    fn of(pattern: Pattern<'_>) -> Self {
        let bulk = match pattern {
            Pattern::Grid(grid) => grid.size().min(4096) * 7,
            Pattern::Graph(traffic) => traffic.bulk(),
        };
        Self {
            exact: exact::MOST,
            rounds: (8_000 / bulk).clamp(1, 4),
            tries: (300_000 / bulk).clamp(1, 8),
            sweeps: (30_000_000 / bulk).clamp(30, 1000),
        }
    }

    /// Traffic inside a node costs less, and there are many nodes and levels.
    fn inner(self) -> Self {
        Self { exact: if self.tries > 4 { 12 } else { 8 }, rounds: 1, sweeps: 0, ..self }
    }
}

fn pick<T: Copy>(items: &[T], indices: &[u32]) -> Vec<T> {
    indices.iter().map(|&index| items[index as usize]).collect()
}
