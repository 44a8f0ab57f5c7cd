//! The adapter's post: datagrams on their way out, and the letters that events leave for the lanes.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use rustix::event::epoll;
use tagrail_sys::verbs::{Device, Event, Port};

use super::adapter::{Adapter, Place};
use super::mailbox::Mailbox;
use super::pairing::Way;
use super::ports;
use super::wire::{Datagram, Endpoint};
use crate::base::{LANES, LaneId, lock};

/// A lane's queues are tagged with its number, and those of mailboxes with this.
pub const MAILBOX_TAG: usize = LANES;
/// Past this many letters for a lane, datagrams are dropped. Their senders repeat them.
const INBOX_LETTERS: usize = 4096;

/// What the service thread leaves for a lane.
#[derive(Clone)]
pub enum Letter {
    Datagram(Datagram),
    Event {
        device: usize,
        event: Event,
    },
    /// See [`Endpoint::port`].
    PortDown((u8, u32)),
    Lost {
        device: usize,
        cause: String,
    },
}

/// A local endpoint, and a remote GID and LID. All ranks behind that port share a route.
type Destination = (u8, [u8; 16], u16);

pub struct Post<D: Device> {
    pub mailboxes: Vec<Mailbox<D>>,
    /// By endpoint. An address that goes and comes back may get another index.
    pub gid_indexes: Vec<u8>,
    inboxes: [Vec<Letter>; LANES],
    /// The datagrams that wait for a route, each with the number of its mailbox.
    unrouted: HashMap<Destination, Vec<(Datagram, u32)>, FixedState>,
    route_failures: HashMap<Destination, String, FixedState>,
}

impl<D: Device> Post<D> {
    pub fn new() -> Self {
        let (mailboxes, gid_indexes, inboxes, unrouted, route_failures) = Default::default();
        Self { mailboxes, gid_indexes, inboxes, unrouted, route_failures }
    }
}

fn destination(way: &Way) -> Destination {
    (way.local, way.remote.gid, way.remote.lid)
}

impl<D: Device> Adapter<D> {
    /// Takes a device's events, and marks the `lanes` that have completions. An error is the device's end.
    pub(super) fn take_events(&self, number: usize, lanes: &mut [bool; LANES]) -> io::Result<()> {
        while let Some(event) = self.devices[number].device.next_event()? {
            match event {
                Event::Completed(MAILBOX_TAG) | Event::PairFailed(MAILBOX_TAG, _) => {
                    let post = &mut *lock(&self.post);
                    let mut mailboxes: Vec<_> =
                        self.places_on(number).map(|(_, place)| place.mailbox).collect();
                    mailboxes.dedup();
                    for mailbox in mailboxes {
                        post.mailboxes[mailbox].arm()?;
                        self.collect(post, mailbox)?;
                    }
                }
                Event::Completed(lane) => lanes[lane] = true,
                Event::ReceivesLow(lane) | Event::PairFailed(lane, _) | Event::LastReceive(lane, _) => {
                    if let Some(inbox) = lock(&self.post).inboxes.get_mut(lane) {
                        inbox.push(Letter::Event { device: number, event });
                        self.has_letters[lane].store(true, Relaxed);
                    }
                }
                Event::PortChanged => self.look_at_ports(number),
                Event::Fatal(why) => return Err(io::Error::other(why)),
            }
        }
        Ok(())
    }

    /// Gives up a device for good. Its rails go down.
    #[cold]
    pub(super) fn lose(&self, number: usize, cause: &dyn Display) {
        let (named, cause) = (&self.devices[number], format!("the device is lost: {cause}"));
        if named.loss.set(cause.clone()).is_ok() {
            // They would stay readable.
            named.device.descriptors().into_iter().for_each(|it| _ = epoll::delete(&self.epoll, it));
            self.tell_all(&Letter::Lost { device: number, cause });
        }
    }

