//! Seeing inside a rank: what is unfinished on each communicator, and whom the rank waits for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::{Mutex, MutexGuard, OnceLock};

use slab::Slab;

use super::{Core, Engine};
use crate::base::{ContextId, Result, lock};
use crate::boot::Report;
use crate::comm::partitioned_tag;
use crate::tagged::{Item, Pattern, Unfinished};

/// A probe that has looked so often is listed. One that finds its message sooner pays nothing for that.
const LOOKS_BEFORE_LISTED: u32 = 16;
/// The most lines that the text of a dump has for one communicator's entries of one kind.
const LINES_PER_KIND: usize = 8;

/// Gives the names that the program has for communicators.
pub type Namer = fn() -> HashMap<ContextId, String>;

/// What a dump needs besides the lanes.
#[derive(Default)]
pub(super) struct Notes {
    probes: Mutex<Slab<Pattern>>,
    namer: OnceLock<Namer>,
}

/// What is unfinished in one rank, at one moment. Its text is a summary for people.
#[derive(Clone, Debug)]
pub struct Dump {
    /// The rank in the world.
    pub rank: usize,
    /// Of each communicator, the receives and the unexpected messages are in the order in which they would match.
    pub entries: Vec<Entry>,
}

/// An unfinished receive, send or message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The communicator's name, or else a number that all its ranks share.
    pub communicator: String,
    /// What it is.
    pub kind: Unfinished,
    /// What it is a part of.
    pub purpose: Purpose,
    /// The other end's rank in the world; `None` for any.
    pub peer: Option<usize>,
    /// The message's length, or a posted receive's room.
    pub bytes: usize,
}

/// What a message is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It is the program's own.
    Tagged {
        /// Its tag.
        tag: u64,
        /// The bits of the tag that count; 0 for any tag.
        mask: u64,
    },
    /// It is a piece of the partitioned message with this tag.
    Partitioned(u64),
    /// It is a step of a collective.
    Collective,
}

impl Engine {
    /// What is unfinished now.
    pub fn dump(&self) -> Dump {
        self.core.dump()
    }

    /// Lets dumps call communicators by their names.
    pub fn name_communicators(&self, namer: Namer) {
        self.core.notes.namer.get_or_init(|| namer);
    }

    /// As [`wait_until`](Self::wait_until), for a probe of `pattern` that dumps are to show.
    pub fn wait_for_probe<T>(
        &self,
        pattern: Pattern,
        mut look: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let (mut looks, mut listed) = (0, None);
        let outcome = self.wait_until(|| {
            if looks < LOOKS_BEFORE_LISTED {
                looks += 1;
            } else if listed.is_none() {
                listed = Some(self.core.probes().insert(pattern));
            }
            look()
        });
        listed.inspect(|&key| _ = self.core.probes().remove(key));
        outcome
    }
}

impl Core {
    fn probes(&self) -> MutexGuard<'_, Slab<Pattern>> {
        lock(&self.notes.probes)
    }

    fn dump(&self) -> Dump {
        Dump { rank: self.boot.rank().0 as usize, entries: self.entries(|context| !is_leaving(context)) }
    }

    /// What is unfinished in the contexts that are `wanted`.
    pub(super) fn entries(&self, wanted: impl Fn(ContextId) -> bool) -> Vec<Entry> {
        let mut items: Vec<Item> =
            self.probes().iter().map(|(_, &probe)| (Unfinished::Probe, probe, 0)).collect();
        for cell in &self.lanes {
            let mut lane = cell.lane.visit();
            // What has arrived is then in a queue. A lane's failure is for its next operation to report.
            if lane.progress(&self.started).unwrap_or(false) {
                self.watch(cell);
                self.door.bell().ring();
            }
            items.extend(lane.tagged.unfinished());
            items.extend(lane.collectives.awaited().map(|(_, context, peer)| {
                (Unfinished::Posted, Pattern { source: Some(peer), context, tag: 0, mask: 0 }, 0)
            }));
        }
        let names = self.notes.namer.get().map(|namer| namer()).unwrap_or_default();
        let entry = |(kind, Pattern { source, context, tag, mask }, bytes): Item| {
            let own = ContextId(context.0 & !1);
            let communicator = names.get(&own).cloned().unwrap_or_else(|| match own {
                ContextId::WORLD => "the world".into(),
                ContextId::CHECKPOINT | ContextId::WRITERS => "the checkpoints' communicator".into(),
                _ if own == ContextId::windows(own.lane()) => "a window".into(),
                _ => format!("communicator {:#x}", own.0 / 2),
            });
            let purpose = match partitioned_tag(tag) {
                _ if context == own => Purpose::Tagged { tag, mask },
                Some(tag) => Purpose::Partitioned(tag),
                None => Purpose::Collective,
            };
            Entry { communicator, kind, purpose, peer: source.map(|peer| peer.0 as usize), bytes }
        };
        items.into_iter().filter(|(_, pattern, _)| wanted(pattern.context)).map(entry).collect()
    }

    /// Answers the launcher's question.
    pub(super) fn report(&self) {
        let dump = self.dump();
        let waits = dump
            .entries
            .iter()
            .filter(|entry| !matches!(entry.kind, Unfinished::Unexpected | Unfinished::Claimed));
        let awaited: BTreeSet<_> = waits.map(|entry| entry.peer).collect();
        let is_finalizing = self.entries(is_leaving).iter().any(|entry| entry.kind == Unfinished::Posted);
        self.boot.report(Report { text: dump.to_string(), awaited, is_finalizing });
    }
}

fn is_leaving(context: ContextId) -> bool {
    context == ContextId::LEAVING.collective()
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for entry in &self.entries {
            groups.entry(&entry.communicator).or_default().entry(entry.kind).or_default().push(entry);
        }
        if groups.is_empty() {
            writeln!(f, "rank {}: nothing is unfinished", self.rank)?;
        }
        for (communicator, kinds) in groups {
            writeln!(f, "rank {}, on {communicator}:", self.rank)?;
            for entries in kinds.values() {
                let mut runs = entries.chunk_by(PartialEq::eq);
                for run in runs.by_ref().take(LINES_PER_KIND) {
                    let times = if run.len() > 1 { format!(" ({} times)", run.len()) } else { String::new() };
                    writeln!(f, "  {}{times}", run[0])?;
                }
                if let rest @ 1.. = runs.map(<[_]>::len).sum::<usize>() {
                    writeln!(f, "  and {rest} more of that kind")?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            Unfinished::Posted => "posted receive from ",
            Unfinished::Receiving => "matched receive from ",
            Unfinished::Probe => "probe for ",
            Unfinished::Send => "unfinished send to ",
            Unfinished::Unexpected => "unexpected message from ",
            Unfinished::Claimed => "probed message from ",
        })?;
        match self.peer {
            Some(peer) => write!(f, "rank {peer}, ")?,
            None => write!(f, "any rank, ")?,
        }
        match self.purpose {
            Purpose::Tagged { mask: 0, .. } => write!(f, "any tag")?,
            Purpose::Tagged { tag, mask: u64::MAX } => write!(f, "tag {tag}")?,
            Purpose::Tagged { tag, mask } => write!(f, "tag {tag:#x} under mask {mask:#x}")?,
            Purpose::Partitioned(tag) => write!(f, "partitioned with tag {tag}")?,
            Purpose::Collective => return write!(f, "in a collective"),
        }
        if self.kind == Unfinished::Probe { Ok(()) } else { write!(f, ", {} bytes", self.bytes) }
    }
}
