//! Splits a communicator by the hardware that its ranks share.

use super::Engine;
use crate::base::Result;
use crate::comm::Comm;
use crate::hardware::{Resource, own_parts};

/// What a rank wants to have in common with the others of its new communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// It wants no communicator.
    Nothing,
    /// One part of this kind. A rank that is not bound within one gets no communicator.
    One(Resource),
    /// One part of the largest kind that not all ranks share.
    Finer,
    /// This color, as in a plain split.
    Color(u32),
}

/// For each kind, a rank's node and the number of its part there.
type Places = [[u64; 2]; Resource::COUNT];
const NOWHERE: [u64; 2] = [0, u64::MAX];

impl Engine {
    /// This rank's part of `comm`, ordered by `key`, and the kind of hardware that its ranks share.
    #[doc(alias = "MPI_Comm_split_type")]
    pub fn split_by(
        &self,
        comm: &Comm,
        sharing: Sharing,
        key: i64,
    ) -> Result<(Option<Comm>, Option<Resource>)> {
        // A rank that cannot find its place still takes part, so that the others do not wait for ever.
        let found = self.places(sharing);
        let own = found.clone().unwrap_or([NOWHERE; _]);
        let all = self.census(comm, &[own])?;
        let differs =
            |kind: &Resource| all.iter().any(|theirs| theirs[*kind as usize] != own[*kind as usize]);
        let (kind, color) = match sharing {
            Sharing::Nothing => (None, None),
            Sharing::One(kind) => (Some(kind), None),
            Sharing::Finer => (Resource::all().find(differs), None),
            Sharing::Color(color) => (None, Some(color)),
        };
        let kind = kind.filter(|&kind| own[kind as usize] != NOWHERE);
        let first =
            kind.and_then(|kind| all.iter().position(|theirs| theirs[kind as usize] == own[kind as usize]));
        let part = self.split(comm, color.or(first.map(|rank| rank as u32)), key)?;
        found.map(|_| (part, kind))
    }

    fn places(&self, sharing: Sharing) -> Result<Places> {
        let parts = match sharing {
            Sharing::Nothing | Sharing::Color(_) => Vec::new(),
            // Spares the time that hwloc takes to load.
            Sharing::One(Resource::Node) => vec![(Resource::Node, Some(0))],
            Sharing::One(_) | Sharing::Finer => own_parts()?,
        };
        let (node, mut places) = (self.core.journal.card.node, [NOWHERE; _]);
        for (kind, part) in parts {
            places[kind as usize] = part.map_or(NOWHERE, |part| [node, part.into()]);
        }
        Ok(places)
    }
}