    fn tell_all(&self, letter: &Letter) {
        for (lane, inbox) in lock(&self.post).inboxes.iter_mut().enumerate() {
            inbox.push(letter.clone());
            self.has_letters[lane].store(true, Relaxed);
            self.summon(LaneId::new(lane));
        }
    }

    fn places_on(&self, device: usize) -> impl Iterator<Item = (&Endpoint, &Place)> {
        self.endpoints
            .iter()
            .zip(&self.places)
            .filter(move |(endpoint, _)| usize::from(endpoint.device) == device)
    }

    fn look_at_ports(&self, device: usize) {
        let places: Vec<_> = self.places_on(device).collect();
        for on_port in places.chunk_by(|(_, a), (_, b)| a.port == b.port) {
            let Ok(port) = self.devices[device].device.port(on_port[0].1.port) else { continue };
            if port.state != Port::ACTIVE {
                self.tell_all(&Letter::PortDown(on_port[0].0.port()));
            }
            for (endpoint, _) in on_port {
                let mut gids = port.gids.iter().filter(|gid| ports::family(&port, gid) == endpoint.family);
                if let Some(gid) = gids.find(|gid| gid.bytes == endpoint.gid) {
                    lock(&self.post).gid_indexes[usize::from(endpoint.index)] = gid.index;
                }
            }
        }
    }

    fn collect(&self, post: &mut Post<D>, mailbox: usize) -> io::Result<()> {
        post.mailboxes[mailbox].collect(|bytes| {
            let Some(datagram) = Datagram::decode(bytes, &self.key, &self.endpoints) else { return };
            let lane = usize::from(datagram.lane);
            if post.inboxes[lane].len() < INBOX_LETTERS {
                post.inboxes[lane].push(Letter::Datagram(datagram));
                self.has_letters[lane].store(true, Relaxed);
            }
        })
    }

    #[inline]
    pub(super) fn has_letters(&self, lane: LaneId) -> bool {
        self.has_letters[lane.index()].load(Relaxed)
    }

    pub(super) fn take_letters(&self, lane: LaneId) -> Vec<Letter> {
        let mut post = lock(&self.post);
        self.has_letters[lane.index()].store(false, Relaxed);
        std::mem::take(&mut post.inboxes[lane.index()])
    }

    /// Sends a datagram, now or once there is a route. It may be lost.
    pub(super) fn transmit(self: &Arc<Self>, way: &Way, datagram: Datagram) {
        let (named, destination) = (&self.devices[self.device_of(way)], destination(way));
        if named.loss.get().is_some() {
            return;
        }
        let mut post = lock(&self.post);
        let waiting = post.unrouted.entry(destination).or_default();
        waiting.push((datagram, way.remote.mailbox));
        if waiting.len() == 1 {
            drop(post);
            let adapter = Arc::downgrade(self);
            named.device.route(self.path(way), move |route| {
                if let Some(adapter) = adapter.upgrade() {
                    adapter.dispatch(destination, route);
                }
            });
        }
    }

    fn dispatch(&self, destination: Destination, route: io::Result<D::Route>) {
        let (post, mailbox) = (&mut *lock(&self.post), self.places[usize::from(destination.0)].mailbox);
        let waiting = post.unrouted.remove(&destination).unwrap_or_default();
        let route = match route {
            Ok(route) => Arc::new(route),
            Err(cause) => return drop(post.route_failures.insert(destination, cause.to_string())),
        };
        post.route_failures.remove(&destination);
        for (datagram, number) in waiting {
            // What this collects has also raised the mailbox's event, so the service thread will hear of
            // it, and of any failure.
            if !post.mailboxes[mailbox].has_room() {
                let _ = self.collect(post, mailbox);
            }
            post.mailboxes[mailbox].send(&datagram, Arc::clone(&route), number);
        }
    }

    /// Why the latest datagram along `way` did not leave, if it did not.
    pub(super) fn route_failure(&self, way: &Way) -> Option<String> {
        let cause = lock(&self.post).route_failures.remove(&destination(way))?;
        Some(format!("there is no route to it: {cause}"))
    }
}
