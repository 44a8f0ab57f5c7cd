//! The mapper and the queries, against exhaustive search and naive models.

use fastrand::Rng;

use super::mapper::{LEVELS, Location, Pattern, Traffic};
use super::{Axis, Grid, fill_extents};

type Flows = Vec<(u32, u32, u64)>;

/// Lower is better, by the highest level at which two costs differ.
fn cost(flows: &Flows, locations: &[Location], seats: &[u32]) -> [u64; LEVELS] {
    let mut sums = [0; LEVELS];
    for &(from, to, weight) in flows {
        let [from, to] = [from, to].map(|rank| locations[seats[rank as usize] as usize]);
        let inner =
            (0..LEVELS - 1).find(|&level| from.parts[level] != to.parts[level]).map(|level| level + 1);
        if let Some(level) = if from.node != to.node { Some(0) } else { inner } {
            sums[level] += weight;
        }
    }
    sums
}

fn optimum(flows: &Flows, locations: &[Location], seats: &mut [u32], fixed: usize) -> [u64; LEVELS] {
    let tries = (fixed..seats.len()).map(|other| {
        seats.swap(fixed, other);
        let best = optimum(flows, locations, seats, fixed + 1);
        seats.swap(fixed, other);
        best
    });
    tries.min().unwrap_or_else(|| cost(flows, locations, seats))
}

fn given(count: usize) -> Vec<u32> {
    (0..count as u32).collect()
}

#[track_caller]
fn assert_permutation(mut seats: Vec<u32>) {
    seats.sort_unstable();
    assert_eq!(seats, given(seats.len()));
}

/// Uneven nodes whose processes come in no order.
fn scattered(random: &mut Rng, count: usize, nodes: u64) -> Vec<Location> {
    let location =
        |_| Location { node: random.u64(..nodes) * 77, parts: [2, 1, 2, 2].map(|parts| random.u16(..parts)) };
    (0..count).map(location).collect()
}

fn blocks(count: usize, per_node: usize) -> Vec<Location> {
    (0..count).map(|process| Location { node: (process / per_node) as u64, ..Location::default() }).collect()
}

fn random_flows(random: &mut Rng, count: usize) -> Flows {
    let heaviest = random.choice([2, 100, 1 << 45]).unwrap();
    let length = random.usize(..4 * count);
    (0..length)
        .map(|_| (random.u32(..count as u32), random.u32(..count as u32), random.u64(..heaviest)))
        .collect()
}

fn random_grid(random: &mut Rng, sizes: std::ops::Range<usize>) -> Grid {
    loop {
        let longest = random.usize(2..40);
        let axes = (0..random.usize(1..5))
            .map(|_| Axis { extent: random.usize(1..=longest), is_periodic: random.bool() });
        if let Some(grid) = Grid::new(axes).ok().filter(|grid| sizes.contains(&grid.size())) {
            return grid;
        }
    }
}

fn links(grid: &Grid) -> Flows {
    let link = |rank, axis| Some((rank as u32, grid.shift(rank, axis, 1).unwrap()[1]? as u32, 1));
    (0..grid.size())
        .flat_map(|rank| (0..grid.axes().len()).filter_map(move |axis| link(rank, axis)))
        .collect()
}

#[test]
fn small_cases_reach_the_optimum_of_exhaustive_search() {
    let random = &mut Rng::with_seed(1);
    for round in 0..120 {
        let grid = random_grid(random, 2..if round < 8 { 9 } else { 8 });
        let (count, nodes) = (grid.size(), random.u64(1..4));
        let flows = if round % 2 == 0 { links(&grid) } else { random_flows(random, count) };
        let (traffic, locations) =
            (Traffic::new(count as u32, flows.clone()), scattered(random, count, nodes));
        let pattern = if round % 2 == 0 { Pattern::Grid(&grid) } else { Pattern::Graph(&traffic) };
        let best = optimum(&flows, &locations, &mut given(count), 0);
        assert_eq!(cost(&flows, &locations, &pattern.map(&locations)), best, "round {round}");
        assert_eq!(cost(&flows, &locations, &mapped_alone(pattern, &locations))[0], best[0], "round {round}");
    }
}

