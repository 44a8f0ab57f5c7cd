//! The rank as its lanes' network layers see it, and the lines that it logs when a rail changes.

use std::collections::HashSet;
use std::io::Write;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::base::{Error, Peer, Settings, lock};
use crate::link::verbs::survey;
use crate::link::{Card, Rail};
use crate::rails::{Acquaintance, Change, Host};

pub(super) struct Journal {
    pub card: Card,
    /// Why there is no adapter, which matters only once a peer needs one.
    pub adapter_failure: Option<Error>,
    me: Peer,
    settings: Settings,
    started: Instant,
    said: Mutex<Said>,
}

/// Keeps several lanes from each logging the same change.
#[derive(Default)]
struct Said {
    down: HashSet<(Peer, Rail)>,
    has_judged_tcp: bool,
    is_closed: bool,
}

impl Journal {
    pub fn new(
        me: Peer,
        card: Card,
        settings: Settings,
        started: Instant,
        adapter_failure: Option<Error>,
    ) -> Self {
        Self { card, adapter_failure, me, settings, started, said: Mutex::default() }
    }

    /// Logs nothing more: at the end of a job, a peer that is gone is no news.
    pub fn close(&self) {
        self.said().is_closed = true;
    }

    fn said(&self) -> MutexGuard<'_, Said> {
        lock(&self.said)
    }

    /// Why no RDMA rail leads to `who`, if this node has ports that should have.
    fn lack_of_rdma(&self, who: &Acquaintance) -> Option<String> {
        if !self.card.verbs.is_empty() {
            let unlike = "no two RDMA ports share a link layer, RoCE version and IP version";
            return Some(if who.has_rdma { unlike } else { "that rank has no RDMA port in use" }.into());
        }
        self.adapter_failure.as_ref().map(Error::to_string).or_else(|| {
            let devices = self.settings.links.verbs.then(|| survey(&self.settings).ok())??.devices;
            let obstacles: Vec<_> = devices.iter().flat_map(|device| device.obstacles()).collect();
            (!obstacles.is_empty()).then(|| obstacles.join("; "))
        })
    }

    fn line(&self, said: &mut Said, who: &Acquaintance, change: Change<'_>) -> Option<String> {
        let Acquaintance { peer, host, has_rdma } = who;
        match change {
            Change::Down { rail, cause, next } => said.down.insert((*peer, rail.rail)).then(|| {
                let outcome = match next {
                    Some(next) => format!("going on over {}", next.device),
                    None => format!("none is left, so waiting up to {:?}", self.patience()),
                };
                format!("the rail over {} to {peer} on {host} is down ({cause}); {outcome}", rail.device)
            }),
            Change::Up(rail) => (said.down.remove(&(*peer, rail.rail)))
                .then(|| format!("the rail over {} to {peer} on {host} is back", rail.device)),
            // Of two ranks that both have ports, the lower speaks.
            Change::Tcp(_) if *has_rdma && *peer < self.me && !self.card.verbs.is_empty() => None,
            Change::Tcp(_) if std::mem::replace(&mut said.has_judged_tcp, true) => None,
            Change::Tcp(failed) => {
                let cause = match failed {
                    "" => self.lack_of_rdma(who)?,
                    _ => format!("nothing gets through {failed}"),
                };
                Some(format!("falling back to TCP, which is slower, for {peer} on {host}: {cause}"))
            }
        }
    }
}

impl Host for Journal {
    fn card(&self) -> &Card {
        &self.card
    }

    fn patience(&self) -> Duration {
        self.settings.peer_timeout
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn hear(&self, who: &Acquaintance, change: Change<'_>) {
        let said = &mut *self.said();
        if !said.is_closed
            && let Some(line) = self.line(said, who, change)
        {
            // In one write. There is nowhere else to say that it failed.
            let _ = std::io::stderr().write_all(format!("tagrail: {}: {line}\n", self.me).as_bytes());
        }
    }
}
