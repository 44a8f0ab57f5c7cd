//! Active messages: a payload that runs a handler where it arrives.
#![forbid(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::loan::{self, Loan, Wanted};
use super::peers::{Added, AddedPeer, GOODBYE, Peer};
use super::{Communicator, Mode, Scope};
use crate::base::{Error, ErrorKind, Result};
use crate::comm::Comm;
use crate::datatype::Target;
use crate::engine::Engine;

/// The most messages that one turn takes from the job, and from each added peer.
const TURN: usize = 64;
/// A longer payload's memory is not kept for the next.
const KEPT_BYTES: usize = 1 << 20;
/// Each added peer has its own way to wake a rank, so a wait that includes one naps instead: for this share
/// of its time so far, and no longer than this.
const NAP_SHARE: u32 = 16;
const NAPS: std::ops::Range<Duration> = Duration::from_micros(50)..Duration::from_millis(10);

type Handler<'a> = Box<dyn FnMut(ActiveMessage<'_>) -> Result<()> + 'a>;

/// Messages that run a handler instead of matching a receive, among a communicator's ranks and
/// [added peers](Self::add_peer). [`Communicator::active_messages`] makes one.
///
/// Handlers run on the calling thread, inside the methods that take `&mut self` and wait or poll. One sender's
/// messages are handled in order. Each handler is a closure, and so has its own state:
///
/// ```
/// # tagrail::run(|world| {
/// let mut total = 0;
/// let mut active = world.active_messages()?;
/// active.register(7, |message| {
///     total += message.payload.len();
///     Ok(())
/// })?;
/// active.send(world.rank(), 7, b"hello")?;
/// active.wait()?;
/// drop(active);
/// assert_eq!(total, 5);
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
pub struct ActiveMessages<'a> {
    job: Rc<Communicator<'a>>,
    pub(super) added: BTreeMap<AddedPeer, Rc<Added>>,
    handlers: Box<[Option<Handler<'a>>; 256]>,
    /// What the next [`poll`](Self::poll) or [`wait`](Self::wait) has to tell.
    handled: usize,
    errors: VecDeque<Error>,
    spare: Vec<u8>,
}

/// What a handler is given.
pub struct ActiveMessage<'m> {
    /// Who sent it.
    pub sender: Peer,
    /// Its bytes.
    pub payload: &'m [u8],
    way: Way<'m>,
}

/// The job or an added peer, as the engine sees it.
#[derive(Clone, Copy)]
pub(super) struct Way<'a> {
    pub engine: &'a Engine,
    pub comm: &'a Comm,
    pub rank: u32,
}

impl Way<'_> {
    pub fn send_copy(self, tag: u64, payload: &[u8]) -> Result<()> {
        loan::send(self.engine, self.comm.envelope(self.rank, tag)?, payload, Mode::Buffered)
    }
}

impl ActiveMessage<'_> {
    /// Runs the sender's handler `id` on `payload`. It never waits: what cannot leave yet is copied.
    pub fn reply(&self, id: u8, payload: &[u8]) -> Result<()> {
        self.way.send_copy(id.into(), payload)
    }
}

impl<'w> Communicator<'w> {
    /// A new space of active messages among these ranks, with no handlers. All of them call it.
    pub fn active_messages(&self) -> Result<ActiveMessages<'w>> {
        let (added, handled, errors, spare) = Default::default();
        let handlers = Box::new([const { None }; 256]);
        Ok(ActiveMessages { job: Rc::new(self.dup()?), added, handlers, handled, errors, spare })
    }
}

impl<'a> ActiveMessages<'a> {
    /// Makes `handler` take the messages with `id`, unless another has that id.
    pub fn register(
        &mut self,
        id: u8,
        handler: impl FnMut(ActiveMessage<'_>) -> Result<()> + 'a,
    ) -> Result<()> {
        let slot = &mut self.handlers[usize::from(id)];
        if slot.is_some() {
            return Err(Error::new(ErrorKind::Argument, format!("handler {id} is registered already")));
        }
        *slot = Some(Box::new(handler));
        Ok(())
    }

    /// Drops the handler of `id` and its state, and says whether there was one.
    pub fn unregister(&mut self, id: u8) -> bool {
        self.handlers[usize::from(id)].take().is_some()
    }

    /// Runs handler `id` on `payload` at a rank or an added peer, and waits until `payload` is free again.
    /// Handlers run meanwhile, so two that send to each other cannot deadlock.
    pub fn send(&mut self, to: impl Into<Peer>, id: u8, payload: &[u8]) -> Result<()> {
        let (job, added);
        let way = match to.into() {
            Peer::Rank(rank) => {
                job = Rc::clone(&self.job);
                Way { engine: job.engine, comm: &job.comm, rank: job.member(rank, ErrorKind::Rank)? }
            }
            Peer::Added(peer) => {
                added = self.added.get(&peer).cloned().ok_or_else(|| peer.gone())?;
                added.way()
            }
        };
        let to = way.comm.envelope(way.rank, id.into())?;
        Scope::run(way.engine, |scope| {
            let loan = scope.send(to, payload, Mode::Standard)?;
            self.serve_until(|_| loan.is_done())?;
            loan.end().1.map(drop)
        })
    }

    /// Handles what has come, and counts the handlers that have run since the last `poll` or `wait`.
    ///
    /// # Errors
    /// One for each handler that has failed, each message whose id had no handler, and each added peer that
    /// was lost. None of these harms later messages.
    pub fn poll(&mut self) -> Result<usize> {
        self.job.engine.poll()?;
        self.serve()?;
        self.tell()
    }

    /// Like [`poll`](Self::poll), but waits until there is something to tell or an added peer has left.
    pub fn wait(&mut self) -> Result<usize> {
        let peers = self.added.len();
        self.serve_until(|this| this.handled > 0 || !this.errors.is_empty() || this.added.len() < peers)?;
        self.tell()
    }

    fn tell(&mut self) -> Result<usize> {
        self.errors.pop_front().map_or_else(|| Ok(std::mem::take(&mut self.handled)), Err)
    }

    /// An error is the job's own.
    pub(super) fn serve_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) -> Result<()> {
        let engine = self.job.engine;
        if self.added.is_empty() {
            return engine.wait_until(|| Ok((is_done(self) || self.serve()? && is_done(self)).then_some(())));
        }
        let mut naps = Naps::new();
        while !is_done(self) {
            engine.poll()?;
            if self.serve()? { naps = Naps::new() } else { naps.take() }
        }
        Ok(())
    }

