//! What the files of a checkpoint say. The fields' names are the format, and must not change.

use serde::{Deserialize, Serialize};

use super::fault;
use crate::base::Result;

/// A generation as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Random, and repeated in each rank's file.
    pub id: u64,
    /// How many ranks the job has.
    pub ranks: u32,
    /// The length of all their files.
    pub bytes: u64,
    /// When it was taken, in seconds since 1970.
    pub time: u64,
}

/// One rank's file. The data of its regions, its messages and its sends follows, in that order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    /// That of the manifest.
    pub id: u64,
    /// Whose it is.
    pub rank: u32,
    /// The program's state.
    pub regions: Vec<SavedRegion>,
    /// Those that the program had made and not freed, oldest first.
    pub communicators: Vec<SavedComm>,
    /// Those sent to this rank and not received, in the order of their arrival.
    pub messages: Vec<SavedMessage>,
    /// The data of messages of which other ranks have only the envelopes.
    pub sends: Vec<SavedSend>,
}

/// A part of the program's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedRegion {
    /// What the program calls it.
    pub name: String,
    /// Its length.
    pub bytes: usize,
}

/// A communicator, in terms that another run shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedComm {
    /// Counts those that the rank has had from 2, after the world and the rank alone.
    pub number: u64,
    /// Counts from 0 those that lived at the program's call to restore, and then the younger ones that live.
    pub place: usize,
    /// A hash of its ranks.
    pub members: u64,
}

/// A message that waits for its receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedMessage {
    /// Its communicator's number; `None` if the rank has freed that.
    pub communicator: Option<u64>,
    /// The sender's rank in the job.
    pub source: u32,
    /// Its tag.
    pub tag: u64,
    /// Its length.
    pub bytes: usize,
    /// The key of its data in the sender's file, unless the data is in this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub send: Option<u32>,
}

/// The data of a message in another rank's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedSend {
    /// The receiver's rank in the job.
    pub destination: u32,
    /// Tells it from the sender's others.
    pub key: u32,
    /// Its length.
    pub bytes: usize,
}

impl Manifest {
    /// Refuses a job of another size.
    pub fn check_ranks(&self, ranks: u32) -> Result<()> {
        if self.ranks == ranks {
            return Ok(());
        }
        Err(fault(format!(
            "it is of a job of {0} ranks, but this one has {ranks}; start {0}, or choose another TAGRAIL_CHECKPOINT_DIR",
            self.ranks
        )))
    }
}

impl Contents {
    /// The length of the data in the file; `None` if no file can be so long.
    pub fn data_bytes(&self) -> Option<u64> {
        let held = self.messages.iter().filter(|message| message.send.is_none());
        (self.regions.iter().map(|region| region.bytes))
            .chain(held.map(|message| message.bytes))
            .chain(self.sends.iter().map(|send| send.bytes))
            .try_fold(0, |sum: u64, bytes| sum.checked_add(bytes as u64))
    }

    /// Those of all ranks add up to 0, with wrapping, if each send has its message and each such message its send.
    pub fn balance(&self) -> u64 {
        let mark = |from: u32, to: u32, key: u32, bytes: usize| {
            twox_hash::XxHash3_64::oneshot(bytemuck::bytes_of(&[
                from.into(),
                to.into(),
                key.into(),
                bytes as u64,
            ]))
        };
        let given = self.sends.iter().map(|send| mark(self.rank, send.destination, send.key, send.bytes));
        let wanted =
            self.messages.iter().filter_map(|it| Some(mark(it.source, self.rank, it.send?, it.bytes)));
        given.chain(wanted.map(u64::wrapping_neg)).fold(0, u64::wrapping_add)
    }
}
