//! Brings the job's messages to a standstill, and lists those that this rank is to save.

use std::sync::Arc;

use super::Council;
use crate::base::{ContextId, Error, ErrorKind, LaneId, Result, lock};
use crate::checkpoint::{Contents, SavedMessage, SavedSend};
use crate::collective::Collective;
use crate::engine::{Engine, Entry, Purpose, Request};
use crate::tagged::Unfinished;

impl Engine {
    /// Afterwards no frame of the program's is under way, and each message is whole at its receiver or at its sender.
    pub(super) fn stand_still(&self) -> Result<()> {
        self.drain_channels()?;
        self.await_retired_windows()?;
        let is_filling = || self.core.lanes.iter().any(|cell| cell.lock().tagged.is_filling());
        self.wait_until(|| Ok((!is_filling()).then_some(())))?;
        // The senders have yet to hear which data has been taken.
        self.drain_channels()
    }

    fn drain_channels(&self) -> Result<()> {
        let mut requests = Vec::new();
        for id in LaneId::all().filter(|id| !self.core.lanes[id.index()].lock().tagged.traffic().is_empty()) {
            let drains = self.with_lane(id, |lane| lane.tagged.drain())?;
            requests.extend(drains.into_iter().map(|drain| Request::new(id, drain)));
        }
        requests.into_iter().try_for_each(|request| self.wait(request).map(drop))?;
        Council::of_program(self).run(Collective::Barrier)
    }

    /// Names what a later run could not go on with.
    pub(super) fn check_standstill(&self) -> Result<()> {
        let is_stuck = |entry: &Entry| {
            !matches!(
                entry,
                Entry {
                    kind: Unfinished::Send | Unfinished::Unexpected,
                    purpose: Purpose::Tagged { .. },
                    ..
                }
            )
        };
        let listed = self.core.entries(|context| !context.is_internal()).into_iter().find(is_stuck);
        let listed = listed.map(|entry| match entry.purpose {
            Purpose::Collective => format!("an unfinished collective on {}", entry.communicator),
            _ => format!("a pending operation on {} ({entry})", entry.communicator),
        });
        let unlisted = self.core.lanes.iter().find_map(|cell| {
            let lane = cell.lock();
            match lane.tagged.unclaimed() {
                _ if !lane.collectives.is_idle() => Some("an unfinished collective".into()),
                Some(status) if status.length > 0 => Some(format!(
                    "a pending receive from {}, tag {}, which has its message but has not been waited for",
                    status.source, status.tag
                )),
                Some(_) => {
                    Some("a pending receive or an unfinished collective that has not been waited for".into())
                }
                None => None,
            }
        });
        let partitioned =
            (Arc::strong_count(&self.core.rounds) > 1).then(|| "an unfinished partitioned message".into());
        self.open_epoch().or(listed).or(partitioned).or(unlisted).map_or(Ok(()), |what| {
            Err(Error::new(ErrorKind::State, format!("a checkpoint cannot hold {what}; complete it first")))
        })
    }

    /// Lists the communicators, messages and sends, and gives the data of the messages.
    pub(super) fn list_messages(&self, contents: &mut Contents) -> Vec<u8> {
        let (communicators, numbers) = lock(&self.core.checkpoints.roll).save();
        let (mut held, is_saved) = (Vec::new(), |context: ContextId| !context.is_internal());
        contents.communicators = communicators;
        for cell in &self.core.lanes {
            let (tagged, key) = (&cell.lock().tagged, |id| Request::new(cell.id, id).to_bits());
            for (from, bytes, data) in tagged.waiting().filter(|(from, ..)| is_saved(from.context)) {
                let (communicator, send) = (numbers.get(&from.context).copied(), data.err().map(key));
                contents.messages.push(SavedMessage {
                    communicator,
                    source: from.peer.0,
                    tag: from.tag,
                    bytes,
                    send,
                });
                held.extend_from_slice(data.unwrap_or_default());
            }
            let sends = tagged.withheld().filter(|(_, to, _)| is_saved(to.context));
            contents.sends.extend(sends.map(|(id, to, bytes)| SavedSend {
                destination: to.peer.0,
                key: key(id),
                bytes,
            }));
        }
        held
    }

    /// Fills `room` with the data of a listed send from `offset`. The lane's lock keeps that from being freed.
    pub(super) fn read_send(&self, send: SavedSend, offset: usize, room: &mut [u8]) -> Result<()> {
        let request = Request::from_bits(send.key);
        let mut lane = self.core.lanes[request.lane().index()].lock();
        let data = lane.tagged.withheld_data(request.id()).filter(|data| data.bytes() == send.bytes);
        data.map(|data| data.part(offset, room.len()).copy_into(room)).ok_or_else(disturbed)
    }
}

pub(super) fn disturbed() -> Error {
    Error::new(
        ErrorKind::State,
        "a thread has communicated during the checkpoint; let all others wait for it",
    )
}
