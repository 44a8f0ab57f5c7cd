//! The receiver's side: what each frame does, and how a message reaches its buffer once it is matched.

use super::budget::cost;
use super::peers::Job;
use super::queue::Place;
use super::requests::{RequestId, Requests, Status};
use super::wire::{Accept, BEGUN, ExposedOffer, Kind, Offer, parse};
use super::{Envelope, Errand, State};
use crate::base::{ContextId, Peer};
use crate::link::shm::Run;
use crate::link::{Head, Remote, Sink, garbled};
use crate::memory::bypass;
use crate::memory::copy::ShortBytes;

/// No link sends more than this unasked. It bounds what a frame can make the receiver allocate.
const MAX_UNASKED_BYTES: usize = 1 << 20;

/// A message that no receive has taken yet.
pub struct Message {
    pub length: usize,
    body: Body,
    paid_by: Payer,
    /// The send that waits to hear of the match, and can be cancelled until then.
    send: Option<u32>,
    /// Its place among its sender's messages, by which it can be recalled.
    serial: u32,
}

impl Message {
    /// One that a checkpoint has brought. No sender knows of it, and no serial number is 0.
    pub(super) fn restored(data: Box<[u8]>) -> Self {
        Self { length: data.len(), body: Body::Long(data), paid_by: Payer::Nobody, send: None, serial: 0 }
    }
}

enum Body {
    Short(ShortBytes),
    Long(Box<[u8]>),
    /// In this transfer's own buffer, whole or in part.
    Transfer(usize),
    WithSender(Option<Remote>),
}

enum Payer {
    Nobody,
    Window,
    Pool,
}

/// A message whose data comes in pieces, or by a read.
pub struct Transfer {
    from: Envelope,
    length: usize,
    /// How much has arrived, and how much will.
    offset: usize,
    end: usize,
    into: Destination,
    /// The send whose data is being read.
    reading: Option<u32>,
}

impl Transfer {
    pub fn is_whole(&self) -> bool {
        self.offset == self.end
    }

    /// The message's address and length, once it has a receive.
    pub fn matched(&self) -> Option<(Envelope, usize)> {
        matches!(self.into, Destination::Receive(_)).then_some((self.from, self.length))
    }
}

enum Destination {
    Buffer(Vec<u8>),
    Receive(RequestId),
}

impl Sink for State {
    #[inline(always)]
    fn frame(&mut self, peer: Peer, head: Head, payload: &[u8]) -> bool {
        if Kind::Whole.is(head)
            && let Some(state) = self.peers.states.get_mut(peer).filter(|state| state.confirm.is_none())
        {
            let from = Envelope { peer, context: state.contexts_in.of(head), tag: head.tag };
            state.received.count(payload.len());
            let Some(id) = self.matcher.take_receive(&from) else {
                let sender = (peer, state.received.messages as u32);
                self.keep_whole(sender, from.context, from.tag, payload, None);
                return true;
            };
            if state.owe(cost(payload.len())) {
                self.peers.pay(peer);
            }
            self.requests.fill(id, from, payload);
            return self.wants_more();
        }
        self.other_frame(peer, head, payload)
    }

    #[inline(always)]
    fn skim(&mut self, peer: Peer, run: Run<'_>) -> bool {
        !self.wants_more() || self.take_in_order(peer, run).is_none() || self.wants_more()
    }

    fn read_ended(&mut self, token: u64, whole: bool) {
        if let Some(id) = super::remote::request_of(token) {
            return self.requests.finish(id, if whole { Status::EMPTY } else { Status::CANCELLED });
        }
        let place = token as usize;
        let transfer = &mut self.transfers[place];
        let (peer, send) = (transfer.from.peer, transfer.reading.take().expect("a read ends once"));
        if whole {
            transfer.offset = transfer.end;
            self.peers.signal(peer, Kind::Done, send.into());
            self.finish_if_whole(place);
        } else {
            self.accept(place, send);
        }
    }
}

impl State {
    /// Once every receive is served, further messages are better off in the link than copied aside.
    #[inline(always)]
    fn wants_more(&self) -> bool {
        self.matcher.depths().0 > 0
    }

