//! Names a collective, and puts it together with its buffers as the engine takes it.
#![forbid(unsafe_code)]

use super::Operation;
use crate::api::plain::Form;
use crate::api::{Receivable, Sendable};
use crate::base::{Error, ErrorKind, Result};
use crate::collective::{self, Blocks, Cuts, ROOT_BESIDE, ROOT_HERE, Stream};
use crate::comm::Comm;
use crate::datatype::{Source, Target};

/// What collectives move: a type that can be both sent and received.
pub trait Value: Sendable + Receivable {}

impl<T: Sendable + Receivable> Value for T {}

/// The rank that a collective starts or ends at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This one of the communicator; on an intercommunicator, of the other group.
    Rank(usize),
    /// On an intercommunicator, the calling rank.
    #[doc(alias = "MPI_ROOT")]
    Here,
    /// On an intercommunicator, another rank of the caller's own group.
    Beside,
}

/// A collective, apart from its buffers `data` and `into`. All ranks give the same, but for counts of their own.
///
/// Blocks lie one after another in the order of the ranks. They are equally long, unless there are counts of their
/// values. A buffer that a rank does not use may be empty. Without `data` a rank works in place: what it gives is
/// in `into`, at its own block if that has one for each rank.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Collective<T> {
    /// Ends on no rank before all have started it.
    Barrier,
    /// Replaces every rank's `into` with the root's.
    Broadcast(Root),
    /// Gives the root every rank's `data`.
    Gather(Root),
    /// The same, with the root's count for each rank.
    #[doc(alias = "MPI_Gatherv")]
    GatherVarying(Root, Vec<usize>),
    /// Gives each rank its block of the root's `data`.
    Scatter(Root),
    /// The same, with the root's count for each rank.
    #[doc(alias = "MPI_Scatterv")]
    ScatterVarying(Root, Vec<usize>),
    /// Gives each rank every rank's `data`.
    Allgather,
    /// The same, with a count for each rank.
    #[doc(alias = "MPI_Allgatherv")]
    AllgatherVarying(Vec<usize>),
    /// Gives each rank its block of every rank's `data`.
    Alltoall,
    /// The same, with counts for each rank.
    #[doc(alias("MPI_Alltoallv", "MPI_Alltoallw"))]
    AlltoallVarying {
        /// Those of `data`.
        sent: Vec<usize>,
        /// Those of `into`.
        received: Vec<usize>,
    },
    /// Gives the root the combination of all ranks' `data`, value by value.
    Reduce(Root, Operation<T>),
    /// Gives each rank that combination.
    Allreduce(Operation<T>),
    /// Gives each rank its block of that combination; in place, at the start of `into`.
    ReduceScatter(Operation<T>),
    /// The same, with a count for each rank.
    #[doc(alias = "MPI_Reduce_scatter")]
    ReduceScatterVarying(Operation<T>, Vec<usize>),
    /// Gives each rank the combination of the ranks up to itself.
    Scan(Operation<T>),
    /// Gives each rank but the first the combination of the ranks below it.
    Exscan(Operation<T>),
}

impl Root {
    /// Its number for the engine, and whether it is this rank.
    #[inline(always)]
    fn on(self, comm: &Comm) -> Result<(u32, bool)> {
        let (last, is_inter) = (comm.addressees().size() as usize - 1, comm.remote().is_some());
        let message = match self {
            Self::Rank(rank) if rank <= last => {
                return Ok((rank as u32, !is_inter && rank as u32 == comm.rank()));
            }
            Self::Here if is_inter => return Ok((ROOT_HERE, true)),
            Self::Beside if is_inter => return Ok((ROOT_BESIDE, false)),
            Self::Rank(rank) => format!("there is no rank {rank}: the ranks run from 0 to {last}"),
            _ => format!("only an intercommunicator takes the root {self:?}"),
        };
        Err(Error::new(ErrorKind::Root, message))
    }
}

/// Where `bytes` of values of `T` are cut for so many `ranks`: evenly, or by `counts`.
#[inline(always)]
fn cuts<T: Value>(bytes: usize, ranks: u32, counts: Option<&Vec<usize>>) -> Cuts {
    let unit = const { Form::received::<T>().bytes() };
    match counts {
        Some(counts) => Cuts::between(counts.iter().map(|count| count.saturating_mul(unit))),
        None => Cuts::Even(bytes / unit.max(1) / ranks as usize * unit),
    }
}

