//! Chooses the newest checkpoint that is whole on every rank, and loads it.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use super::{Council, Moment, Store, run_hooks};
use crate::base::{ContextId, Error, ErrorKind, LANES, LaneId, Peer, Result, lock};
use crate::checkpoint::{CHUNK_BYTES, Contents, Generation, Reader, SavedRegion, fault};
use crate::datatype::{Operator, Target};
use crate::engine::Engine;
use crate::tagged::{Envelope, Mode};

/// This rank's file of the generation that all have chosen.
pub(super) struct Chosen {
    generation: Generation,
    reader: Reader,
    contents: Contents,
}

/// The data of a file's messages, where it has that, and of its sends.
struct Payloads {
    messages: Vec<Box<[u8]>>,
    sends: Vec<Target>,
}

impl Engine {
    /// The length of a region in the checkpoint that [`restore`](Self::restore) would load. All ranks make the
    /// first such call; more of them in a row are local.
    pub fn saved_bytes(&self, name: &str) -> Result<Option<usize>> {
        let _turn = self.core.checkpoints.take_turn()?;
        let mut store = lock(&self.core.checkpoints.store);
        let chosen = self.choose(&mut store)?;
        let mut regions = store.chosen.insert(chosen).iter().flat_map(|chosen| &chosen.contents.regions);
        Ok(regions.find(|region| region.name == name).map(|region| region.bytes))
    }

    /// Loads the newest whole checkpoint, if there is any, into the rooms that the program makes for its regions.
    /// Those are touched only once all ranks know that it suits them.
    pub fn restore(
        &self,
        rooms: impl FnOnce(&[SavedRegion]) -> Result<BTreeMap<String, Target>>,
    ) -> Result<bool> {
        let _turn = self.core.checkpoints.take_turn()?;
        let mut store = lock(&self.core.checkpoints.store);
        lock(&self.core.checkpoints.roll).fix();
        let chosen = self.choose(&mut store);
        if let (Ok(Some(Chosen { contents, .. })), true) = (&chosen, store.has_run) {
            let message = "this run has had the checkpoint's messages already; only a new run can restore it";
            let is_fresh = contents.messages.is_empty().then_some(());
            Council::of_program(self).agree(is_fresh.ok_or_else(|| Error::new(ErrorKind::State, message)))?;
        }
        let outcome = chosen.and_then(|chosen| chosen.map(|chosen| self.resume(chosen, rooms)).transpose());
        store.refusal = outcome.clone().err();
        store.has_run |= matches!(outcome, Ok(Some(())));
        Ok(outcome?.is_some())
    }

    fn resume(
        &self,
        Chosen { generation, mut reader, contents }: Chosen,
        rooms: impl FnOnce(&[SavedRegion]) -> Result<BTreeMap<String, Target>>,
    ) -> Result<()> {
        let (checkpoints, council) = (&self.core.checkpoints, Council::of_program(self));
        let plan = rooms(&contents.regions).and_then(|rooms| {
            Ok((line_up(rooms, &contents.regions)?, lock(&checkpoints.roll).restore(&contents)?))
        });
        let (rooms, contexts) =
            council.agree(plan).map_err(|error| error.about(format_args!("cannot restore {generation}")))?;
        let payloads = council.agree(load(&mut reader, &contents, &rooms))?;
        // No rank sends anew before all saved messages are in place.
        council.agree(self.reinstate(&contents, payloads, &contexts))?;
        checkpoints.restart_interval();
        Ok(())
    }

    /// Runs the hooks after a restore that has loaded a checkpoint. All ranks call it.
    pub fn announce_restart(&self) -> Result<()> {
        let hooks = self.core.checkpoints.hooks();
        Council::of_program(self).agree(run_hooks(hooks.iter(), Moment::Restart))
    }

    fn choose(&self, store: &mut Store) -> Result<Option<Chosen>> {
        if let Some(chosen) = store.chosen.take() {
            return Ok(chosen);
        }
        let council = Council::of_program(self);
        if council.combine(Operator::Max, [self.checkpoint_path().is_ok().into()])? == [0] {
            return Ok(None);
        }
        let path = council.agree(self.checkpoint_path())?;
        let all = council.hear(0, || self.claim_directory(store).and_then(|_| Generation::list(path)))?;
        let mut newest_fault = None;
        for generation in all {
            let trial = if generation.is_complete { Some(self.try_generation(generation)?) } else { None };
            match trial {
                Some(Ok(chosen)) => {
                    store.directory.iter_mut().for_each(|directory| directory.trust(generation));
                    return Ok(Some(chosen));
                }
                Some(Err(error)) => {
                    self.pass_over(generation, &error);
                    newest_fault.get_or_insert(error);
                }
                None => self.pass_over(generation, &fault("it was never completed")),
            }
        }
        newest_fault.map_or(Ok(None), |error| {
            Err(error.about("no checkpoint is whole; to start afresh, move them away"))
        })
    }

