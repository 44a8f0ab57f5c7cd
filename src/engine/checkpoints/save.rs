//! Takes a checkpoint, to its end or as far as a copy that a thread then writes.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::SystemTime;

use memmap2::{Advice, MmapMut};

use super::cut::disturbed;
use super::{Council, IS_ASKED, Moment, Store, run_hooks};
use crate::base::{Error, ErrorKind, Result, lock};
use crate::checkpoint::{CHUNK_BYTES, Contents, Generation, Manifest, SavedRegion, Writer};
use crate::datatype::{Operator, Source};
use crate::engine::Engine;

/// When a checkpoint's call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Once it is durable.
    Durable,
    /// Once the state is copied.
    Background,
}

/// Fills its second argument with a stretch of the file's data, from the offset in its first.
type Fill<'a> = &'a dyn Fn(usize, &mut [u8]) -> Result<()>;

/// What this rank is to write.
struct Draft {
    generation: Generation,
    contents: Contents,
    time: u64,
}

impl Engine {
    /// Saves the `regions`, which are asked for once the messages stand still, and all unreceived messages.
    pub fn checkpoint(
        &self,
        pace: Pace,
        regions: impl FnOnce() -> Result<BTreeMap<String, Source>>,
    ) -> Result<()> {
        // As at a fork, the newest hook prepares first: it may rest on the older ones.
        let hooks = self.core.checkpoints.hooks();
        let prepared = run_hooks(hooks.iter().rev(), Moment::Prepare);
        let earlier = self.await_checkpoint();
        let saved = self.save(pace, || prepared.and_then(|()| regions()));
        saved.and(Council::of_program(self).agree(run_hooks(hooks.iter(), Moment::Continue).and(earlier)))
    }

    fn save(&self, pace: Pace, regions: impl FnOnce() -> Result<BTreeMap<String, Source>>) -> Result<()> {
        let (checkpoints, council) = (&self.core.checkpoints, Council::of_program(self));
        let mut turn = checkpoints.take_turn()?;
        let mut store = lock(&checkpoints.store);
        store
            .refusal
            .clone()
            .map_or(Ok(()), |error| Err(error.about("no checkpoint is taken after a failed restore")))?;
        self.stand_still()?;
        let regions = regions();
        let mut contents = Contents { rank: self.me().0, ..Contents::default() };
        let (checked, held) =
            (self.checkpoint_path().and(self.check_standstill()), self.list_messages(&mut contents));
        let regions = council.agree(regions.and_then(|regions| checked.map(|()| regions)))?;
        if council.combine(Operator::Sum, [contents.balance()])? != [0] {
            return Err(disturbed());
        }
        contents.regions = regions
            .iter()
            .map(|(name, data)| SavedRegion { name: name.clone(), bytes: data.bytes() })
            .collect();
        // From here on, trying again at once would fail again.
        IS_ASKED.store(false, Relaxed);
        checkpoints.restart_interval();
        (store.chosen, store.has_run) = (None, true);
        let generation;
        (generation, contents.id) = council.hear(0, || {
            Ok((
                self.claim_directory(&mut store)?.begin(self.size())?,
                fastrand::u64(..1 << f64::MANTISSA_DIGITS),
            ))
        })?;
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let draft = Draft { generation, contents, time };
        let each_part = |take: &mut dyn FnMut(usize, Fill) -> Result<()>| {
            for data in regions.values() {
                take(data.bytes(), &|offset, room| {
                    data.part(offset, room.len()).copy_away(room);
                    Ok(())
                })?;
            }
            take(held.len(), &|offset, room| {
                room.copy_from_slice(&held[offset..][..room.len()]);
                Ok(())
            })?;
            let mut sends = draft.contents.sends.iter();
            sends.try_for_each(|&send| take(send.bytes, &|offset, room| self.read_send(send, offset, room)))
        };
        if pace == Pace::Durable {
            let mut chunk = vec![0; CHUNK_BYTES];
            return self.write(council, &mut store, &draft, |writer, _| {
                each_part(&mut |bytes, fill| {
                    (0..bytes).step_by(CHUNK_BYTES).try_for_each(|offset| {
                        let chunk = &mut chunk[..CHUNK_BYTES.min(bytes - offset)];
                        fill(offset, chunk).and_then(|()| writer.put(chunk))
                    })
                })
            });
        }
        let (bytes, mut end) = (draft.data_bytes() as usize, 0);
        let copied = make_room(&mut store.copy, bytes).and_then(|copy| {
            each_part(&mut |bytes, fill| {
                end += bytes;
                fill(0, &mut copy[end - bytes..end])
            })
        });
        council.agree(copied).inspect_err(|_| store.abandon(generation))?;
        drop(store);
        let (outcome, awaited) = mpsc::channel();
        let engine = self.without_threads();
        tagrail_sys::thread::run_apart("tagrail-save", move || {
            let (council, mut store) = (Council::of_writers(&engine), lock(&engine.core.checkpoints.store));
            _ = outcome
                .send(engine.write(council, &mut store, &draft, |writer, copy| writer.put(&copy[..bytes])));
        });
        turn.writer = Some(awaited);
        Ok(())
    }

    /// Writes this rank's file, whose data `put` gives, and completes the generation once all ranks have.
    fn write(
        &self,
        council: Council,
        store: &mut Store,
        draft: &Draft,
        put: impl FnOnce(&mut Writer, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let &Draft { generation, ref contents, time } = draft;
        let path = generation.rank_path(self.checkpoint_path()?, contents.rank);
        let written = Writer::create(path, contents, draft.data_bytes()).and_then(|mut writer| {
            put(&mut writer, store.copy.as_deref().unwrap_or_default()).and_then(|()| writer.finish())
        });
        let outcome = council.agree(written).and_then(|bytes| {
            let [bytes] = council.combine(Operator::Sum, [bytes])?;
            let manifest = Manifest { id: contents.id, ranks: self.size(), bytes, time };
            council.hear(0, || self.claim_directory(store)?.complete(generation, &manifest))
        });
        self.core.checkpoints.restart_interval();
        outcome.inspect_err(|_| store.abandon(generation))
    }
}

impl Draft {
    fn data_bytes(&self) -> u64 {
        self.contents.data_bytes().expect("all of it is in memory")
    }
}

impl Store {
    fn abandon(&self, generation: Generation) {
        self.directory.iter().for_each(|directory| directory.abandon(generation));
    }
}

/// Leaves room to spare, which costs nothing until it is touched, so that growing state keeps its pages.
fn make_room(copy: &mut Option<MmapMut>, bytes: usize) -> Result<&mut [u8]> {
    if let Some(kept) = copy.take().filter(|kept| (bytes..=bytes.saturating_mul(4)).contains(&kept.len())) {
        return Ok(copy.insert(kept));
    }
    let room = MmapMut::map_anon(bytes + bytes / 4).map_err(|_| {
        let message = format!("there is no memory for a copy of {bytes} bytes; take a blocking checkpoint");
        Error::new(ErrorKind::NoMemory, message)
    })?;
    // Huge pages are much quicker to touch for the first time. In malloc's memory the advice would outlive the copy.
    _ = room.advise(Advice::HugePage);
    Ok(copy.insert(room))
}
