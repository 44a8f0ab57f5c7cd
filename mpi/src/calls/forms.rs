//! The three ways to run a collective's schedule.

use tagrail::collective::Schedule;

use super::*;
use crate::objects::request;
use crate::objects::tracked::{Activity, Tracked};

pub fn blocking(schedule: Schedule, _: CommHandle) -> Result {
    let engine = engine()?;
    engine.wait(engine.start_collective(schedule)?)?;
    Ok(())
}

pub fn nonblocking(schedule: Schedule, comm: CommHandle, new: &Cell<RequestHandle>) -> Result {
    new.set(request::started(Some(engine()?.start_collective(schedule)?), comm));
    Ok(())
}

pub fn persistent(
    schedule: Schedule,
    comm: CommHandle,
    info: InfoHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    info.check_hints()?;
    new.set(Tracked::persistent(comm, move |engine| {
        Ok(Activity::default().and_send(Some(engine.start_collective(schedule.clone())?)))
    })?);
    Ok(())
}
