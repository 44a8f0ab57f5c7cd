//! A peer's rails: their ranking, which are in use, and the probes that bring back one that is down.

use std::cell::Cell;
use std::time::Duration;

use super::packet::{PING, Report, probe};
use super::rate::Meter;
use crate::base::{Peer, Result, Traffic};
use crate::link::{Link, Rail, Rating, Tier};

/// The wait before a probe doubles from the first to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(25);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Why a rail is down, and how its probes stand.
struct Outage {
    cause: String,
    wait: Duration,
    due: Option<Duration>,
    /// The channel's progress at the last probe. An idle channel sends no more.
    probed_at: Option<u32>,
}

/// What a rail has carried, for `TAGRAIL_STATS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Carried {
    /// Packets with their headers, and with repeats.
    pub sent: Traffic,
    /// The same the other way.
    pub received: Traffic,
    /// Stripes that this end has read.
    pub read: Traffic,
    /// Those that it has written.
    pub written: Traffic,
}

pub struct Path {
    pub carried: Cell<Carried>,
    pub rating: Rating,
    pub meter: Meter,
    outage: Option<Outage>,
}

impl Path {
    /// Whether a send costs a system call, so that packets had better leave together.
    #[inline]
    pub fn gathers(&self) -> bool {
        self.rating.tier != Tier::Rdma
    }

    pub fn bit(&self) -> u64 {
        1 << self.rating.rail.0
    }
}

#[derive(Default)]
pub struct Paths {
    /// The best first. Empty until the peer's card is known.
    all: Vec<Path>,
    /// The places of those that are up in the best tier that has any.
    in_use: Vec<usize>,
    ours: Report,
    theirs: Report,
}

impl Paths {
    pub fn learn(&mut self, mut ratings: Vec<Rating>) {
        ratings.sort_by_key(|it| (it.tier, it.latency, std::cmp::Reverse(it.megabits_per_second), it.rail));
        self.all = ratings
            .into_iter()
            .map(|rating| Path { carried: Cell::default(), rating, meter: Meter::default(), outage: None })
            .collect();
        self.choose();
    }

    fn choose(&mut self) {
        let up = || self.all.iter().enumerate().filter(|(_, path)| path.outage.is_none());
        let tier = up().next().map(|(_, path)| path.rating.tier);
        self.in_use =
            up().filter(|(_, path)| Some(path.rating.tier) == tier).map(|(place, _)| place).collect();
        let down = self.all.iter().filter(|path| path.outage.is_some()).map(Path::bit).sum::<u64>() as u16;
        self.ours = Report { down, changes: self.ours.changes.wrapping_add(1) };
    }

    pub fn is_known(&self) -> bool {
        !self.all.is_empty()
    }

    pub fn all(&self) -> &[Path] {
        &self.all
    }

    pub fn get_mut(&mut self, rail: Rail) -> Option<&mut Path> {
        self.all.iter_mut().find(|path| path.rating.rail == rail)
    }

    #[inline]
    pub fn tally(&self, rail: Rail, count: impl FnOnce(&mut Carried)) {
        if let Some(path) = self.all.iter().find(|path| path.rating.rail == rail) {
            let mut carried = path.carried.get();
            count(&mut carried);
            path.carried.set(carried);
        }
    }

    /// Uses no rail any more.
    pub fn give_up(&mut self) {
        self.in_use.clear();
    }

    pub fn meters(&mut self) -> impl Iterator<Item = &mut Meter> {
        self.all.iter_mut().map(|path| &mut path.meter)
    }

    #[inline]
    pub fn quickest(&self) -> Option<&Path> {
        self.in_use.first().map(|&place| &self.all[place])
    }

    pub fn in_use(&self) -> impl Iterator<Item = &Path> + Clone {
        self.in_use.iter().map(|&place| &self.all[place])
    }

    #[inline]
    pub fn has_choice(&self) -> bool {
        self.in_use.len() > 1
    }

    #[inline]
    pub fn has_outage(&self) -> bool {
        self.ours.down != 0
    }

    /// A bit for each rail of the tier in use, since one that is down may return during a transfer.
    pub fn tier(&self) -> u64 {
        let tier = self.quickest().map(|path| path.rating.tier);
        self.all.iter().filter(|path| Some(path.rating.tier) == tier).map(Path::bit).sum()
    }

    /// Bytes per second. Until every rail in use is measured, all go by what their ports claim.
    pub fn rate(&self, path: &Path) -> f64 {
        let measured = path.meter.rate().filter(|_| self.in_use().all(|other| other.meter.rate().is_some()));
        measured.unwrap_or(f64::from(path.rating.megabits_per_second.max(1)) * 125e3)
    }

    #[inline]
    pub fn report(&self) -> Report {
        self.ours
    }

    /// Takes in the peer's report, and gives a bit for each rail that it has newly found down.
    #[inline]
    pub fn hear(&mut self, report: Report) -> u16 {
        if report.changes.wrapping_sub(self.theirs.changes) as i8 <= 0 {
            return 0;
        }
        report.down & !std::mem::replace(&mut self.theirs, report).down & !self.ours.down
    }

    /// Stops using a rail, and says whether that is a change.
    pub fn fail(&mut self, rail: Rail, cause: &str) -> bool {
        let Some(path) = self.get_mut(rail) else { return false };
        let wait = path.outage.as_ref().map(|outage| LONGEST_WAIT.min(2 * outage.wait));
        let probed_at = path.outage.as_ref().map(|outage| outage.probed_at.unwrap_or(0));
        path.outage =
            Some(Outage { cause: cause.into(), wait: wait.unwrap_or(FIRST_WAIT), due: None, probed_at });
        if wait.is_none() {
            self.choose();
        }
        wait.is_none()
    }

    /// Uses a rail again, and says whether that is a change.
    pub fn restore(&mut self, rail: Rail) -> bool {
        let Some(path) = self.get_mut(rail).filter(|path| path.outage.is_some()) else { return false };
        path.outage = None;
        path.meter.forget();
        self.choose();
        true
    }

    /// Pings the rails that are down, if the channel `is_stuck` or has made `progress` since the last time.
    /// Says when to do so again.
    pub fn probe(
        &mut self,
        peer: Peer,
        (progress, is_stuck): (u32, bool),
        now: Duration,
        link: &mut impl Link,
    ) -> Result<Option<Duration>> {
        let mut next = None;
        for Path { rating, outage, .. } in &mut self.all {
            let Some(outage) = outage else { continue };
            // A probe that has begun goes on until the link takes its ping or gives up.
            if outage.due.is_none() && (is_stuck || outage.probed_at != Some(progress)) {
                (outage.due, outage.probed_at) = (Some(now + outage.wait), Some(progress));
            }
            if outage.due.take_if(|due| *due <= now).is_some() {
                if link.send(peer, rating.rail, &probe(PING))? {
                    outage.wait = LONGEST_WAIT.min(2 * outage.wait);
                    outage.due = is_stuck.then_some(now + outage.wait);
                } else {
                    outage.due = Some(now + FIRST_WAIT);
                }
            }
            next = next.into_iter().chain(outage.due).min();
        }
        Ok(next)
    }

    /// Each device whose rail is down, and why.
    pub fn causes(&self) -> String {
        let cause = |path: &Path| Some(format!("{} ({})", path.rating.device, path.outage.as_ref()?.cause));
        self.all.iter().filter_map(cause).collect::<Vec<_>>().join(" or ")
    }
}
