//! The sender's side: choosing a protocol, and turning jobs into frames as room allows.

use bytemuck::bytes_of;

use super::budget::cost;
use super::peers::{Job, PeerState};
use super::recall::recall;
use super::requests::{RequestId, Status};
use super::wire::{Accept, BEGUN, ExposedOffer, Kind, Offer};
use super::{Envelope, Mode, State, Tagged};
use crate::base::{ContextId, Peer};
use crate::datatype::Source;
use crate::link::{FRAME_BYTES, Link, Piece, Remote};
use crate::rails::{Rails, Route};

const NOTHING: &[u8] = &[];

/// A send that could not end at once.
pub struct Send {
    to: Envelope,
    data: Source,
    mode: Mode,
    remote: Option<Remote>,
    step: Step,
    /// Its message's serial number, if that was offered for lack of credit and so may be fetched before its match.
    serial: u64,
    /// Whether the receiver has only its envelope.
    is_withheld: bool,
}

impl Send {
    fn new(to: Envelope, data: Source, mode: Mode) -> Self {
        Self { to, data, mode, remote: None, step: Step::Queued, serial: 0, is_withheld: false }
    }

    /// Its data, if the receiver has only its envelope.
    pub fn withheld(&self) -> Option<&Source> {
        self.is_withheld.then_some(&self.data)
    }

    /// Stands for a message that has left, until `peer` says what became of it.
    pub fn unanswered(peer: Peer) -> Self {
        let to = Envelope { peer, context: ContextId::WORLD, tag: 0 };
        Self { step: Step::Offered, ..Self::new(to, Source::EMPTY, Mode::Standard) }
    }

    /// Its address and length.
    pub fn message(&self) -> (Envelope, usize) {
        (self.to, self.data.bytes())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// The receiver knows nothing of it.
    Queued,
    /// The same, and it is to be skipped.
    Withdrawn,
    /// Its `Confirm` has gone, and its `Whole` must be next.
    Announced,
    /// It waits for the receiver's answer.
    Offered,
    Streaming {
        transfer: u64,
        offset: usize,
        end: usize,
    },
}

impl<L: Link> Tagged<L> {
    /// Starts a send. `None` means that it has ended already.
    #[inline(always)]
    pub fn send(&mut self, to: Envelope, data: Source, mode: Mode) -> Option<RequestId> {
        if mode == Mode::Standard && self.send_at_once(to, &data) {
            None
        } else {
            self.queue_send(to, data, mode)
        }
    }

    /// Sends a short message in standard mode, if nothing stands in the way.
    #[inline(always)]
    pub fn send_at_once(&mut self, to: Envelope, data: &Source) -> bool {
        self.send_numbered(to, data).is_some()
    }

    /// The same, and gives the message's serial number.
    #[inline(always)]
    pub(super) fn send_numbered(&mut self, to: Envelope, data: &Source) -> Option<u64> {
        let state = self.state.peers.states.get_mut(to.peer)?;
        let is_sent = state.may_send(to, data.bytes()) && send_whole(&mut self.rails, state, to, data);
        is_sent.then_some(state.sent.messages)
    }

    #[inline(never)]
    fn queue_send(&mut self, to: Envelope, data: Source, mode: Mode) -> Option<RequestId> {
        let id = self.open_send(to, data, mode);
        self.state.requests.take(id).is_none().then_some(id)
    }

    /// Starts a send, with a request even if it ends at once.
    #[inline(never)]
    pub(super) fn open_send(&mut self, to: Envelope, data: Source, mode: Mode) -> RequestId {
        let state = self.state.peers.state(to.peer);
        // Credit and room come back only through polls, which a rank that just sends would never make.
        if state.credit < cost(data.bytes().min(Route::Shm.eager_bytes())) || !state.jobs.is_empty() {
            self.poll_rails();
        }
        let id = self.state.requests.open_send(Send::new(to, data, mode));
        self.state.peers.push_job(to.peer, Job::Start(id));
        self.follow_up();
        id
    }

    /// Asks for a send to be dropped, unless it is matched first.
    pub(super) fn cancel_send(&mut self, id: RequestId) {
        let Some(send) = self.state.requests.send(id) else { return };
        let Envelope { peer, context, tag } = send.to;
        if send.serial != 0 {
            // If it is fetched unmatched, a recall follows its data.
            send.mode = Mode::Synchronous;
        }
        match send.step {
            // Its job stays in the queue, and holds on to the slot until it comes up.
            Step::Queued => send.step = Step::Withdrawn,
            Step::Announced | Step::Offered => {
                self.state.peers.push_job(peer, Job::Cancel { context, tag, send: id })
            }
            // The recall follows its data, and the send then waits for the answer.
            Step::Streaming { transfer: BEGUN, .. } if send.mode == Mode::Standard => {
                send.mode = Mode::Synchronous;
                let serial = self.state.peers.state(peer).sent.messages;
                self.ask_back(peer, serial as u32, id);
            }
            Step::Withdrawn | Step::Streaming { .. } => {}
        }
        self.follow_up();
    }

