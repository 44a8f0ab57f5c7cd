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
    /// So many lived at the call to restore. They keep their places, since the next run will have them there too.
    fixed: usize,
}

impl Roll {
    /// Adds one that the program has been given.
    pub fn enrol(&mut self, comm: &Comm) {
        if PREDEFINED.contains(&comm.context()) {
            return;
        }
        if self.entries.len() == self.entries.capacity() {
            self.prune();
            self.entries.reserve(self.entries.len());
        }
        self.entries.push((PREDEFINED.len() as u64 + self.made, comm.identity()));
        self.made += 1;
    }

    /// Notes that the program has come to its call to restore, whether or not there is a checkpoint.
    pub fn fix(&mut self) {
        self.fixed = 0;
        self.prune();
        self.fixed = self.entries.len();
    }

    fn prune(&mut self) {
        self.entries.extract_if(self.fixed.., |(_, identity)| identity.strong_count() == 0).for_each(drop);
    }

    /// Those that have not been freed.
    fn living(&mut self) -> Vec<(SavedComm, ContextId)> {
        self.prune();
        let describe = |(place, &(number, ref identity)): (usize, &(u64, Weak<Identity>))| {
            let identity = identity.upgrade()?;
            let peers: Vec<_> = identity.peers().flat_map(|peer| peer.0.to_le_bytes()).collect();
            let members = twox_hash::XxHash3_64::oneshot(&peers);
            Some((SavedComm { number, place, members }, identity.context()))
        };
        self.entries.iter().enumerate().filter_map(describe).collect()
    }

    /// What a checkpoint says of them, and the number that it has for each context.
    pub fn save(&mut self) -> (Vec<SavedComm>, HashMap<ContextId, u64>) {
        let living = self.living();
        let numbers = living.iter().map(|&(saved, context)| (context, saved.number));
        let numbers = PREDEFINED.into_iter().zip(0..).chain(numbers).collect();
        (living.into_iter().map(|(saved, _)| saved).collect(), numbers)
    }

    /// The context here for each number that the messages of `contents` have.
    ///
    /// A program that has repeated all its steps has the same numbers. Any other has the same places.
    pub fn restore(&mut self, contents: &Contents) -> Result<HashMap<u64, ContextId>> {
        let living = self.living();
        let numbered: HashMap<_, _> = living.iter().map(|now| (now.0.number, now)).collect();
        let pair = |saved: &SavedComm, now: Option<&(SavedComm, ContextId)>| {
            now.filter(|(now, _)| now.members == saved.members).map(|&(_, context)| (saved.number, context))
        };
        let saved = || contents.communicators.iter();
        let by_number: Option<Vec<_>> =
            saved().map(|saved| pair(saved, numbered.get(&saved.number).copied())).collect();
        let by_place = || saved().map_while(|saved| pair(saved, living.get(saved.place))).collect();
        let contexts: HashMap<_, _> =
            (0..).zip(PREDEFINED).chain(by_number.unwrap_or_else(by_place)).collect();
        if contents
            .messages
            .iter()
            .flat_map(|message| message.communicator)
            .all(|it| contexts.contains_key(&it))
        {
            return Ok(contexts);
        }
        Err(fault(
            "saved messages need communicators that the program had made; make them again, with the same ranks \
             and in the same order, before restoring",
        ))
    }
}
