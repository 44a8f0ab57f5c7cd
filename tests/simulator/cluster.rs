//! The ranks of a simulated job, and the clock that wakes each as its service thread would be woken.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tagrail::base::{ContextId, Peer, Result};
use tagrail::collective::{Runner, Schedule};
use tagrail::comm::Comm;
use tagrail::link::Card;
use tagrail::rails::{Network, Rails};
use tagrail::tagged::{Budget, Census, Envelope, Mode, RequestId, Tagged};

use crate::buffer::Buffer;
use crate::fabric::{Fabric, Faults, SimulatedLink, Time};
use crate::host::VirtualHost;

/// A job that is still busy after this is stuck in a loop.
const LONGEST_JOB: Time = 3_600_000_000;

/// A receiver's budget for unexpected messages.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub window: usize,
    pub pool: usize,
}

fn card(peer: Peer) -> Card {
    Card { node: peer.0.into(), host: format!("node{}", peer.0), verbs: vec![1], ..Card::default() }
}

pub struct Rank {
    pub tagged: Tagged<SimulatedLink>,
    pub host: Arc<VirtualHost>,
    runner: Runner,
    /// The timer that it will be woken for.
    alarm: Option<Duration>,
}

impl Rank {
    fn progress(&mut self) -> Result<bool> {
        let mut is_busy = self.tagged.progress()? | self.runner.progress(&mut self.tagged);
        while let Some(peer) = self.tagged.rails().wanted() {
            self.tagged.rails().add_peer(peer, card(peer))?;
            is_busy = true;
        }
        while let Some(call) = self.runner.take_call() {
            self.runner.resume(&mut self.tagged, &call, call.1.run());
            is_busy = true;
        }
        Ok(is_busy)
    }

    /// Does all that there is to do, and says when its timers are due.
    fn serve(&mut self, now: Duration) -> Result<Option<Duration>> {
        self.host.set_time(now);
        loop {
            while self.progress()? {}
            let due = self.tagged.tick(now)?;
            if !self.progress()? {
                return Ok(due);
            }
        }
    }
}

pub struct Cluster {
    pub ranks: Vec<Rank>,
    allowance: Allowance,
    pub fabric: Rc<RefCell<Fabric>>,
}

impl Cluster {
    pub fn new(size: u32, faults: Faults, allowance: Allowance, rng: &mut Rng) -> Self {
        let fabric = Rc::new(RefCell::new(Fabric::new(size, faults, rng.fork())));
        let rank = |me: Peer| {
            let host = Arc::new(VirtualHost::new(card(me)));
            let network = Network::new(SimulatedLink { me, fabric: fabric.clone() }, host.clone());
            let rails = Rails::new(me, me.0.into(), None, Some(network));
            let tagged = Tagged::new(rails, Arc::new(Budget::with_parts(allowance.window, allowance.pool)));
            Rank { tagged, host, runner: Runner::default(), alarm: None }
        };
        let ranks = (0..size).map(Peer).map(rank).collect();
        Self { ranks, allowance, fabric }
    }

    /// One with any faults and any budget, down to none, in which some ranks are slow to wake.
    pub fn random(size: u32, rng: &mut Rng) -> Self {
        let window = rng.choice([0, 600, 20_000, 300_000]).unwrap();
        let allowance = Allowance { window, pool: rng.choice([0, 3000, 200_000, 60 << 20]).unwrap() };
        let cluster = Self::new(size, Faults::random(rng), allowance, rng);
        for node in &mut cluster.fabric.borrow_mut().nodes {
            node.drowsiness = rng.choice([0, 0, 100, 50_000]).unwrap();
        }
        cluster
    }