    /// Gives each source a turn, and says whether any had a message.
    fn serve(&mut self) -> Result<bool> {
        let job = Rc::clone(&self.job);
        let mut is_busy = self.take_turn(job.engine, &job.comm, None)?;
        let mut last = None;
        while let Some((&peer, added)) = self.added.range(last.map_or(AddedPeer(0), AddedPeer::next)..).next()
        {
            let added = Rc::clone(added);
            // In this order, so that all that a peer sent before it ended is handled.
            let is_lost = added.is_lost();
            let outcome =
                added.engine.poll().and_then(|()| self.take_turn(&added.engine, &added.comm, Some(&added)));
            match outcome {
                Ok(false) if is_lost => self.lose(peer, &Added::ended()),
                Ok(has_served) => is_busy |= has_served,
                Err(error) => self.lose(peer, &error),
            }
            last = Some(peer);
        }
        Ok(is_busy)
    }

    fn lose(&mut self, peer: AddedPeer, cause: &Error) {
        let error = Error::new(cause.kind(), format!("{peer} is lost: {cause}"));
        if let Some(added) = self.added.remove(&peer) {
            added.engine.sever(error.clone());
            self.errors.push_back(error);
        }
    }

    fn take_turn(&mut self, engine: &Engine, comm: &Comm, added: Option<&Added>) -> Result<bool> {
        for count in 0..TURN {
            let Some((claim, status)) = engine.claim(comm.pattern(None, 0, 0)?)? else {
                return Ok(count > 0);
            };
            let rank = comm.source_of(&status).expect("only members send on a communicator");
            let sender = added.map_or(Peer::Rank(rank as usize), |added| Peer::Added(added.id));
            if let (Some(added), GOODBYE) = (added, status.tag) {
                self.added.remove(&added.id);
                added.part(true);
                break;
            }
            let mut payload = std::mem::take(&mut self.spare);
            let handler = self.handlers.get_mut(status.tag as usize).and_then(Option::as_mut);
            let unknown = || {
                let message =
                    format!("{sender} sent an active message to id {}, which has no handler", status.tag);
                Error::new(ErrorKind::Tag, message)
            };
            let outcome = match handler
                .ok_or_else(unknown)
                .and_then(|it| fit(&mut payload, status.length).map(|()| it))
            {
                Ok(handler) => {
                    let loan = Loan::receive(engine, Wanted::Claimed(claim), payload)?;
                    added.map_or(Ok(()), |added| added.wait_until(|| loan.is_done()))?;
                    let ended;
                    (payload, ended) = loan.end();
                    ended?;
                    self.handled += 1;
                    handler(ActiveMessage { sender, payload: &payload, way: Way { engine, comm, rank } })
                }
                Err(error) => {
                    // The sender may be waiting for a receive.
                    engine.release(engine.receive_claimed(claim, Target::EMPTY)?)?;
                    Err(error)
                }
            };
            self.errors.extend(outcome.err());
            if payload.capacity() <= KEPT_BYTES {
                self.spare = payload;
            }
        }
        Ok(true)
    }
}

fn fit(payload: &mut Vec<u8>, bytes: usize) -> Result<()> {
    if bytes > payload.capacity() {
        *payload = super::zeros(bytes)?;
    }
    payload.resize(bytes, 0);
    Ok(())
}

/// The pauses of a wait that nothing will wake.
pub(super) struct Naps(Instant);

impl Naps {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn take(&self) {
        let nap = self.0.elapsed() / NAP_SHARE;
        if nap >= NAPS.start {
            std::thread::sleep(nap.min(NAPS.end));
        }
    }
}

impl fmt::Debug for ActiveMessages<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActiveMessages").field("added", &self.added.keys()).finish_non_exhaustive()
    }
}

impl fmt::Debug for ActiveMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActiveMessage")
            .field("sender", &self.sender)
            .field("bytes", &self.payload.len())
            .finish()
    }
}