    #[inline(never)]
    fn keep_whole(
        &mut self,
        (peer, serial): (Peer, u32),
        context: ContextId,
        tag: u64,
        payload: &[u8],
        send: Option<u32>,
    ) {
        let from = Envelope { peer, context, tag };
        let message = |body| Message { length: payload.len(), body, paid_by: Payer::Window, send, serial };
        match ShortBytes::new(payload) {
            Some(short) => self.matcher.keep(from, message(Body::Short(short))),
            None => self.matcher.keep(from, message(Body::Long(payload.into()))),
        }
    }

    #[inline(never)]
    fn other_frame(&mut self, peer: Peer, head: Head, payload: &[u8]) -> bool {
        let transfers = self.transfers.len();
        let handled = if Kind::Data.is(head) {
            self.on_data(peer, head.tag, payload)
        } else {
            self.handle(peer, head, payload)
        };
        if handled.is_none() {
            std::hint::cold_path();
            let error = garbled(peer, &format!("a frame that makes no sense here ({head:?})"));
            self.errands.push(Errand::Fail(error));
        }
        self.transfers.len() >= transfers || self.wants_more()
    }

    /// `None`: the protocol does not allow this frame.
    #[inline(never)]
    fn handle(&mut self, peer: Peer, head: Head, payload: &[u8]) -> Option<()> {
        let state = self.peers.state(peer);
        let from = Envelope { peer, context: state.contexts_in.of(head), tag: head.tag };
        match Kind::of(head)? {
            Kind::Whole => {
                let send = state.confirm.take();
                state.received.count(payload.len());
                let sender = (peer, state.received.messages as u32);
                match self.matcher.take_receive(&from) {
                    Some(receive) => {
                        self.peers.refund(peer, cost(payload.len()));
                        self.answer_whole(receive, from, payload, send);
                    }
                    None => self.keep_whole(sender, from.context, from.tag, payload, send),
                }
            }
            Kind::Data => self.on_data(peer, head.tag, payload)?,
            Kind::Begin => self.on_begin(from, parse::<u64>(payload)?.try_into().ok()?)?,
            Kind::Offer => match parse(payload) {
                Some(ExposedOffer { offer, remote }) => self.on_offer(from, offer, Some(remote))?,
                None => self.on_offer(from, parse(payload)?, None)?,
            },
            Kind::Accept => self.on_accept(peer, head.tag, parse(payload)?)?,
            Kind::Done => self.on_answer(peer, head.tag, Status::EMPTY)?,
            Kind::Cancelled => self.on_answer(peer, head.tag, Status::CANCELLED)?,
            Kind::Confirm => state.confirm = Some(head.tag.try_into().ok()?),
            Kind::Cancel => self.on_cancel(from, parse(payload)?),
            Kind::Recall => self.on_recall(peer, (head.tag >> 32) as u32, head.tag as u32),
            Kind::Drain => self.peers.signal(peer, Kind::Done, head.tag),
            Kind::Credit => state.credit = state.credit.checked_add(head.tag.try_into().ok()?)?,
            Kind::Context => state.contexts_in.put(ContextId(head.tag)),
        }
        Some(())
    }

    fn on_begin(&mut self, from: Envelope, length: usize) -> Option<()> {
        (1..=MAX_UNASKED_BYTES).contains(&length).then_some(())?;
        let place = self.open_transfer(from, length, length, Destination::Buffer(Vec::new()));
        let state = self.peers.state(from.peer);
        state.begun = Some(place);
        state.received.count(length);
        let serial = state.received.messages as u32;
        let message =
            Message { length, body: Body::Transfer(place), paid_by: Payer::Window, send: None, serial };
        match self.matcher.take_receive(&from) {
            Some(receive) => self.deliver(from, message, receive),
            None => self.matcher.keep(from, message),
        }
        Some(())
    }

