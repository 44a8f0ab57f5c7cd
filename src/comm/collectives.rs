//! From a communicator's collective to its schedule.

use std::sync::atomic::AtomicU64;

use super::Comm;
use crate::base::Result;
use crate::collective::{Collective, Schedule, Team};

impl Comm {
    /// The schedule of a collective that starts next among this communicator's.
    pub fn plan(&self, collective: Collective) -> Result<Schedule> {
        let Some(sides) = self.sides() else { return self.team().schedule(collective) };
        let own =
            Team { group: self.group(), rank: self.rank(), sequence: &AtomicU64::new(0), ..self.team() };
        self.team().between(sides, collective, |part| own.schedule(part))
    }

    /// The schedule of a collective that will be started again and again, in no set order with others.
    pub fn plan_persistent(&self, collective: Collective) -> Result<Schedule> {
        self.plan(collective)
    }
}