#[test]
fn the_search_for_larger_graphs_finds_the_best_cut_of_twenty_ranks() {
    let random = &mut Rng::with_seed(2);
    for round in 0..6 {
        let (flows, locations) = (random_flows(random, 20), blocks(20, 15));
        let cut =
            |set: u32| flows.iter().map(|(a, b, weight)| u64::from((set >> a ^ set >> b) & 1) * weight).sum();
        let best: Option<u64> = (0..1u32 << 20).filter(|set| set.count_ones() == 5).map(cut).min();
        let seats = Pattern::Graph(&Traffic::new(20, flows.clone())).map(&locations);
        assert_eq!(Some(cost(&flows, &locations, &seats)[0]), best, "round {round}");
    }
}

/// What the processes find when each maps alone, knowing the inside of no node but its own.
fn mapped_alone(pattern: Pattern<'_>, locations: &[Location]) -> Vec<u32> {
    let mut seats = vec![u32::MAX; locations.len()];
    for (process, own) in (0..).zip(locations) {
        let seen = |other: &Location| Location {
            parts: if other.node == own.node { other.parts } else { [9; 4] },
            ..*other
        };
        seats[pattern.rank_of(&locations.iter().map(seen).collect::<Vec<_>>(), process) as usize] = process;
    }
    assert_permutation(seats.clone());
    seats
}

#[test]
fn a_mapping_is_a_permutation_that_repeats_and_is_never_worse() {
    let random = &mut Rng::with_seed(3);
    for round in 0..40 {
        let grid = random_grid(random, if round % 4 == 0 { 2049..3000 } else { 17..90 });
        let (count, nodes) = (grid.size(), random.u64(1..30));
        let flows = if round % 2 == 0 { links(&grid) } else { random_flows(random, count) };
        let (traffic, locations) =
            (Traffic::new(count as u32, flows.clone()), scattered(random, count, nodes));
        let pattern = if round % 2 == 0 { Pattern::Grid(&grid) } else { Pattern::Graph(&traffic) };
        let seats = pattern.map(&locations);
        assert_permutation(seats.clone());
        let found = cost(&flows, &locations, &seats);
        assert!(found <= cost(&flows, &locations, &given(count)), "round {round}");
        // An order that is good already is the hardest to keep up with.
        let good: Vec<Location> = seats.iter().map(|&seat| locations[seat as usize]).collect();
        assert!(cost(&flows, &good, &pattern.map(&good)) <= found, "round {round}");
        let rank = random.usize(..count);
        assert_eq!(pattern.rank_of(&locations, seats[rank]) as usize, rank, "round {round}");
    }
}

#[test]
fn processes_that_map_alone_agree() {
    let random = &mut Rng::with_seed(4);
    for (sizes, nodes) in [(10..17, 1), (10..17, 3), (17..24, 1), (17..24, 4)] {
        let grid = random_grid(random, sizes);
        let (flows, locations) = (links(&grid), scattered(random, grid.size(), nodes));
        let seats = mapped_alone(Pattern::Grid(&grid), &locations);
        assert!(cost(&flows, &locations, &seats) <= cost(&flows, &locations, &given(grid.size())));
    }
}

#[test]
fn in_a_large_grid_a_process_finds_its_rank_without_the_others() {
    let random = &mut Rng::with_seed(7);
    let grid = Grid::new([Axis::open(67), Axis::periodic(5), Axis::periodic(791)]).unwrap();
    let location =
        |process: usize| Location { node: (process % 5003).min(4900) as u64, ..Location::default() };
    let locations: Vec<_> = (0..grid.size()).map(location).collect();
    let seats = Pattern::Grid(&grid).map(&locations);
    for rank in [0, grid.size() - 1].into_iter().chain((0..6).map(|_| random.usize(..grid.size()))) {
        assert_eq!(Pattern::Grid(&grid).rank_of(&locations, seats[rank]) as usize, rank);
    }
}

#[test]
fn an_order_that_cannot_be_improved_stays() {
    for count in [12, 64, 2048] {
        let line = Grid::new([Axis::open(count)]).unwrap();
        assert_eq!(Pattern::Grid(&line).map(&blocks(count, 4)), given(count));
        assert_eq!(Pattern::Graph(&Traffic::new(count as u32, [])).map(&blocks(count, 4)), given(count));
    }
}

