//! The three ways to run a collective.

use tagrail::collective::{Collective, Schedule};

use super::*;
use crate::objects::communicator::Communicator;
use crate::objects::request;
use crate::objects::tracked::{Activity, Tracked};

/// A collective whose arguments are checked.
pub trait Checked: Sized {
    fn plan(self, comm: &Communicator, is_persistent: bool) -> tagrail::Result<Schedule>;

    fn run(self, comm: &Communicator) -> tagrail::Result<()>;
}

impl Checked for Collective {
    #[inline(always)]
    fn plan(self, comm: &Communicator, is_persistent: bool) -> tagrail::Result<Schedule> {
        // MPI never matches a nonblocking call with a blocking one, so neither need wait behind the other.
        if is_persistent { comm.core.plan_persistent(self) } else { comm.core.plan_apart(self) }
    }

    #[inline(always)]
    fn run(self, comm: &Communicator) -> tagrail::Result<()> {
        comm.engine.collect(&comm.core, self)
    }
}

#[inline(always)]
pub fn blocking(comm: &Communicator, collective: impl Checked) -> Result {
    Ok(collective.run(comm)?)
}

pub fn nonblocking(comm: &Communicator, collective: impl Checked, new: &Cell<RequestHandle>) -> Result {
    new.set(request::started(
        Some(comm.engine.start_collective(collective.plan(comm, false)?)?),
        comm.handle,
    ));
    Ok(())
}

pub fn persistent(
    comm: &Communicator,
    collective: impl Checked,
    info: InfoHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    info.check_hints()?;
    let schedule = collective.plan(comm, true)?;
    new.set(Tracked::persistent(comm.handle, move |engine| {
        Ok(Activity::default().and_send(Some(engine.start_collective(schedule.clone())?)))
    })?);
    Ok(())
}
