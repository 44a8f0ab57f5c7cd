//! The traffic across each level, before and after.

use std::fmt::Write;

use tagrail::topology::mapper::{LEVELS, Location, crossings};

use super::cluster::Cluster;
use super::workload::Workload;

const NAMES: [&str; LEVELS] = ["nodes", "packages", "NUMA nodes", "L3 caches", "cores (L2)"];

pub struct Report<'a> {
    pub workload: &'a Workload,
    pub cluster: &'a Cluster,
    /// The seat of each rank, before and after.
    pub seats: [Vec<u32>; 2],
    /// One for nodes, and one for each other level at which the seats differ.
    pub rows: Vec<Row>,
}

/// The traffic between the parts of a level, which includes that of the levels above.
pub struct Row {
    pub level: usize,
    pub name: &'static str,
    pub amounts: [f64; 2],
}

impl<'a> Report<'a> {
    pub fn new(workload: &'a Workload, cluster: &'a Cluster, seats: &[u32]) -> Self {
        let seats = [Vec::from_iter(0..seats.len() as u32), seats.to_vec()];
        let locations = &cluster.locations;
        let sums = seats
            .each_ref()
            .map(|seats| crossings(&workload.traffic, |rank| locations[seats[rank] as usize]));
        let mut sorted = locations.clone();
        sorted.sort_unstable_by_key(|location| (location.node, location.parts));
        let mut divides = [false; LEVELS];
        sorted
            .array_windows()
            .filter_map(|[one, next]| one.parting(next))
            .for_each(|level| divides[level] = true);
        let row = |level: usize| {
            let amounts = sums.map(|sums| sums[..=level].iter().sum::<i64>() as f64 * workload.scale);
            Row { level, name: NAMES[level], amounts }
        };
        let rows = (0..LEVELS).filter(|&level| level == 0 || divides[level]).map(row).collect();
        Self { workload, cluster, seats, rows }
    }

    /// Where `rank` runs before (0) or after (1).
    pub fn location(&self, when: usize, rank: usize) -> Location {
        self.cluster.locations[self.seats[when][rank] as usize]
    }

    pub fn title(&self) -> String {
        let counted = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        format!("{} on {}", counted(self.seats[0].len(), "rank"), counted(self.cluster.hosts.len(), "node"))
    }

    pub fn heading(&self) -> String {
        let (first, rest) = self.workload.unit.split_at(1);
        format!("{}{rest} between", first.to_uppercase())
    }

    pub fn table(&self) -> String {
        let mut text = format!(
            "{}\n\n{:16}{:>16}{:>16}{:>9}\n",
            self.title(),
            self.heading(),
            "before",
            "after",
            "change"
        );
        for row in &self.rows {
            let [before, after] = row.amounts.map(amount);
            _ = writeln!(text, "{:16}{before:>16} {after:>15} {:>8}", row.name, row.change());
        }
        text
    }
}

impl Row {
    pub fn change(&self) -> String {
        match self.amounts {
            [before, after] if before == after => "0%".into(),
            [0.0, _] => "new".into(),
            [before, after] => format!("{:+.1}%", (after / before - 1.0) * 100.0),
        }
    }
}

pub fn amount(value: f64) -> String {
    match value {
        ..1e15 if value.fract() == 0.0 => format!("{value}"),
        0.1..1e11 => format!("{value:.3}"),
        _ => format!("{value:.4e}"),
    }
}