    /// Makes an unfinished send go on from a copy, so that the program's memory is free. Says whether
    /// the request is such a send.
    pub fn copy_out(&mut self, id: RequestId) -> bool {
        let Some(send) = self.state.requests.send(id) else { return false };
        send.data = send.data.to_owned_copy();
        if let Some(remote) = send.remote.take() {
            self.rails.conceal(send.to.peer, remote, true);
        }
        true
    }

    /// Sends what waits for each peer, as far as there is room. Says whether anything went.
    pub(super) fn pump(&mut self) -> bool {
        let mut is_busy = false;
        for place in (0..self.state.peers.pumped.len()).rev() {
            let peer = self.state.peers.pumped[place];
            let Some(route) = self.rails.reach(peer) else { continue };
            if route == Route::Network {
                self.rails.cork();
            }
            let mut pump = Pump { rails: &mut self.rails, peer, route, frames: 0, expects_action: false };
            let is_drained = pump.run(&mut self.state).is_some();
            is_busy |= pump.frames > 0;
            if pump.expects_action || !is_drained {
                self.state.peers.await_action(peer);
            }
            if route == Route::Network {
                self.rails.uncork(peer);
            }
            if is_drained {
                self.state.peers.unlist_pumped(place);
            }
        }
        is_busy
    }
}

#[inline(always)]
fn send_whole(rails: &mut Rails<impl Link>, state: &mut PeerState, to: Envelope, data: &Source) -> bool {
    let bytes = data.bytes();
    let is_sent = rails.send(
        to.peer,
        Kind::Whole.head_in(to.context, to.tag),
        Piece { source: data, offset: 0, bytes },
    );
    if is_sent {
        state.spend(bytes);
    }
    is_sent
}

/// One turn of sending to one peer. Its steps give `None` when there is no room, and can be taken again.
struct Pump<'a, L> {
    rails: &'a mut Rails<L>,
    peer: Peer,
    route: Route,
    frames: usize,
    expects_action: bool,
}

