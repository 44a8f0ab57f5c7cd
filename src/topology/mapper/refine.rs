//! Improves a cut in two by moving one vertex at a time, after Fiduccia and Mattheyses.

use std::collections::BinaryHeap;

use super::Traffic;

/// A graph whose vertices each stand for `masses` ranks, of which side 0 is to get `target`.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub traffic: &'a Traffic,
    pub masses: &'a [u32],
    pub target: i64,
    /// How far from the target is as good as on it.
    pub slack: i64,
}

/// How far a cut is out of balance, and then its weight: lower is better.
pub type Score = (i64, i64);

/// A cut that is being improved.
pub struct Cut<'a> {
    task: Task<'a>,
    pub sides: Vec<u32>,
    /// By how much the cut shrinks if a vertex changes sides.
    gains: Vec<i64>,
    /// The gain of a vertex that has no neighbour on the other side.
    floors: Vec<i64>,
    weight: i64,
    /// What side 0 has too much.
    excess: i64,
    /// For each side: a gain, when it was found, and its vertex. The newest goes first, so that a whole bulge
    /// moves before another is begun. Entries whose gain is out of date are skipped.
    queues: [BinaryHeap<(i64, u32, u32)>; 2],
    clock: u32,
    has_moved: Vec<bool>,
}

impl<'a> Cut<'a> {
    pub fn new(task: Task<'a>, sides: Vec<u32>) -> Self {
        let count = sides.len();
        let (mut gains, mut floors) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let (mut weight, mut excess) = (0, -task.target);
        for (vertex, &side) in sides.iter().enumerate() {
            let (mut all, mut across) = (0, 0);
            for edge in task.traffic.of(vertex) {
                all += edge.weight;
                across += edge.weight * i64::from(sides[edge.to as usize] ^ side);
            }
            gains.push(across - (all - across));
            floors.push(-all);
            if side == 0 {
                weight += across;
                excess += i64::from(task.masses[vertex]);
            }
        }
        let (queues, has_moved) = (Default::default(), vec![false; count]);
        Self { task, sides, gains, floors, weight, excess, queues, clock: 0, has_moved }
    }

    pub fn score(&self) -> Score {
        ((self.excess.abs() - self.task.slack).max(0), self.weight)
    }

    /// Makes passes until one gains nothing.
    pub fn refine(mut self) -> Self {
        for _ in 0..8 {
            if !self.pass() {
                break;
            }
        }
        self
    }

    /// Moves the best vertex even at a loss, each at most once, and goes back to the best cut that it saw.
    fn pass(&mut self) -> bool {
        self.queues.iter_mut().for_each(BinaryHeap::clear);
        self.clock = 0;
        for vertex in 0..self.sides.len() {
            if self.gains[vertex] > self.floors[vertex] || self.floors[vertex] == 0 {
                self.offer(vertex);
            }
        }
        let patience = (self.clock as usize / 2).clamp(8, 200);
        let (mut best, mut kept) = (self.score(), 0);
        let mut moves = Vec::new();
        while moves.len() < kept + patience
            && let Some(vertex) = self.choose()
        {
            self.has_moved[vertex] = true;
            self.flip::<true>(vertex);
            moves.push(vertex);
            if self.score() < best {
                (best, kept) = (self.score(), moves.len());
            }
        }
        moves[kept..].iter().for_each(|&vertex| self.flip::<false>(vertex));
        moves.iter().for_each(|&vertex| self.has_moved[vertex] = false);
        kept > 0
    }

    fn choose(&mut self) -> Option<usize> {
        let side = if self.excess.abs() > self.task.slack {
            let heavy = usize::from(self.excess < 0);
            if self.best(heavy).is_none() {
                for vertex in 0..self.sides.len() {
                    if self.sides[vertex] as usize == heavy && !self.has_moved[vertex] {
                        self.offer(vertex);
                    }
                }
            }
            heavy
        } else {
            usize::from(self.best(1) > self.best(0))
        };
        self.queues[side].pop().map(|(.., vertex)| vertex as usize)
    }

    fn best(&mut self, side: usize) -> Option<(i64, u32, u32)> {
        loop {
            let top @ (gain, _, vertex) = *self.queues[side].peek()?;
            if !self.has_moved[vertex as usize] && self.gains[vertex as usize] == gain {
                return Some(top);
            }
            self.queues[side].pop();
        }
    }

    fn offer(&mut self, vertex: usize) {
        self.clock = self.clock.wrapping_add(1);
        self.queues[self.sides[vertex] as usize].push((self.gains[vertex], self.clock, vertex as u32));
    }

    fn flip<const OFFER: bool>(&mut self, vertex: usize) {
        let side = self.sides[vertex] ^ 1;
        self.sides[vertex] = side;
        self.weight -= self.gains[vertex];
        self.gains[vertex] = -self.gains[vertex];
        self.excess += i64::from(self.task.masses[vertex]) * if side == 0 { 1 } else { -1 };
        for edge in self.task.traffic.of(vertex) {
            let other = edge.to as usize;
            self.gains[other] += edge.weight * if self.sides[other] == side { -2 } else { 2 };
            if OFFER && !self.has_moved[other] && self.gains[other] > self.floors[other] {
                self.offer(other);
            }
        }
    }
}
