//! Partitioned messages, whose parts are made ready and are used one by one.
//!
//! Such a message travels as segments whose bounds depend on neither end's partitions, so the ends need no
//! handshake, and neither waits for a call by the other. A segment leaves once all partitions in it are ready.
//! The last is never full, which tells a receiver with room to spare that no more will come.

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Engine, Request};
use crate::base::{Error, ErrorKind, Result, lock};
use crate::datatype::{Source, Target};
use crate::tagged::{Envelope, Mode};

const FIRST_SEGMENT_BYTES: usize = 32 << 10;
/// Segments double in length after this many, so that no message has more than 1,024.
const EQUAL_SEGMENTS: usize = 16;

/// The memory of a partitioned operation. It is on loan from each start to its end.
#[derive(Debug)]
pub enum Side {
    /// That of a send.
    Send(Source),
    /// That of a receive.
    Receive(Target),
}

/// A partitioned send or receive that can start many times. Any threads may share it.
#[derive(Debug)]
pub struct Partitioned {
    /// From [`Comm::pair`](crate::comm::Comm::pair); `None` if nobody is at the other end.
    address: Option<Envelope>,
    side: Side,
    partitions: usize,
    partition_bytes: usize,
    segments: Vec<Range<usize>>,
    round: Mutex<Option<Round>>,
}

/// What has happened since a start.
#[derive(Debug)]
struct Round {
    is_ready: Vec<bool>,
    segments: Vec<Progress>,
    /// The segments before this have ended.
    first_open: usize,
    received_bytes: usize,
    error: Option<Error>,
    /// Lets a checkpoint count the rounds that have not ended.
    _token: Arc<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    /// So many of its partitions are not ready.
    Lacks(usize),
    Moving(Request),
    Ended,
}

impl Partitioned {
    /// An operation on `partitions` equal parts of `side`.
    pub fn new(address: Option<Envelope>, side: Side, partitions: usize) -> Self {
        let bytes = match &side {
            Side::Send(data) => data.bytes(),
            Side::Receive(into) => into.bytes(),
        };
        let (mut segments, mut start) = (Vec::new(), 0);
        while start <= bytes {
            let end = start + full_length(segments.len());
            segments.push(start..end.min(bytes));
            start = end;
        }
        let partition_bytes = bytes / partitions.max(1);
        Self { address, side, partitions, partition_bytes, segments, round: Mutex::new(None) }
    }

    /// How many partitions it has.
    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// Starts a round. The last must have ended.
    pub fn start(&self, engine: &Engine) -> Result<()> {
        let mut segments = vec![Progress::Lacks(0); self.segments.len()];
        let mut is_ready = Vec::new();
        if let Side::Send(_) = self.side {
            is_ready.resize(self.partitions, false);
            for segment in (0..self.partitions).flat_map(|partition| self.segments_of(partition)) {
                if let Progress::Lacks(partitions) = &mut segments[segment] {
                    *partitions += 1;
                }
            }
        }
        let mut slot = self.lock();
        let _token = Arc::clone(&engine.core.rounds);
        let round =
            slot.insert(Round { is_ready, segments, first_open: 0, received_bytes: 0, error: None, _token });
        (0..self.segments.len()).try_for_each(|segment| self.launch(engine, round, segment))
    }

    /// Lets partitions of a send go. After an error in the list, none of them has gone.
    pub fn ready(&self, engine: &Engine, partitions: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let mut slot = self.lock();
        let (Side::Send(_), Some(round)) = (&self.side, slot.as_mut()) else {
            return Err(Error::new(
                ErrorKind::Request,
                "only a partitioned send that has started can be made ready",
            ));
        };
        for (marked, partition) in partitions.clone().enumerate() {
            let is_fresh = self.check(partition).and_then(|()| match round.is_ready[partition] {
                true => {
                    Err(Error::new(ErrorKind::Argument, format!("partition {partition} is ready already")))
                }
                false => Ok(()),
            });
            if is_fresh.is_err() {
                partitions.take(marked).for_each(|partition| round.is_ready[partition] = false);
                return is_fresh;
            }
            round.is_ready[partition] = true;
        }
        for segment in partitions.flat_map(|partition| self.segments_of(partition)) {
            if let Progress::Lacks(lacking) = &mut round.segments[segment] {
                *lacking -= 1;
            }
            self.launch(engine, round, segment)?;
        }
        // Another thread may be waiting for the round.
        engine.wake();
        Ok(())
    }

    /// Lets all partitions go that are not yet ready. A receive has none.
    pub fn ready_rest(&self, engine: &Engine) -> Result<()> {
        let mut slot = self.lock();
        let Some(round) = slot.as_mut() else { return Ok(()) };
        round.is_ready.fill(true);
        (0..self.segments.len()).try_for_each(|segment| {
            if let Progress::Lacks(lacking) = &mut round.segments[segment] {
                *lacking = 0;
            }
            self.launch(engine, round, segment)
        })
    }

