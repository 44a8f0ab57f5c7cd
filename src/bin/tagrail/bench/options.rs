//! What the user asks `tagrail bench` to measure.

use std::iter::successors;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::Serialize;
use tagrail::base::settings;

const LARGEST_BYTES: u64 = 1 << 30;

/// The arguments of `tagrail bench`.
#[derive(Args, Debug)]
pub struct Options {
    /// What to measure [default: the four figures of pairs]
    #[arg(value_delimiter = ',', ignore_case = true)]
    figures: Vec<Figure>,
    /// How many ranks to start, unless a launcher has; the first half is paired with the second
    #[arg(short = 'n', long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..))]
    pub ranks: u32,
    /// Message sizes up to 1GiB, such as 8,1000,64K; a range doubles from step to step
    #[arg(short, long, default_value = "1..4M", value_parser = sizes)]
    pub sizes: Sizes,
    /// How long to spend on each figure at each size
    #[arg(short, long, default_value = "150ms", value_parser = settings::duration)]
    pub time: Duration,
    /// How many messages a stream has in flight; fewer where they would take over 16 MiB
    #[arg(short, long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    pub window: u32,
    /// Where the messages lie
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    pub memory: Memory,
    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
}

impl Options {
    /// The figures asked for, each once, in the order of their columns.
    pub fn figures(&self) -> Vec<Figure> {
        let has_all = |figure: Figure| match figure.is_collective() {
            true => self.figures.contains(&Figure::Collectives),
            false => self.figures.is_empty(),
        };
        let wanted = |&figure: &Figure| {
            figure != Figure::Collectives && (has_all(figure) || self.figures.contains(&figure))
        };
        Figure::value_variants().iter().copied().filter(wanted).collect()
    }
}

/// One column of the results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
pub enum Figure {
    /// Half a round trip, in the slowest pair
    #[serde(rename = "latency_us")]
    Latency,
    /// A stream in one direction, over all pairs
    #[serde(rename = "bandwidth_mb_per_s")]
    #[value(alias = "bw")]
    Bandwidth,
    /// Streams in both directions at once, over all pairs
    #[serde(rename = "two_way_mb_per_s")]
    #[value(alias = "bibw")]
    TwoWay,
    /// The messages of a stream in one direction, over all pairs
    #[serde(rename = "messages_per_s")]
    Rate,
    /// One barrier; the size does not count
    #[serde(rename = "barrier_us")]
    Barrier,
    /// One broadcast
    #[serde(rename = "broadcast_us")]
    #[value(alias = "bcast")]
    Broadcast,
    /// One gather, of the size in all
    #[serde(rename = "gather_us")]
    Gather,
    /// One scatter, of the size in all
    #[serde(rename = "scatter_us")]
    Scatter,
    /// One allgather, of the size in all
    #[serde(rename = "allgather_us")]
    Allgather,
    /// One alltoall, of the size from each rank
    #[serde(rename = "alltoall_us")]
    Alltoall,
    /// One sum of bytes to a root
    #[serde(rename = "reduce_us")]
    Reduce,
    /// One sum of bytes to all ranks
    #[serde(rename = "allreduce_us")]
    Allreduce,
    /// One sum of bytes, shared out
    #[serde(rename = "reduce_scatter_us")]
    #[value(alias = "reduce_scatter")]
    ReduceScatter,
    /// One running sum of bytes
    #[serde(rename = "scan_us")]
    Scan,
    /// Each of the collectives above
    Collectives,
}

impl Figure {
    /// Whether all ranks work together for it, rather than in pairs.
    pub fn is_collective(self) -> bool {
        self >= Self::Barrier
    }
}

/// Where the messages lie.
#[derive(Clone, Copy, Debug, Default, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    /// Ordinary memory
    #[default]
    Plain,
    /// A `Buffer`, as from MPI_Alloc_mem
    Shared,
}

/// Message sizes in bytes, in the user's order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sizes(pub Vec<usize>);

fn sizes(list: &str) -> Result<Sizes, String> {
    let size = |text: &str| match parse_size::Config::new().with_binary().parse_size(text.trim()) {
        Ok(bytes @ ..=LARGEST_BYTES) => Ok(bytes as usize),
        _ => Err(format!("`{text}` is no size from 0 to 1GiB; write sizes like 8,1000,64K or 1..4M")),
    };
    let mut sizes = Vec::new();
    for item in list.split([',', ';']).filter(|item| !item.trim().is_empty()) {
        // OSU writes a range with a colon.
        let (first, last) = item.split_once("..").or(item.split_once(':')).unwrap_or((item, item));
        let (first, last) = (size(first)?, size(last)?);
        if first > last {
            return Err(format!("the range `{item}` must start with its smaller end"));
        }
        sizes.extend(successors(Some(first), |&bytes| (bytes < last).then(|| (2 * bytes).clamp(1, last))));
    }
    if sizes.is_empty() { Err("give at least one size".into()) } else { Ok(Sizes(sizes)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        assert_eq!(sizes("0..5").unwrap().0, [0, 1, 2, 4, 5]);
        assert_eq!(sizes(" 8, 1 KiB;2k:8K,\r\n").unwrap().0, [8, 1024, 2048, 4096, 8192]);
        assert_eq!(sizes("1g").unwrap().0, [1 << 30]);
    }

    #[test]
    fn bad_sizes_are_refused() {
        for text in ["", ",", "-1", "eight", "2G", "8..4", "8..", "1..2..4", "1e30"] {
            assert!(sizes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_text_gives_a_size_past_the_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["0", "1", "97", ".", "..", ":", ",", " ", "k", "M", "GiB", "e", "-", "é"];
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
            let read = sizes(&text).map_or(Vec::new(), |sizes| sizes.0);
            assert!(read.iter().all(|&bytes| bytes as u64 <= LARGEST_BYTES), "{text}");
        }
    }
}