    fn on_offer(&mut self, from: Envelope, offer: Offer, remote: Option<Remote>) -> Option<()> {
        let length = usize::try_from(offer.length).ok().filter(|&length| length <= isize::MAX as usize)?;
        let lacks_credit = offer.lacks_credit != 0 && length <= MAX_UNASKED_BYTES;
        self.peers.state(from.peer).received.count(length);
        let serial = self.peers.state(from.peer).received.messages as u32;
        if lacks_credit {
            let window = self.peers.state(from.peer).window;
            let more = self.peers.budget.widen(window, cost(length));
            let state = self.peers.state(from.peer);
            state.window += more;
            state.refund += more;
            self.peers.pay(from.peer);
        }
        let message = Message {
            length,
            body: Body::WithSender(remote),
            paid_by: Payer::Nobody,
            send: Some(offer.send),
            serial,
        };
        if let Some(receive) = self.matcher.take_receive(&from) {
            self.deliver(from, message, receive);
        } else if lacks_credit && self.peers.budget.take(cost(length)) {
            let place = self.open_transfer(from, length, length, Destination::Buffer(Vec::new()));
            self.accept(place, offer.send);
            self.matcher.keep(
                from,
                Message { length, body: Body::Transfer(place), paid_by: Payer::Pool, send: None, serial },
            );
        } else {
            self.matcher.keep(from, message);
        }
        Some(())
    }

    #[inline(always)]
    fn on_data(&mut self, peer: Peer, id: u64, piece: &[u8]) -> Option<()> {
        let place = if id == BEGUN { self.peers.states.get(peer)?.begun? } else { id as usize };
        let transfer = self.transfers.get_mut(place).filter(|transfer| {
            transfer.from.peer == peer
                && transfer.reading.is_none()
                && piece.len() <= transfer.end - transfer.offset
        })?;
        match &mut transfer.into {
            Destination::Buffer(buffer) => {
                buffer.reserve_exact(transfer.end - buffer.len());
                buffer.extend_from_slice(piece);
            }
            Destination::Receive(receive) => match self.requests.target(*receive).plain() {
                Some(into) if (bypass::LEAST_BYTES..=into.bytes()).contains(&transfer.end) => {
                    into.write_through(transfer.offset, piece)
                }
                _ => self.requests.store(*receive, transfer.offset, piece),
            },
        }
        transfer.offset += piece.len();
        if transfer.offset == transfer.end {
            self.finish_if_whole(place);
        }
        Some(())
    }

    fn on_cancel(&mut self, from: Envelope, send: u32) {
        if let Some(place) =
            self.matcher.find_message_where(&from.into(), |message| message.send == Some(send))
        {
            self.drop_message(place, send);
        }
    }

    fn on_recall(&mut self, peer: Peer, serial: u32, send: u32) {
        match self.matcher.scan_messages(|from, message| from.peer == peer && message.serial == serial) {
            Some(place) => self.drop_message(place, send),
            None => self.peers.signal(peer, Kind::Done, send.into()),
        }
    }

    fn drop_message(&mut self, place: Place, send: u32) {
        let (from, message) = self.matcher.take_message(place);
        if let Body::Transfer(transfer) = message.body {
            self.transfers.remove(transfer);
        }
        self.settle(from.peer, &message);
        self.peers.signal(from.peer, Kind::Cancelled, send.into());
    }

    /// Gives the message at `place` in the matcher to a new receive.
    #[inline]
    pub(super) fn deliver_found(&mut self, place: Place, receive: RequestId) {
        let fill = |requests: &mut Requests, from, data: &[u8]| {
            requests.fill(receive, from, data);
            Some(())
        };
        if self.take_short(place, fill).is_none() {
            let (from, message) = self.matcher.take_message(place);
            self.deliver(from, message, receive);
        }
    }

