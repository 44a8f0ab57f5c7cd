//! From a communicator's collective to the place where it runs.

use std::sync::Arc;

use super::Comm;
use crate::base::Result;
use crate::collective::{Circle, Collective, Schedule, Team, Venue};

impl Comm {
    /// The schedule of a collective, which must be started before this communicator's next.
    #[inline]
    pub fn plan(&self, collective: Collective) -> Result<Schedule> {
        Arc::clone(self.venue()).plan(self.team(), collective)
    }

    /// The same, in an order that only others of this kind share.
    #[inline]
    pub fn plan_apart(&self, collective: Collective) -> Result<Schedule> {
        let team = Team { sequence: &self.apart.0, ..self.team() };
        let venue = self.apart.1.get_or_init(|| Venue::new(team, self.group(), self.sides(), false));
        Arc::clone(venue).plan(team, collective)
    }

    /// The schedule of a collective that will be started again and again, in no set order with others.
    pub fn plan_persistent(&self, collective: Collective) -> Result<Schedule> {
        Venue::new(self.team(), self.group(), self.sides(), true).plan(self.team(), collective)
    }

    /// As [`plan`](Self::plan), with both groups of an intercommunicator as one.
    pub(super) fn plan_for_all(&self, collective: Collective) -> Result<Schedule> {
        if self.remote().is_some() { self.team().schedule(collective) } else { self.plan(collective) }
    }

    /// See [`Venue::admit`].
    #[inline(always)]
    pub fn admit(&self, is_fit: impl FnOnce(&Circle) -> bool) -> Option<&Circle> {
        self.venue.get()?.admit(self.team(), is_fit)
    }

    /// Where its collectives take place.
    #[inline]
    pub fn venue(&self) -> &Arc<Venue> {
        self.venue.get_or_init(|| Venue::new(self.team(), self.group(), self.sides(), false))
    }
}
