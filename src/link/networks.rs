//! Verbs and TCP as one link, whose rails are those of both.

use std::ops::Range;
use std::time::Duration;

use super::tcp::{FIRST_RAIL, Tcp};
use super::verbs::Verbs;
use super::{Card, Events, Grant, Link, Rail, Rating, Remote};
use crate::base::{Error, ErrorKind, Peer, Result};
use crate::memory::Region;

/// A lane's network links. At least one is there.
pub struct Networks {
    /// RDMA.
    pub verbs: Option<Verbs>,
    /// TCP.
    pub tcp: Option<Tcp>,
}

/// Calls the link that `$rail` belongs to.
macro_rules! on {
    ($self:ident, $rail:expr, $($call:tt)+) => {
        match (&mut $self.verbs, &mut $self.tcp) {
            (Some(verbs), _) if $rail < FIRST_RAIL => verbs.$($call)+,
            (_, tcp) => tcp.as_mut().expect("each rail comes from one of the links").$($call)+,
        }
    };
}

fn first(rails: u64) -> Rail {
    Rail(rails.trailing_zeros() as u8)
}

impl Link for Networks {
    fn add_peer(&mut self, peer: Peer, card: &Card) -> Result<Vec<Rating>> {
        let verbs =
            self.verbs.as_mut().filter(|_| !card.verbs.is_empty()).map(|link| link.add_peer(peer, card));
        let tcp = self.tcp.as_mut().filter(|_| !card.tcp.is_empty()).map(|link| link.add_peer(peer, card));
        match (verbs, tcp) {
            (Some(Ok(verbs)), Some(Ok(tcp))) => Ok([verbs, tcp].concat()),
            (Some(Ok(rails)), _) | (_, Some(Ok(rails))) => Ok(rails),
            (Some(Err(error)), _) | (_, Some(Err(error))) => Err(error),
            (None, None) => {
                let (ours, theirs) = if self.tcp.is_some() { ("TCP", "RDMA") } else { ("RDMA", "TCP") };
                let message = format!(
                    "cannot reach {peer} on {}: it has only {theirs}, and this rank only {ours}; \
                     give all ranks the same TAGRAIL_LINKS, and compare `tagrail info` on both nodes",
                    card.host
                );
                Err(Error::new(ErrorKind::Unreachable, message))
            }
        }
    }

    fn remove_peer(&mut self, peer: Peer) {
        self.verbs.iter_mut().for_each(|link| link.remove_peer(peer));
        self.tcp.iter_mut().for_each(|link| link.remove_peer(peer));
    }

    #[inline]
    fn send(&mut self, peer: Peer, rail: Rail, packet: &[u8]) -> Result<bool> {
        on!(self, rail, send(peer, rail, packet))
    }

    #[inline]
    fn send_all(&mut self, peer: Peer, rail: Rail, packets: &[&[u8]]) -> Result<usize> {
        on!(self, rail, send_all(peer, rail, packets))
    }

    #[inline]
    fn is_loaded(&mut self, peer: Peer, rail: Rail) -> bool {
        on!(self, rail, is_loaded(peer, rail))
    }

    fn reset(&mut self, peer: Peer, rail: Rail) {
        on!(self, rail, reset(peer, rail))
    }

    fn expose(&mut self, peer: Peer, rails: u64, region: Region) -> Option<Remote> {
        on!(self, first(rails), expose(peer, rails, region))
    }

    fn conceal(&mut self, remote: Remote, revoke: bool) {
        on!(self, first(remote.rails), conceal(remote, revoke))
    }

    fn read(
        &mut self,
        peer: Peer,
        rail: Rail,
        remote: Remote,
        region: Region,
        part: Range<usize>,
        token: u64,
    ) -> Result<bool> {
        on!(self, rail, read(peer, rail, remote, region, part, token))
    }

    fn aim(&mut self, peer: Peer, grant: &Grant) -> Option<Remote> {
        self.verbs.as_mut()?.aim(peer, grant)
    }

    fn write(
        &mut self,
        peer: Peer,
        rail: Rail,
        remote: Remote,
        region: Region,
        part: Range<usize>,
        token: u64,
    ) -> Result<bool> {
        on!(self, rail, write(peer, rail, remote, region, part, token))
    }

    fn disown(&mut self, peer: Peer, rail: Rail, epoch: u64) {
        self.verbs.iter_mut().for_each(|link| link.disown(peer, rail, epoch));
    }

    #[inline]
    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        let is_busy = self.verbs.as_mut().map_or(Ok(false), |link| link.poll(events))?;
        Ok(is_busy | self.tcp.as_mut().map_or(Ok(false), |link| link.poll(events))?)
    }

    fn tick(&mut self, now: Duration, events: &mut impl Events) -> Result<Option<Duration>> {
        let verbs = self.verbs.as_mut().map_or(Ok(None), |link| link.tick(now, events))?;
        let tcp = self.tcp.as_mut().map_or(Ok(None), |link| link.tick(now, events))?;
        Ok(verbs.into_iter().chain(tcp).min())
    }

    fn arm(&mut self) -> Result<()> {
        self.verbs.as_mut().map_or(Ok(()), Link::arm)?;
        self.tcp.as_mut().map_or(Ok(()), Link::arm)
    }
}