    /// Offers a short message to `take` where it lies, since moving it out would take longer than the rest.
    #[inline(always)]
    pub(super) fn take_short<T>(
        &mut self,
        place: Place,
        take: impl FnOnce(&mut Requests, Envelope, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let (from, Message { length, body: Body::Short(short), send: None, .. }) =
            self.matcher.message(place)
        else {
            return None;
        };
        let outcome = take(&mut self.requests, *from, &short.0[..*length])?;
        self.peers.refund(from.peer, cost(*length));
        self.matcher.discard_message(place);
        Some(outcome)
    }

    /// Gives a message to the receive that it matched.
    pub(super) fn deliver(&mut self, from: Envelope, message: Message, receive: RequestId) {
        self.settle(from.peer, &message);
        self.requests.set_running(receive);
        let data = match &message.body {
            Body::Short(short) => &short.0[..message.length],
            Body::Long(data) => data,
            &Body::Transfer(place) => return self.redirect(place, receive),
            &Body::WithSender(remote) => {
                let send = message.send.expect("an offer names its send");
                return self.fetch(from, message.length, send, remote, receive);
            }
        };
        self.answer_whole(receive, from, data, message.send);
    }

    /// Ends a receive with all of its message, and tells a `send` that waits to hear so.
    fn answer_whole(&mut self, receive: RequestId, from: Envelope, data: &[u8], send: Option<u32>) {
        self.requests.fill(receive, from, data);
        if let Some(send) = send {
            self.peers.signal(from.peer, Kind::Done, send.into());
        }
    }

    /// Moves what a transfer has so far to a receive, which takes the rest directly.
    fn redirect(&mut self, place: usize, receive: RequestId) {
        let before = std::mem::replace(&mut self.transfers[place].into, Destination::Receive(receive));
        if let Destination::Buffer(so_far) = before {
            self.requests.store(receive, 0, &so_far);
        }
        self.finish_if_whole(place);
    }

    /// Gets as much of an offered message as the receive has room for: by a read if possible.
    fn fetch(
        &mut self,
        from: Envelope,
        length: usize,
        send: u32,
        remote: Option<Remote>,
        receive: RequestId,
    ) {
        let into = self.requests.target(receive);
        let bytes = length.min(into.bytes());
        let region = into.region().filter(|_| bytes > 0);
        let place = self.open_transfer(from, length, bytes, Destination::Receive(receive));
        if let (Some(remote), Some(region)) = (remote, region) {
            self.transfers[place].reading = Some(send);
            self.errands.push(Errand::Read(from.peer, remote, region.part(0, bytes), place as u64));
        } else {
            self.accept(place, send);
            self.finish_if_whole(place);
        }
    }

    /// Gives back what a message took of the budget.
    #[inline]
    fn settle(&mut self, peer: Peer, message: &Message) {
        match message.paid_by {
            Payer::Nobody => {}
            Payer::Window => self.peers.refund(peer, cost(message.length)),
            Payer::Pool => self.peers.budget.give_back(cost(message.length)),
        }
    }

    fn open_transfer(&mut self, from: Envelope, length: usize, end: usize, into: Destination) -> usize {
        self.transfers.insert(Transfer { from, length, offset: 0, end, into, reading: None })
    }

    fn accept(&mut self, place: usize, send: u32) {
        let transfer = &self.transfers[place];
        let accept = Accept { transfer: place as u64, bytes: transfer.end as u64 };
        self.peers.push_job(transfer.from.peer, Job::Accept(send, accept));
    }

    fn finish_if_whole(&mut self, place: usize) {
        let Transfer { from, length, offset, end, into, .. } = &self.transfers[place];
        if let (true, Destination::Receive(receive)) = (offset == end, into) {
            self.requests.finish_receive(*receive, *from, *length);
            self.transfers.remove(place);
        }
    }

    /// What has come of an unexpected message's data, or else the id of the send that has it.
    pub(super) fn data_of<'a>(&'a self, message: &'a Message) -> Result<&'a [u8], RequestId> {
        match &message.body {
            Body::Short(short) => Ok(&short.0[..message.length]),
            Body::Long(data) => Ok(data),
            &Body::Transfer(place) => match &self.transfers[place].into {
                Destination::Buffer(data) => Ok(data),
                Destination::Receive(_) => unreachable!("it has not matched"),
            },
            Body::WithSender(_) => Err(RequestId(message.send.expect("an offer names its send"))),
        }
    }

    /// The data of unexpected messages that is held here.
    pub(super) fn held_bytes(&self) -> usize {
        let messages = self.matcher.messages().chain(self.claimed.iter().map(|(_, claimed)| claimed));
        messages
            .filter(|(_, message)| !matches!(message.paid_by, Payer::Nobody))
            .map(|(_, message)| message.length)
            .sum()
    }
}