#[inline(always)]
fn row<T: Value, S: Stream>(all: S, ranks: u32, counts: Option<&Vec<usize>>) -> Blocks<S> {
    let cuts = cuts::<T>(all.bytes(), ranks, counts);
    Blocks::Row(all, cuts)
}

/// Blocks that only the root has. Counts that the others lack make a list of them.
#[inline(always)]
fn rooted<T: Value, S: Stream>(all: S, ranks: Option<u32>, counts: Option<&Vec<usize>>) -> Result<Blocks<S>> {
    match (ranks, counts) {
        (None, None) => Ok(Blocks::even(all.part(0, 0), 1)),
        (None, Some(_)) => Ok(Blocks::Listed(Vec::new())),
        (Some(ranks), None) => Ok(row::<T, S>(all, ranks, None)),
        (Some(ranks), Some(_)) => {
            let row = row::<T, S>(all, ranks, counts);
            row.check(ranks).map(|()| Blocks::Listed((0..ranks).map(|rank| row.get(rank)).collect()))
        }
    }
}

impl<T: Value> Collective<T> {
    #[inline(always)]
    pub(super) fn with(
        &self,
        comm: &Comm,
        data: Option<Source>,
        into: Target,
    ) -> Result<collective::Collective> {
        use collective::Collective as Call;
        let ranks = comm.addressees().size();
        let counts = match self {
            Self::GatherVarying(_, counts)
            | Self::ScatterVarying(_, counts)
            | Self::AllgatherVarying(counts)
            | Self::AlltoallVarying { received: counts, .. }
            | Self::ReduceScatterVarying(_, counts) => Some(counts),
            _ => None,
        };
        // Only the root of one group has a place of its own among the blocks.
        let given = |is_root: bool| match &data {
            None if !is_root || comm.remote().is_some() => Some(into.to_source()),
            data => data.clone(),
        };
        Ok(match self {
            Self::Barrier => Call::Barrier,
            Self::Broadcast(root) => Call::Broadcast { root: root.on(comm)?.0, data: into },
            Self::Gather(root) | Self::GatherVarying(root, _) => {
                let (root, is_root) = root.on(comm)?;
                Call::Gather {
                    root,
                    data: given(is_root),
                    into: rooted::<T, _>(into, is_root.then_some(ranks), counts)?,
                }
            }
            Self::Scatter(root) | Self::ScatterVarying(root, _) => {
                let (root, is_root) = root.on(comm)?;
                let room = given(is_root).map(|_| into.clone());
                let all = data.unwrap_or_else(|| into.to_source());
                Call::Scatter {
                    root,
                    data: rooted::<T, _>(all, is_root.then_some(ranks), counts)?,
                    into: room,
                }
            }
            Self::Allgather | Self::AllgatherVarying(_) => {
                Call::Allgather { data, into: row::<T, _>(into, ranks, counts) }
            }
            Self::Alltoall | Self::AlltoallVarying { .. } => {
                let sent = if let Self::AlltoallVarying { sent, .. } = self { Some(sent) } else { None };
                Call::Alltoall {
                    data: data.map(|data| row::<T, _>(data, ranks, sent)),
                    into: row::<T, _>(into, ranks, counts),
                }
            }
            Self::Reduce(root, operation) => {
                let (root, is_root) = root.on(comm)?;
                let data = given(is_root);
                Call::Reduce {
                    root,
                    data,
                    into: if is_root { into } else { Target::EMPTY },
                    reduction: operation.0.clone()?,
                }
            }
            Self::Allreduce(operation) => Call::Allreduce { data, into, reduction: operation.0.clone()? },
            Self::ReduceScatter(operation) | Self::ReduceScatterVarying(operation, _) => {
                let all = data.clone().unwrap_or_else(|| into.to_source());
                let (cuts, rank) = (cuts::<T>(all.bytes(), comm.size(), counts), comm.rank());
                cuts.check(comm.size(), all.bytes())?;
                let into = if data.is_some() {
                    into
                } else {
                    into.part(0, cuts.offset(rank + 1) - cuts.offset(rank))
                };
                Call::ReduceScatter { data: all, cuts, into, reduction: operation.0.clone()? }
            }
            Self::Scan(operation) | Self::Exscan(operation) => Call::Scan {
                is_inclusive: matches!(self, Self::Scan(_)),
                data,
                into,
                reduction: operation.0.clone()?,
            },
        })
    }
}
