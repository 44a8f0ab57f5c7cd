//! A rank in virtual time, for the tests that run the network layer themselves.
#![allow(dead_code, reason = "each test binary uses its own share")]

use std::sync::Mutex;
use std::time::Duration;

use tagrail::link::Card;
use tagrail::rails::{Acquaintance, Change, Host};

pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct VirtualHost {
    card: Card,
    now: Mutex<Duration>,
    changes: Mutex<Vec<String>>,
}

impl VirtualHost {
    pub fn new(card: Card) -> Self {
        Self { card, now: Mutex::default(), changes: Mutex::default() }
    }

    pub fn set_time(&self, now: Duration) {
        *self.now.lock().unwrap() = now;
    }

    /// What it has heard since the last call, such as `port0 down`.
    pub fn take_changes(&self) -> Vec<String> {
        std::mem::take(&mut self.changes.lock().unwrap())
    }
}

impl Host for VirtualHost {
    fn card(&self) -> &Card {
        &self.card
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }

    fn now(&self) -> Duration {
        *self.now.lock().unwrap()
    }

    fn hear(&self, _: &Acquaintance, change: Change<'_>) {
        self.changes.lock().unwrap().push(match change {
            Change::Down { rail, .. } => format!("{} down", rail.device),
            Change::Up(rail) => format!("{} up", rail.device),
            Change::Tcp(_) => "tcp".into(),
        });
    }
}
