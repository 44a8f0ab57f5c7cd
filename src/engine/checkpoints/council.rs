//! How all ranks agree on a step of a checkpoint.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::{Error, ErrorKind, Peer, Result};
use crate::collective::Collective;
use crate::comm::Comm;
use crate::datatype::{Element, Operator, Reduction, Target};
use crate::engine::Engine;

/// Between two looks of a thread in the background, each of which takes the lane from the program.
const NAP: Duration = Duration::from_millis(2);

/// All ranks call the same methods in the same order.
#[derive(Clone, Copy)]
pub(super) struct Council<'a> {
    engine: &'a Engine,
    comm: &'a Comm,
    is_background: bool,
}

impl<'a> Council<'a> {
    pub fn of_program(engine: &'a Engine) -> Self {
        Self { engine, comm: &engine.core.checkpoints.everyone, is_background: false }
    }

    pub fn of_writers(engine: &'a Engine) -> Self {
        Self { engine, comm: &engine.core.checkpoints.writers, is_background: true }
    }

    pub fn run(self, collective: Collective) -> Result<()> {
        if !self.is_background {
            return self.engine.collect(self.comm, collective);
        }
        // A wait would spin on the program's core, and run the program's reductions on this thread.
        let (core, request) = (&self.engine.core, self.engine.start_collective(self.comm.plan(collective)?)?);
        let cell = &core.lanes[request.lane().index()];
        while self.engine.take(request)?.is_none() {
            if !self.engine.with_full_lane(cell.id, |lane| core.poll(cell, lane))?? {
                std::thread::sleep(NAP);
            }
        }
        Ok(())
    }

    pub fn combine<const N: usize>(self, operator: Operator, values: [u64; N]) -> Result<[u64; N]> {
        let (reduction, mut all) = (Reduction::new(operator, &Element::Uint64.into())?, values);
        Target::briefly(size_of_val(&values), |room| {
            room.unpack(0, bytemuck::cast_slice(&values));
            self.run(Collective::Allreduce { data: None, into: room.clone(), reduction })?;
            room.to_source().copy_into(bytemuck::cast_slice_mut(&mut all));
            Ok(())
        })?;
        Ok(all)
    }

    /// `outcome` if all ranks have succeeded, and otherwise the error of the lowest that has not.
    pub fn agree<T>(self, outcome: Result<T>) -> Result<T> {
        let me = self.comm.rank();
        let [first] = self.combine(Operator::Min, [if outcome.is_err() { me.into() } else { u64::MAX }])?;
        let Ok(first) = u32::try_from(first) else { return outcome };
        self.hear::<()>(first, || {
            outcome.map(drop).map_err(|error| error.about(format_args!("on {}", Peer(me))))
        })?;
        unreachable!("that rank has failed")
    }

    /// The outcome of `work`, which only `rank` does.
    pub fn hear<T: Serialize + DeserializeOwned>(
        self,
        rank: u32,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        type Told<T> = Result<T, (ErrorKind, String)>;
        let told: Option<Told<T>> =
            (rank == self.comm.rank()).then(|| work().map_err(|error| (error.kind(), error.to_string())));
        let mut text = told.map(|told| serde_json::to_vec(&told).expect("it has no map")).unwrap_or_default();
        text.resize(self.combine(Operator::Max, [text.len() as u64])?[0] as usize, 0);
        let data = Target::holding(&text)?;
        self.run(Collective::Broadcast { root: rank, data: data.clone() })?;
        let garbled =
            |cause| Error::new(ErrorKind::Protocol, format!("the ranks are in different calls: {cause}"));
        let told: Told<T> = serde_json::from_slice(&data.values()).map_err(garbled)?;
        told.map_err(|(kind, message)| Error::new(kind, message))
    }
}