    pub fn size(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// The most that a rank may hold of unexpected messages.
    pub fn budget_bytes(&self) -> usize {
        self.ranks.len() * self.allowance.window + self.allowance.pool
    }

    /// Each rank's view of the communicator of all.
    pub fn worlds(&self) -> Vec<Comm> {
        (0..self.size()).map(|rank| Comm::world(Peer(rank), self.size())).collect()
    }

    /// A rank's lane, for a call by its program. What the call leaves undone is served later.
    pub fn enter(&mut self, rank: Peer) -> &mut Tagged<SimulatedLink> {
        self.fabric.borrow_mut().wake(rank, 0);
        self.ranks[rank.0 as usize].host.set_time(Duration::from_micros(self.fabric.borrow().now));
        &mut self.ranks[rank.0 as usize].tagged
    }

    pub fn start(&mut self, rank: Peer, schedule: Schedule) -> RequestId {
        self.enter(rank);
        let Rank { tagged, runner, .. } = &mut self.ranks[rank.0 as usize];
        runner.start(tagged, schedule, None)
    }

    /// Runs one collective, given as each rank's schedule, which the ranks enter at different times.
    pub fn run(&mut self, schedules: impl IntoIterator<Item = Schedule>, rng: &mut Rng) -> Vec<Result<()>> {
        let mut entries: Vec<(Peer, Schedule)> = (0..).map(Peer).zip(schedules).collect();
        rng.shuffle(&mut entries);
        let mut requests = Vec::new();
        for (rank, schedule) in entries {
            requests.push((rank, self.start(rank, schedule)));
            self.pass(rng.u64(..30));
        }
        self.settle();
        requests.sort_by_key(|&(rank, _)| rank);
        requests.into_iter().map(|(rank, request)| self.outcome(rank, request)).collect()
    }

    /// How an operation that must have ended did.
    pub fn outcome(&mut self, rank: Peer, request: RequestId) -> Result<()> {
        let outcome = self.ranks[rank.0 as usize].tagged.take(request);
        outcome.unwrap_or_else(|| panic!("{rank} waits for ever")).map(drop)
    }

    /// Lets `time` go by.
    pub fn pass(&mut self, time: Time) {
        let end = self.fabric.borrow().now + time;
        while self.wake_next(end) {}
        self.fabric.borrow_mut().now = end;
    }

    /// Lets time go by until nothing more happens.
    pub fn settle(&mut self) {
        let end = self.fabric.borrow().now + LONGEST_JOB;
        while self.wake_next(end) {}
        assert!(self.fabric.borrow().wakes.is_empty(), "the job never comes to rest");
    }

    fn wake_next(&mut self, end: Time) -> bool {
        let mut fabric = self.fabric.borrow_mut();
        let Some(&Reverse((now, peer))) = fabric.wakes.peek().filter(|wake| wake.0.0 <= end) else {
            return false;
        };
        while fabric.wakes.peek() == Some(&Reverse((now, peer))) {
            fabric.wakes.pop();
        }
        fabric.now = now;
        drop(fabric);
        let rank = &mut self.ranks[peer.0 as usize];
        // A lane keeps its error, for the test to find.
        if let Ok(Some(due)) = rank.serve(Duration::from_micros(now))
            && rank.alarm.replace(due) != Some(due)
        {
            self.fabric.borrow_mut().wake(peer, due.as_micros() as Time);
        }
        true
    }

    /// Asserts that, with nothing held, a message well within the budget ends before it is received.
    pub fn assert_budget_is_back(&mut self, rng: &mut Rng) {
        let bytes = (self.allowance.window.max(self.allowance.pool) / 4).min(60_000);
        let [from, peer] = [(); 2].map(|()| Peer(rng.u32(..self.size())));
        let (to, mut buffer) =
            (Envelope { peer, context: ContextId::WORLD, tag: 0 }, Buffer::blank(rng, bytes));
        if bytes == 0 {
            return;
        }
        let send = self.enter(from).send(to, buffer.source(), Mode::Standard);
        self.settle();
        assert!(
            send.is_none_or(|send| self.enter(from).take(send).is_some()),
            "{peer} has lost part of its budget"
        );
        let receive = self.enter(peer).post_receive(Envelope { peer: from, ..to }.into(), buffer.target());
        self.outcome(peer, receive).unwrap();
    }

    /// Asserts that every lane is well and holds nothing.
    pub fn assert_clean(&mut self) {
        self.settle();
        for (rank, node) in self.ranks.iter().zip(&self.fabric.borrow().nodes) {
            rank.tagged.check().unwrap();
            assert_eq!(rank.tagged.census(), Census::default());
            assert!(rank.tagged.is_settled() && !rank.tagged.has_output() && rank.runner.is_idle());
            assert_eq!(node.open_exposures(), 0);
        }
    }
}
