//! What the user asks of `tagrail bench`.

use std::iter::successors;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};
use tagrail::base::settings;

use super::figure::Figure;

const LARGEST_BYTES: u64 = 1 << 30;

/// The arguments of `tagrail bench`.
#[derive(Args, Debug)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Options {
    #[command(subcommand)]
    pub review: Option<Review>,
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
    /// Also write the results as JSON, for `show` and `compare`
    #[arg(short = 'o', long, value_name = "FILE", alias = "output")]
    pub save: Option<PathBuf>,
    /// A name for the run, which pictures and comparisons show
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// Draw the curves
    #[arg(long, value_name = "FILE", global = true)]
    pub svg: Option<PathBuf>,
    /// Show no progress on the terminal
    #[arg(long)]
    pub no_progress: bool,
}

/// What to do with saved runs, in place of measuring.
#[derive(Debug, Subcommand)]
pub enum Review {
    /// Print or draw a saved run
    Show {
        /// A run's JSON or table
        #[arg(value_name = "FILE")]
        run: PathBuf,
    },
    /// Print or draw two saved runs side by side
    Compare {
        /// The JSON or table of the run to compare with
        #[arg(value_name = "BEFORE_FILE")]
        before: PathBuf,
        /// That of the run which is called faster or slower
        #[arg(value_name = "AFTER_FILE")]
        after: PathBuf,
    },
}

impl Options {
    /// The figures asked for, each once, in the order of their columns.
    pub fn figures(&self) -> Vec<Figure> {
        let has_all = |figure: Figure| {
            figure.family().map_or(self.figures.is_empty(), |all| self.figures.contains(&all))
        };
        let wanted =
            |&figure: &Figure| !figure.is_family() && (has_all(figure) || self.figures.contains(&figure));
        Figure::value_variants().iter().copied().filter(wanted).collect()
    }
}

/// Where the messages lie.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, ValueEnum)]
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
