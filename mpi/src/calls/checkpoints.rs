//! Checkpoints: the regions that the program has named, and its hooks.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tagrail::checkpoint::{check_name, fault};
use tagrail::datatype::Target;
use tagrail::engine::{Hook, Moment, Pace};

use super::*;
use crate::objects::orphans;

static REGIONS: Mutex<BTreeMap<String, Target>> = Mutex::new(BTreeMap::new());

pub fn protect(name: &[u8], base: Buffer, bytes: i64) -> Result {
    let (name, bytes) = (check_name(name)?, argument::count(bytes, "bytes")?);
    ensure!(bytes == 0 || !base.0.is_null(), MPI_ERR_BUFFER, "the region's base is a null pointer");
    // SAFETY: the program keeps the memory while it is protected, and leaves it alone during the calls that use it.
    lock(&REGIONS).insert(name.into(), unsafe { Target::contiguous(base.0, bytes) });
    Ok(())
}

pub fn unprotect(name: &[u8]) -> Result {
    let name = check_name(name)?;
    ensure!(lock(&REGIONS).remove(name).is_some(), MPI_ERR_ARG, "no protected region is called {name:?}");
    Ok(())
}

pub fn checkpoint() -> Result {
    save(Pace::Durable)
}

pub fn start() -> Result {
    save(Pace::Background)
}

fn save(pace: Pace) -> Result {
    let engine = engine()?;
    let regions = || {
        // The engine would take a freed request for one that the program has yet to wait for.
        orphans::sweep(engine);
        Ok(lock(&REGIONS).iter().map(|(name, room)| (name.clone(), room.to_source())).collect())
    };
    Ok(engine.checkpoint(pace, regions)?)
}

pub fn wait() -> Result {
    Ok(engine()?.await_checkpoint()?)
}

pub fn restore(restored: &Flag) -> Result {
    restored.set(0);
    if engine()?.restore(|_| Ok(lock(&REGIONS).clone()))? {
        restored.set(1);
        engine()?.announce_restart()?;
    }
    Ok(())
}

pub fn size(name: &[u8], bytes: &Cell<i64>, found: &Flag) -> Result {
    // A name that no region can have is not found, and the rank still takes part.
    let saved = engine()?.saved_bytes(check_name(name).unwrap_or_default())?;
    bytes.set(saved.unwrap_or(0) as i64);
    found.set(saved.is_some().into());
    Ok(())
}

pub fn due(due: &Flag) -> Result {
    due.set(engine()?.is_checkpoint_due()?.into());
    Ok(())
}

type Function = Option<MPIXCheckpointFunction>;

pub fn hooks(
    name: &[u8],
    on_prepare: Function,
    on_continue: Function,
    on_restart: Function,
    extra_state: usize,
) -> Result {
    let hook = move |moment| {
        let function = match moment {
            Moment::Prepare => on_prepare,
            Moment::Continue => on_continue,
            Moment::Restart => on_restart,
        };
        // SAFETY: the program registered a function of this type.
        match function.map_or(MPI_SUCCESS, |function| unsafe { function(extra_state) }) {
            MPI_SUCCESS => Ok(()),
            code => Err(fault(format!("it returned {code}"))),
        }
    };
    let has_any = on_prepare.or(on_continue).or(on_restart).is_some();
    engine()?.set_hook(check_name(name)?, has_any.then(|| Arc::new(hook) as Hook));
    Ok(())
}