impl<L: Link> Pump<'_, L> {
    fn run(&mut self, State { peers, requests, .. }: &mut State) -> Option<()> {
        let state = peers.state(self.peer);
        while let Some(job) = state.jobs.front() {
            match *job {
                Job::Start(id) => {
                    if let Some(status) =
                        self.start(state, id, requests.send(id).expect("it has not ended"))?
                    {
                        requests.finish_send(id, status);
                    }
                }
                Job::Signal(head) if Kind::Recall.is(head) => self.ask(head, NOTHING)?,
                Job::Signal(head) => self.frame(|rails, peer| rails.send(peer, head, NOTHING))?,
                Job::Accept(send, accept) => self.ask(Kind::Accept.head(send.into()), bytes_of(&accept))?,
                Job::Cancel { context, tag, send } => {
                    self.name_context(state, context)?;
                    self.ask(Kind::Cancel.head_in(context, tag), bytes_of(&send.0))?;
                }
            }
            state.jobs.pop_front();
        }
        while let Some(&id) = state.streams.front() {
            let send = requests.send(id).expect("it has not ended");
            self.conceal(send);
            self.stream(send)?;
            if send.serial != 0 && send.mode == Mode::Synchronous {
                self.ask(recall(send.serial as u32, id), NOTHING)?;
                send.step = Step::Offered;
            } else {
                let status = Status::unasked(self.peer, send.serial);
                requests.finish_send(id, status);
            }
            state.streams.pop_front();
        }
        Some(())
    }

    /// Tells the receiver of a message, and gives the send's status if that ends it.
    fn start(&mut self, state: &mut PeerState, id: RequestId, send: &mut Send) -> Option<Option<Status>> {
        let (Envelope { context, tag, .. }, bytes) = (send.to, send.data.bytes());
        if send.step == Step::Withdrawn {
            self.conceal(send);
            return Some(Some(Status::CANCELLED));
        }
        if send.step == Step::Queued {
            self.name_context(state, context)?;
            let is_whole = bytes <= FRAME_BYTES;
            let may_go_unasked = is_whole || send.mode == Mode::Standard && bytes <= self.route.eager_bytes();
            if !may_go_unasked || state.credit < cost(bytes) {
                let lacks_credit = may_go_unasked && send.mode == Mode::Standard;
                self.offer(id, send, lacks_credit)?;
                state.sent.count(bytes);
                send.serial = if lacks_credit { state.sent.messages } else { 0 };
                return Some(None);
            } else if !is_whole {
                let length = bytes as u64;
                self.frame(|rails, peer| {
                    rails.send(peer, Kind::Begin.head_in(context, tag), bytes_of(&length))
                })?;
                state.spend(bytes);
                send.step = Step::Streaming { transfer: BEGUN, offset: 0, end: bytes };
            } else if send.mode == Mode::Synchronous {
                self.ask(Kind::Confirm.head(id.0.into()), NOTHING)?;
                send.step = Step::Announced;
            }
        }
        match send.step {
            Step::Streaming { .. } => self.stream(send)?,
            _ => self.frame(|rails, _| send_whole(rails, state, send.to, &send.data))?,
        }
        if send.mode == Mode::Synchronous {
            (send.step, self.expects_action) = (Step::Offered, true);
            return Some(None);
        }
        Some(Some(Status::unasked(self.peer, state.sent.messages)))
    }

    fn offer(&mut self, id: RequestId, send: &mut Send, lacks_credit: bool) -> Option<()> {
        let offer = Offer { length: send.data.bytes() as u64, send: id.0, lacks_credit: lacks_credit.into() };
        let head = Kind::Offer.head_in(send.to.context, send.to.tag);
        let region = send.data.region().filter(|region| region.bytes() > self.route.eager_bytes());
        // An exposure is kept for the next try, since it may have cost a registration.
        send.remote = send.remote.or_else(|| self.rails.expose(self.peer, region?));
        match send.remote {
            Some(remote) => self.ask(head, bytes_of(&ExposedOffer { offer, remote }))?,
            None => self.ask(head, bytes_of(&offer))?,
        }
        (send.step, send.is_withheld) = (Step::Offered, true);
        Some(())
    }

    fn stream(&mut self, send: &mut Send) -> Option<()> {
        let Step::Streaming { transfer, offset, end } = &mut send.step else {
            unreachable!("it was accepted")
        };
        // Data with gaps takes longer to copy, so shorter pieces pay: the receiver can start sooner.
        let longest = if send.data.region().is_some() { usize::MAX } else { FRAME_BYTES };
        let piece_bytes = self.route.piece_bytes(*end).min(longest);
        while *offset < *end {
            let piece = Piece { source: &send.data, offset: *offset, bytes: piece_bytes.min(*end - *offset) };
            self.frame(|rails, peer| rails.send(peer, Kind::Data.head(*transfer), piece))?;
            *offset += piece.bytes;
        }
        Some(())
    }

    fn conceal(&mut self, send: &mut Send) {
        if let Some(remote) = send.remote.take() {
            self.rails.conceal(self.peer, remote, false);
        }
    }

    fn name_context(&mut self, state: &mut PeerState, context: ContextId) -> Option<()> {
        if !state.contexts_out.holds(context) {
            self.frame(|rails, peer| rails.send(peer, Kind::Context.head_in(context, context.0), NOTHING))?;
            state.contexts_out.put(context);
        }
        Some(())
    }

    /// Sends a frame that the peer is to answer.
    fn ask(&mut self, head: crate::link::Head, payload: &[u8]) -> Option<()> {
        self.expects_action = true;
        self.frame(|rails, peer| rails.send(peer, head, payload))
    }

    #[inline]
    fn frame(&mut self, send: impl FnOnce(&mut Rails<L>, Peer) -> bool) -> Option<()> {
        send(self.rails, self.peer).then(|| self.frames += 1)
    }
}

impl State {
    fn offered(&mut self, peer: Peer, id: u64) -> Option<(RequestId, &mut Send)> {
        let id = RequestId(id.try_into().ok()?);
        let send =
            self.requests.send(id).filter(|send| send.to.peer == peer && send.step == Step::Offered)?;
        Some((id, send))
    }

    /// Starts to stream an offered send. `None`: there is no such offer.
    pub(super) fn on_accept(
        &mut self,
        peer: Peer,
        id: u64,
        Accept { transfer, bytes }: Accept,
    ) -> Option<()> {
        let (id, send) = self.offered(peer, id).filter(|(_, send)| bytes <= send.data.bytes() as u64)?;
        (send.step, send.is_withheld) = (Step::Streaming { transfer, offset: 0, end: bytes as usize }, false);
        self.peers.state(peer).streams.push_back(id);
        self.peers.pump_later(peer);
        Some(())
    }

    /// Ends an offered send. `None`: there is no such offer.
    pub(super) fn on_answer(&mut self, peer: Peer, id: u64, status: Status) -> Option<()> {
        let (id, send) = self.offered(peer, id)?;
        let remote = send.remote;
        self.errands.extend(remote.map(|remote| super::Errand::Conceal(peer, remote)));
        self.requests.finish_send(id, status);
        Some(())
    }
}
