//! The figures that can be measured, with their names and units.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// One column of the results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, ValueEnum)]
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
    /// A put into the partner's window, and its flush
    #[serde(rename = "put_us")]
    Put,
    /// A get from it
    #[serde(rename = "get_us")]
    Get,
    /// An atomic sum of bytes into it, and its flush
    #[serde(rename = "accumulate_us")]
    Accumulate,
    /// A fetch-and-add of 8 bytes; the size does not count
    #[serde(rename = "fetch_us")]
    Fetch,
    /// A compare-and-swap of 8 bytes; the size does not count
    #[serde(rename = "swap_us")]
    #[value(alias = "cas")]
    Swap,
    /// Each of the last three
    #[serde(skip)]
    Atomics,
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
    #[serde(skip)]
    Collectives,
}

impl Figure {
    /// Whether all ranks work together for it, rather than in pairs.
    pub fn is_collective(self) -> bool {
        self >= Self::Barrier
    }

    /// The figure that asks for this one too. Those that need no asking have none.
    pub fn family(self) -> Option<Self> {
        match self {
            Self::Put | Self::Get => Some(self),
            Self::Accumulate | Self::Fetch | Self::Swap => Some(Self::Atomics),
            _ => self.is_collective().then_some(Self::Collectives),
        }
    }

    /// Whether it only stands for others.
    pub fn is_family(self) -> bool {
        matches!(self, Self::Atomics | Self::Collectives)
    }

    /// Whether it is the time of one operation, so that less is better, rather than an amount per second.
    pub fn is_time(self) -> bool {
        self.unit() == "us"
    }

    /// As on the command line.
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth | Self::TwoWay => "MB/s",
            Self::Rate => "messages/s",
            _ => "us",
        }
    }

    /// What stands above its column.
    pub fn heading(self) -> String {
        if self == Self::Rate { self.unit().into() } else { format!("{} {}", self.name(), self.unit()) }
    }

    /// A value as its column shows it.
    pub fn cell(self, value: f64) -> String {
        match self.unit() {
            "us" => format!("{value:.3}"),
            "MB/s" => format!("{value:.2}"),
            _ => format!("{value:.0}"),
        }
    }
}
