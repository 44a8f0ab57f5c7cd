//! All that a lane has for one peer on the network, and what a rail's failure does to it.

use std::time::Duration;

use super::channel::Channel;
use super::host::{Acquaintance, Change, Host};
use super::paths::Paths;
use super::stripes::Stripes;
use crate::base::{Error, ErrorKind, Peer, Result};
use crate::link::{Card, Link, Rail, Rating};

pub struct Correspondent {
    pub channel: Channel,
    pub paths: Paths,
    pub stripes: Stripes,
    who: Acquaintance,
    /// When its last rail went down, and the progress at that time.
    stuck: Option<(Duration, u32)>,
    is_leaving: bool,
    /// Whether it is on the lane's lists.
    is_flushing: bool,
    pub is_timing: bool,
}

impl Correspondent {
    pub fn new(peer: Peer) -> Self {
        let (channel, paths, stripes) = Default::default();
        let who = Acquaintance { peer, host: String::new(), has_rdma: false };
        Self {
            channel,
            paths,
            stripes,
            who,
            stuck: None,
            is_leaving: false,
            is_flushing: false,
            is_timing: false,
        }
    }

    pub fn learn(&mut self, card: &Card, ratings: Vec<Rating>, host: &dyn Host) {
        (self.who.host, self.who.has_rdma) = (card.host.clone(), !card.verbs.is_empty());
        self.paths.learn(ratings);
        if self.uses_tcp() {
            host.hear(&self.who, Change::Tcp(""));
        }
    }

    #[inline]
    pub fn uses_tcp(&self) -> bool {
        self.paths.quickest().is_some_and(|path| path.gathers())
    }

    /// Whether something waits to leave, and has a rail to leave by.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.channel.has_output() && self.paths.quickest().is_some()
    }

    /// Puts it on the lists of the peers that have output, and of those whose timers may be running.
    #[inline]
    pub fn list(&mut self, flushing: &mut Vec<Peer>, timing: &mut Vec<Peer>) {
        if !self.is_flushing && self.has_output() {
            self.is_flushing = true;
            flushing.push(self.who.peer);
        }
        if !std::mem::replace(&mut self.is_timing, true) {
            timing.push(self.who.peer);
        }
    }

    /// Says whether it stays on the list of the peers that have output.
    #[inline]
    pub fn stays_flushing(&mut self) -> bool {
        self.is_flushing = self.has_output();
        self.is_flushing
    }

    pub fn hear_farewell(&mut self) {
        self.is_leaving = true;
        self.channel.hasten_acknowledgement();
    }

    /// Sends again what `rail` may have lost.
    pub fn rewind(&mut self, rail: Rail) {
        if self.is_leaving { self.paths.give_up() } else { self.channel.rewind(rail) }
    }

    /// Moves a rail's traffic to the others.
    #[cold]
    pub fn fail(&mut self, rail: Rail, cause: &str, host: &dyn Host) {
        if self.is_leaving {
            return self.rewind(rail);
        }
        let used_tcp = self.uses_tcp();
        if self.paths.fail(rail, cause) {
            let next = self.paths.quickest().map(|path| &path.rating);
            host.hear(&self.who, Change::Down { rail: self.rating(rail), cause, next });
            if self.uses_tcp() && !used_tcp {
                host.hear(&self.who, Change::Tcp(&self.paths.causes()));
            }
            self.rewind(rail);
        }
    }

    #[cold]
    pub fn restore(&mut self, rail: Rail, host: &dyn Host) {
        if self.paths.restore(rail) {
            host.hear(&self.who, Change::Up(self.rating(rail)));
            // With nothing to carry, no progress would show that the outage is over.
            self.stuck.take_if(|_| self.channel.is_settled() && self.stripes.is_idle());
        }
    }

    fn rating(&self, rail: Rail) -> &Rating {
        self.paths.all().iter().map(|path| &path.rating).find(|it| it.rail == rail).expect("it has changed")
    }

    /// Runs its timers, and says when they are next due.
    #[inline]
    pub fn tick(&mut self, now: Duration, link: &mut impl Link, host: &dyn Host) -> Result<Option<Duration>> {
        let due = self.channel.tick(now);
        if !self.paths.has_outage() || self.is_leaving {
            return Ok(due);
        }
        let progress = self.channel.progress().wrapping_add(self.stripes.progress);
        let has_work = self.channel.has_output() || !self.channel.is_settled() || !self.stripes.is_idle();
        let is_stuck = has_work && self.paths.quickest().is_none();
        let probe_due = self.paths.probe(self.who.peer, (progress, is_stuck), now, link)?;
        let mut deadline = None;
        if is_stuck {
            // A rail that returns and carries nothing does not start the wait anew.
            self.stuck.take_if(|(since, before)| *before != progress || now > *since + 2 * host.patience());
            deadline = Some(self.stuck.get_or_insert((now, progress)).0 + host.patience());
        }
        if deadline.is_some_and(|deadline| deadline <= now) {
            let (Acquaintance { peer, host: name, .. }, causes) = (&self.who, self.paths.causes());
            let message = format!(
                "cannot reach {peer} on {name} over {causes} for {:?}; \
                 check that rank and the fabric, or raise TAGRAIL_PEER_TIMEOUT",
                host.patience()
            );
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        Ok([due, probe_due, deadline].into_iter().flatten().min())
    }
}