#[test]
fn stencils_of_4096_ranks_are_tiled_with_squares_and_cubes() {
    for (extents, before, after) in [(&[64, 64][..], 4032, 896), (&[16, 16, 16], 4608, 2304)] {
        let grid = Grid::new(extents.iter().copied().map(Axis::open)).unwrap();
        let (flows, locations) = (links(&grid), blocks(4096, 64));
        let crossing = |seats: Vec<u32>| cost(&flows, &locations, &seats)[0];
        assert_eq!([given(4096), Pattern::Grid(&grid).map(&locations)].map(crossing), [before, after]);
    }
}

#[test]
fn clusters_hidden_in_a_large_graph_are_found_at_each_level() {
    let random = &mut Rng::with_seed(5);
    let mut names = given(512);
    random.shuffle(&mut names);
    // Groups of 8 talk most, and groups of 32 more than the rest.
    let mut flows = Flows::new();
    for (group, weight) in
        [(8, 1000), (8, 1000), (8, 1000), (8, 1000), (8, 1000), (32, 60), (32, 60), (512, 1)]
    {
        flows.extend(
            (0..512).map(|rank| (names[rank], names[rank / group * group + random.usize(..group)], weight)),
        );
    }
    let locations: Vec<_> =
        (0..512).map(|seat| Location { node: seat / 32, parts: [0, 0, seat as u16 / 8, 0] }).collect();
    let mut planted = given(512);
    planted.sort_by_key(|&seat| names[seat as usize]);
    let seats = Pattern::Graph(&Traffic::new(512, flows.clone())).map(&locations);
    assert_eq!(cost(&flows, &locations, &seats), cost(&flows, &locations, &planted));
}

#[test]
fn extents_lie_as_close_together_as_they_can() {
    fn all(ranks: usize, count: usize) -> Vec<Vec<usize>> {
        let divisors = (1..=ranks).filter(|&extent| ranks.is_multiple_of(extent));
        match count {
            1 => vec![vec![ranks]],
            _ => divisors
                .flat_map(|first| {
                    all(ranks / first, count - 1).into_iter().map(move |rest| [vec![first], rest].concat())
                })
                .collect(),
        }
    }
    for (ranks, count) in (1..400).flat_map(|ranks| (1..5).map(move |count| (ranks, count))) {
        let mut extents = vec![0; count];
        fill_extents(ranks, &mut extents).unwrap();
        let falling = all(ranks, count).into_iter().filter(|extents| extents.is_sorted_by(|a, b| a >= b));
        let rating = |extents: &Vec<usize>| {
            (ranks + extents[count - 1] - extents[0], Vec::from_iter(extents.iter().rev().copied()))
        };
        assert_eq!(Some(extents), falling.max_by_key(rating));
    }
    for (ranks, count, largest) in [
        (2_147_483_647, 40, 2_147_483_647),
        (2_095_133_040, 7, 34),
        (2_095_133_040, 40, 19),
        (1 << 31, 50, 2),
    ] {
        let mut extents = vec![0; count];
        fill_extents(ranks, &mut extents).unwrap();
        assert!(extents.iter().product::<usize>() == ranks && extents[0] <= largest, "{extents:?}");
    }
}

#[test]
fn a_shift_is_a_step_in_the_coordinates() {
    let random = &mut Rng::with_seed(6);
    for _ in 0..500 {
        let grid = random_grid(random, 1..5000);
        let (rank, axis, steps) =
            (random.usize(..grid.size()), random.usize(..grid.axes().len()), random.i32(-50..50));
        let coordinates = grid.coordinates(rank).unwrap();
        assert_eq!(
            coordinates.iter().zip(grid.axes()).fold(0, |rank, (at, axis)| rank * axis.extent + at),
            rank
        );
        let moved = [-steps, steps].map(|steps| {
            let mut place: Vec<i64> = coordinates.iter().map(|&at| at as i64).collect();
            place[axis] += i64::from(steps);
            grid.rank_at(&place).ok()
        });
        assert_eq!(grid.shift(rank, axis, steps).unwrap(), moved);
    }
}
