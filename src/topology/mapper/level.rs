//! The highest level at which some processes lie in different parts.

use std::cell::OnceCell;

use super::{LEVELS, Location};

/// Its parts are numbered as they first appear.
pub struct Level<'a> {
    pub number: usize,
    /// The number of processes in each part.
    pub sizes: Vec<u32>,
    /// The processes in the part of the one that was asked about.
    pub company: Vec<u32>,
    /// The number of stretches of processes that are in one part.
    pub runs: usize,
    pub locations: &'a [Location],
    numbers: foldhash::HashMap<u64, u32>,
    parts: OnceCell<Vec<u32>>,
}

impl<'a> Level<'a> {
    /// `None` if nothing tells the processes apart.
    pub fn first(locations: &'a [Location], asked: u32) -> Option<Self> {
        let differs =
            |&level: &usize| locations.iter().any(|other| other.at(level) != locations[0].at(level));
        // The level of nodes, which has by far the most processes, gets a loop of its own.
        Some(match (0..LEVELS).find(differs)? {
            0 => Self::tally(0, locations, asked),
            number => Self::tally(number, locations, asked),
        })
    }

    #[inline(always)]
    fn tally(number: usize, locations: &'a [Location], asked: u32) -> Self {
        let (mut numbers, mut names, mut sizes) = (foldhash::HashMap::default(), Vec::new(), Vec::new());
        let (own, mut company) = (locations[asked as usize].at(number), Vec::new());
        let (mut next, mut start, mut runs) = (0, 0, 0);
        for run in locations.chunk_by(|a, b| a.at(number) == b.at(number)) {
            let (name, length) = (run[0].at(number), run.len() as u32);
            // Launchers deal to the nodes in turn, which spares most look-ups.
            if names.get(next) != Some(&name) {
                next = *numbers.entry(name).or_insert_with(|| {
                    names.push(name);
                    sizes.push(0);
                    names.len() as u32 - 1
                }) as usize;
            }
            if name == own {
                company.extend(start..start + length);
            }
            sizes[next] += length;
            (next, start, runs) = (next + 1, start + length, runs + 1);
        }
        Self { number, runs, sizes, company, locations, numbers, parts: OnceCell::new() }
    }

    /// The number of processes.
    pub fn count(&self) -> usize {
        self.locations.len()
    }

    pub fn part_of(&self, process: u32) -> u32 {
        self.numbers[&self.locations[process as usize].at(self.number)]
    }

    /// The part of each process.
    pub fn parts(&self) -> &[u32] {
        self.parts.get_or_init(|| {
            let mut parts = Vec::with_capacity(self.count());
            for run in self.locations.chunk_by(|a, b| a.at(self.number) == b.at(self.number)) {
                parts.extend(std::iter::repeat_n(self.part_of(parts.len() as u32), run.len()));
            }
            parts
        })
    }

    /// For each part, the places at which `parts` names it.
    pub fn members(&self, parts: &[u32]) -> Vec<Vec<u32>> {
        let mut members = vec![Vec::new(); self.sizes.len()];
        (0..).zip(parts).for_each(|(member, &part)| members[part as usize].push(member));
        members
    }
}
