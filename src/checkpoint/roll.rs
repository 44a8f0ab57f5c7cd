//! Tells which of this run's communicators stands for which of a checkpoint's. Contexts differ from run to run.

use std::collections::HashMap;
use std::sync::Weak;

use super::{Contents, SavedComm, fault};
use crate::base::{ContextId, Result};
use crate::comm::{Comm, Identity};

/// Their numbers are their places here.
const PREDEFINED: [ContextId; 2] = [ContextId::WORLD, ContextId::SELF];

/// The communicators that a rank has made, in that order.
#[derive(Debug, Default)]
pub struct Roll {
    made: u64,
    entries: Vec<(u64, Weak<Identity>)>,
}

impl Roll {
    /// Adds one that the program has been given.
    pub fn enrol(&mut self, comm: &Comm) {
        if PREDEFINED.contains(&comm.context()) {
            return;
        }
        if self.entries.len() == self.entries.capacity() {
            self.entries.retain(|(_, identity)| identity.strong_count() > 0);
            self.entries.reserve(self.entries.len());
        }
        self.entries.push((PREDEFINED.len() as u64 + self.made, comm.identity()));
        self.made += 1;
    }

    /// Those that have not been freed.
    fn living(&self) -> Vec<(SavedComm, ContextId)> {
        let describe = |&(number, ref identity): &(u64, Weak<Identity>)| {
            let identity = identity.upgrade()?;
            let peers: Vec<_> = identity.peers().flat_map(|peer| peer.0.to_le_bytes()).collect();
            Some((SavedComm { number, members: twox_hash::XxHash3_64::oneshot(&peers) }, identity.context()))
        };
        self.entries.iter().filter_map(describe).collect()
    }

    /// What a checkpoint says of them, and the number that it has for each context.
    pub fn save(&self) -> (Vec<SavedComm>, HashMap<ContextId, u64>) {
        let living = self.living();
        let numbers = living.iter().map(|&(saved, context)| (context, saved.number));
        let numbers = PREDEFINED.into_iter().zip(0..).chain(numbers).collect();
        (living.into_iter().map(|(saved, _)| saved).collect(), numbers)
    }

    /// The context here for each number that the messages of `contents` have.
    ///
    /// A program that has repeated all its steps has the same numbers. One that has left out the communicators
    /// which it had freed has the rest in the same order.
    pub fn restore(&self, contents: &Contents) -> Result<HashMap<u64, ContextId>> {
        let used = || contents.messages.iter().filter_map(|message| message.communicator);
        let last = used().max().unwrap_or(0);
        let needed = || contents.communicators.iter().filter(|saved| saved.number <= last);
        let living = self.living();
        let numbered: HashMap<_, _> = living.iter().map(|now| (now.0.number, now)).collect();
        let pair = |saved: &SavedComm, now: Option<&(SavedComm, ContextId)>| {
            now.filter(|(now, _)| now.members == saved.members).map(|&(_, context)| (saved.number, context))
        };
        let by_number = needed().map(|saved| pair(saved, numbered.get(&saved.number).copied()));
        let by_order = needed().enumerate().map(|(place, saved)| pair(saved, living.get(place)));
        let pairs = by_number.collect::<Option<Vec<_>>>().or_else(|| by_order.collect());
        let contexts: HashMap<_, _> = (0..).zip(PREDEFINED).chain(pairs.unwrap_or_default()).collect();
        if used().all(|number| contexts.contains_key(&number)) {
            return Ok(contexts);
        }
        Err(fault(format!(
            "saved messages need the first {} communicators that the program had made; make them again, with \
             the same ranks and in the same order, before restoring",
            needed().count()
        )))
    }
}