    /// The inner error lets an older generation be tried. That would be wrong for one that is whole but does not suit.
    fn try_generation(&self, generation: Generation) -> Result<Result<Chosen>> {
        let (council, path) = (Council::of_program(self), self.checkpoint_path()?);
        let opened = match council.hear(0, || generation.manifest(path)) {
            Ok(manifest) => {
                manifest
                    .check_ranks(self.size())
                    .map_err(|error| error.about(generation.path(path).display()))?;
                council.agree(generation.open(path, &manifest, self.me().0))
            }
            Err(error) => Err(error),
        };
        Ok(match opened {
            Ok((reader, contents)) if council.combine(Operator::Sum, [contents.balance()])? == [0] => {
                Ok(Chosen { generation, reader, contents })
            }
            Ok(_) => Err(fault(format!("the files of {generation} disagree about their messages"))),
            Err(error) if error.kind() == ErrorKind::Checkpoint => Err(error),
            Err(error) => return Err(error),
        })
    }

    fn pass_over(&self, generation: Generation, why: &Error) {
        if self.me() == Peer(0) {
            // In one write. There is nowhere else to say that it failed.
            _ = std::io::stderr()
                .write_all(format!("tagrail: passing over {generation}: {why}\n").as_bytes());
        }
    }

    /// Brings the data of the sends to their receivers, and lets all messages arrive.
    fn reinstate(
        &self,
        contents: &Contents,
        payloads: Payloads,
        contexts: &HashMap<u64, ContextId>,
    ) -> Result<()> {
        let address =
            |rank, key: u32| Envelope { peer: Peer(rank), context: ContextId::CHECKPOINT, tag: key.into() };
        for (send, data) in contents.sends.iter().zip(payloads.sends) {
            let request =
                self.start_send(address(send.destination, send.key), data.to_source(), Mode::Standard)?;
            request.map(|request| self.release(request)).transpose()?;
        }
        let mut lanes: [Vec<_>; LANES] = Default::default();
        for (message, mut data) in contents.messages.iter().zip(payloads.messages) {
            if let Some(key) = message.send {
                let room = Target::scratch(message.bytes)?;
                self.receive(address(message.source, key).into(), room.clone())?;
                data = room.to_source().to_vec().into();
            }
            if let Some(context) = message.communicator.map(|number| contexts[&number]) {
                let from = Envelope { peer: Peer(message.source), context, tag: message.tag };
                lanes[context.lane().index()].push((from, data));
            }
        }
        for (id, messages) in LaneId::all().zip(lanes).filter(|(_, messages)| !messages.is_empty()) {
            self.with_lane(id, |lane| lane.tagged.reinstate(messages))?;
        }
        self.wake();
        Ok(())
    }
}

/// The room for each saved region, in the file's order.
fn line_up(mut rooms: BTreeMap<String, Target>, saved: &[SavedRegion]) -> Result<Vec<Target>> {
    let room_for = |SavedRegion { name, bytes }: &SavedRegion| match rooms.remove(name) {
        Some(room) if room.bytes() == *bytes => Ok(room),
        Some(room) => {
            Err(fault(format!("the region {name:?} has {} bytes, but {bytes} were saved", room.bytes())))
        }
        None => {
            Err(fault(format!("the region {name:?} was saved, with {bytes} bytes, but is not protected now")))
        }
    };
    let lined_up = saved.iter().map(room_for).collect::<Result<_>>()?;
    rooms.keys().next().map_or(Ok(lined_up), |name| {
        Err(fault(format!("the region {name:?} was not saved; protect it after restoring")))
    })
}

fn load(reader: &mut Reader, contents: &Contents, rooms: &[Target]) -> Result<Payloads> {
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut fill = |room: Target| {
        for offset in (0..room.bytes()).step_by(CHUNK_BYTES) {
            let chunk = &mut chunk[..CHUNK_BYTES.min(room.bytes() - offset)];
            reader.read(chunk)?;
            room.unpack(offset, chunk);
        }
        Ok(room)
    };
    rooms.iter().try_for_each(|room| fill(room.clone()).map(drop))?;
    let mut take = |bytes| Target::scratch(bytes).and_then(&mut fill);
    let held = contents.messages.iter().map(|message| if message.send.is_none() { message.bytes } else { 0 });
    let messages = held.map(|bytes| Ok(take(bytes)?.to_source().to_vec().into())).collect::<Result<_>>()?;
    Ok(Payloads {
        messages,
        sends: contents.sends.iter().map(|send| take(send.bytes)).collect::<Result<_>>()?,
    })
}
