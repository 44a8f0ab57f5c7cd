//! The best placement of a few ranks, over all levels at once, by dynamic programming over sets of ranks.

use super::{LEVELS, Level, Location, Traffic, crossings, pick};

/// The most ranks that it takes.
pub const MOST: usize = 16;

/// The traffic that stays inside the parts of each level: more is better.
type Kept = [i64; LEVELS];

/// Some processes, which take any set of as many ranks.
enum Share {
    /// Nothing tells these apart.
    Alike(Vec<u32>),
    /// One part of `level` with `size` processes, and the other parts of that level.
    Divided {
        level: usize,
        size: u32,
        first: Box<Share>,
        rest: Box<Share>,
        /// Whether all those parts have one shape, so that their order cannot matter.
        is_symmetric: bool,
        /// For a set of ranks, the best result and the first part's ranks in it.
        best: foldhash::HashMap<usize, (Kept, usize)>,
    },
}

/// The process of each rank.
pub fn place(traffic: &Traffic, locations: &[Location]) -> Vec<u32> {
    let count = locations.len();
    let mut inside = vec![0; 1 << count];
    for set in 1..inside.len() {
        let edges = traffic.of(set.trailing_zeros() as usize).iter().filter(|edge| set >> edge.to & 1 == 1);
        inside[set] = inside[set & (set - 1)] + edges.map(|edge| edge.weight).sum::<i64>();
    }
    let given: Vec<u32> = (0..count as u32).collect();
    let mut seats = given.clone();
    let mut all = Share::new(locations, given.clone());
    all.solve((1 << count) - 1, &inside);
    all.seat((1 << count) - 1, &mut seats);
    let cost = |seats: &Vec<u32>| crossings(traffic, |rank| locations[seats[rank] as usize]);
    std::cmp::min_by_key(given, seats, cost)
}

impl Share {
    fn new(locations: &[Location], processes: Vec<u32>) -> Self {
        let own = pick(locations, &processes);
        let Some(level) = Level::first(&own, 0) else { return Self::Alike(processes) };
        let parts = level.members(level.parts()).into_iter().map(|members| pick(&processes, &members));
        parts.rev().fold(Self::Alike(Vec::new()), |rest, part| {
            let size = part.len() as u32;
            let first = Box::new(Self::new(locations, part));
            let is_symmetric = match &rest {
                Self::Alike(_) => true,
                Self::Divided { first: next, is_symmetric, .. } => *is_symmetric && first.resembles(next),
            };
            Self::Divided {
                level: level.number,
                size,
                first,
                rest: rest.into(),
                is_symmetric,
                best: <_>::default(),
            }
        })
    }

    fn resembles(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Alike(ours), Self::Alike(theirs)) => ours.len() == theirs.len(),
            (
                Self::Divided { level, first, rest, .. },
                Self::Divided { level: its, first: head, rest: tail, .. },
            ) => level == its && first.resembles(head) && rest.resembles(tail),
            _ => false,
        }
    }

    /// The most that can stay inside the parts of each level, given the traffic `inside` each set of ranks.
    fn solve(&mut self, ranks: usize, inside: &[i64]) -> Kept {
        let Self::Divided { level, size, first, rest, is_symmetric, best } = self else {
            return [inside[ranks]; LEVELS];
        };
        if let Some(&(kept, _)) = best.get(&ranks) {
            return kept;
        }
        let fixed = if *is_symmetric { ranks.isolate_lowest_one() } else { 0 };
        let mut found = ([-1; LEVELS], 0);
        subsets(ranks ^ fixed, *size - fixed.count_ones(), fixed, &mut |taken| {
            let (ours, theirs) = (first.solve(taken, inside), rest.solve(ranks ^ taken, inside));
            let kept =
                std::array::from_fn(|at| if at < *level { inside[ranks] } else { ours[at] + theirs[at] });
            if kept > found.0 {
                found = (kept, taken);
            }
        });
        best.insert(ranks, found);
        found.0
    }

    fn seat(&self, ranks: usize, seats: &mut [u32]) {
        match self {
            Self::Alike(processes) => {
                let ranks = (0..seats.len()).filter(|rank| ranks >> rank & 1 == 1);
                ranks.zip(processes).for_each(|(rank, &process)| seats[rank] = process);
            }
            Self::Divided { first, rest, best, .. } => {
                let taken = best[&ranks].1;
                first.seat(taken, seats);
                rest.seat(ranks ^ taken, seats);
            }
        }
    }
}

/// Visits `chosen` with each choice of `count` members of `set`.
fn subsets(mut set: usize, count: u32, chosen: usize, visit: &mut impl FnMut(usize)) {
    if count == 0 {
        return visit(chosen);
    }
    while set.count_ones() >= count {
        let lowest = set.isolate_lowest_one();
        set ^= lowest;
        subsets(set, count - 1, chosen | lowest, visit);
    }
}