    /// Whether a partition of a receive is there, as it is between rounds. It makes no progress.
    pub fn has_arrived(&self, engine: &Engine, partition: usize) -> Result<bool> {
        if let Side::Send(_) = self.side {
            return Err(Error::new(ErrorKind::Request, "partitions arrive only at a partitioned receive"));
        }
        self.check(partition)?;
        let mut slot = self.lock();
        let Some(round) = slot.as_mut() else { return Ok(true) };
        // An earlier segment may be the last that comes.
        round.advance(engine);
        Ok(self.segments_of(partition).all(|segment| round.collect(engine, segment)))
    }

    /// Ends the round if it is complete, and says how many bytes it has received. It makes no progress.
    pub fn take(&self, engine: &Engine) -> Option<Result<usize>> {
        let mut slot = self.lock();
        let round = slot.take_if(|round| round.advance(engine))?;
        Some(round.error.map_or(Ok(round.received_bytes), Err))
    }

    /// Ends the round at once, and frees its memory as [`Engine::abandon`] does.
    pub fn abandon(&self, engine: &Engine) {
        self.lock().take().inspect(|round| abandon(engine, &round.segments));
    }

    fn lock(&self) -> MutexGuard<'_, Option<Round>> {
        lock(&self.round)
    }

    fn check(&self, partition: usize) -> Result<()> {
        if partition < self.partitions {
            return Ok(());
        }
        let message = format!("there is no partition {partition}: the request has {}", self.partitions);
        Err(Error::new(ErrorKind::Argument, message))
    }

    /// The last segment goes with the last partition, even if it is empty.
    fn segments_of(&self, partition: usize) -> RangeInclusive<usize> {
        let holding = |byte| self.segments.partition_point(|segment| segment.start <= byte) - 1;
        let start = partition * self.partition_bytes;
        let beyond = usize::from(partition + 1 == self.partitions);
        holding(start)..=holding((start + self.partition_bytes + beyond).saturating_sub(1))
    }

    /// Sends or receives a segment, if it lacks nothing.
    fn launch(&self, engine: &Engine, round: &mut Round, segment: usize) -> Result<()> {
        if round.segments[segment] != Progress::Lacks(0) {
            return Ok(());
        }
        round.segments[segment] = Progress::Ended;
        let Some(first) = self.address else { return Ok(()) };
        let (address, bytes) =
            (Envelope { tag: first.tag + segment as u64, ..first }, &self.segments[segment]);
        let request = match &self.side {
            Side::Send(data) => {
                engine.start_send(address, data.part(bytes.start, bytes.len()), Mode::Standard)
            }
            Side::Receive(into) => {
                engine.post_receive(address.into(), into.part(bytes.start, bytes.len())).map(Some)
            }
        };
        let request = request.inspect_err(|error| round.error = Some(error.clone()))?;
        round.segments[segment] = request.map_or(Progress::Ended, Progress::Moving);
        Ok(())
    }
}

impl Round {
    /// Collects segments in order, and says whether all have ended.
    fn advance(&mut self, engine: &Engine) -> bool {
        while self.first_open < self.segments.len() && self.collect(engine, self.first_open) {
            self.first_open += 1;
        }
        self.first_open == self.segments.len()
    }

    /// Says whether a segment has ended.
    fn collect(&mut self, engine: &Engine, segment: usize) -> bool {
        if let Progress::Moving(request) = self.segments[segment]
            && let Some(outcome) = engine.take(request).transpose()
        {
            self.segments[segment] = Progress::Ended;
            match outcome {
                Err(error) => self.error = Some(error),
                Ok(_) if !self.is_ready.is_empty() => {}
                Ok(status) => {
                    self.received_bytes += status.bytes;
                    if status.length > status.bytes {
                        let message = format!(
                            "the partitioned message from {} is longer than its buffer",
                            status.source
                        );
                        self.error = Some(Error::new(ErrorKind::Truncated, message));
                    } else if status.length < full_length(segment) {
                        abandon(engine, &self.segments[segment..]);
                        self.segments[segment..].fill(Progress::Ended);
                    }
                }
            }
        }
        self.segments[segment] == Progress::Ended
    }
}

fn full_length(segment: usize) -> usize {
    FIRST_SEGMENT_BYTES << (segment / EQUAL_SEGMENTS)
}

fn abandon(engine: &Engine, segments: &[Progress]) {
    for segment in segments {
        if let Progress::Moving(request) = *segment {
            engine.abandon(request);
        }
    }
}
