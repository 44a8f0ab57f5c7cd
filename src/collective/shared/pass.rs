//! Takes one collective through its rounds, without blocking. All three forms of a collective run this.

use std::range::Range;

use super::brief::{Brief, Halt, Posted};
use super::circle::{Awaited, Block, Circle, Word};
use super::lending::LENDING_BYTES;
use super::script::{Cells, Round, Terms};
use crate::base::{Error, ErrorKind, Peer, Result};
use crate::collective::call::Collective;
use crate::collective::fold::Call;
use crate::collective::label::{Label, Stamp, wrong_size};
use crate::link::shm::View;

/// What a waiting rank copies of its own block between two looks.
const IDLE_BYTES: usize = 8 << 10;

/// How far one rank has come in one collective.
#[derive(Debug)]
pub struct Pass {
    terms: Terms,
    /// How much of each stream the earlier rounds have moved.
    offset: usize,
    /// How much of its own block the rank has copied.
    kept: usize,
    /// The longest stream of any rank, as far as is known.
    span: usize,
    /// This round's word, once it is posted.
    own: Option<Word>,
    /// The next rank to hear from.
    cursor: u32,
    /// The rank that a runner last found it waiting for.
    awaited: u32,
    /// The next round's block, which was filled while this round's notes were on their way.
    ahead: Option<Block>,
    /// Set when ranks disagree. Each that would go on to a second round sees that first, so all stop after one.
    is_off: bool,
    views: Vec<Option<View>>,
    /// Set if what others have lent cannot be mapped.
    is_blind: bool,
    has_ended: bool,
    error: Option<Error>,
}

impl Pass {
    /// One that has at most `posted` its first note. No other may be under way in the `circle`.
    #[inline(never)]
    pub fn new(circle: &Circle, collective: &Collective, posted: Posted) -> Self {
        match Terms::new(circle, collective) {
            terms if terms.bytes <= Word::MOST_BYTES => Self { own: posted.0, ..Self::with(terms) },
            _ => {
                let message = "inside a node, a collective moves less than 512 GiB between two ranks";
                Self { error: Some(Error::new(ErrorKind::Count, message)), ..Self::failed() }
            }
        }
    }

    /// One that only tells the other ranks of an error.
    #[inline(always)]
    pub(in crate::collective) fn failed() -> Self {
        Self { is_off: true, ..Self::with(Terms::FAILED) }
    }

    #[inline(always)]
    fn with(terms: Terms) -> Self {
        let (own, ahead, error) = (None, None, None);
        Self {
            terms,
            offset: 0,
            kept: 0,
            span: terms.span,
            own,
            cursor: 0,
            awaited: 0,
            ahead,
            is_off: false,
            views: Vec::new(),
            is_blind: false,
            has_ended: false,
            error,
        }
    }

    /// Goes on until the collective has ended, or must wait for a note. Given a place for a `call`, it leaves the
    /// program's functions to that, and returns early when it has made one.
    #[inline(always)]
    pub fn advance<'a>(
        &mut self,
        circle: &'a Circle,
        collective: &Collective,
        call: Option<&mut Option<Call>>,
    ) -> Result<(), Awaited<'a>> {
        // A copy of the rounds for each collective, from which the compiler drops all that is for the others.
        macro_rules! copies {
            ($($kind:ident),*) => {
                match collective {$(
                    Collective::$kind { .. } => {
                        #[inline(never)]
                        fn copy<'a>(
                            pass: &mut Pass,
                            circle: &'a Circle,
                            collective: &Collective,
                            call: Option<&mut Option<Call>>,
                        ) -> Result<(), Awaited<'a>> {
                            assert!(matches!(collective, Collective::$kind { .. }));
                            pass.take_rounds(circle, collective, call)
                        }
                        copy(self, circle, collective, call)
                    }
                )*}
            };
        }
        copies!(
            Barrier,
            Broadcast,
            Gather,
            Scatter,
            Allgather,
            Alltoall,
            Reduce,
            Allreduce,
            ReduceScatter,
            Scan
        )
    }

    #[inline(always)]
    fn take_rounds<'a>(
        &mut self,
        circle: &'a Circle,
        collective: &Collective,
        mut call: Option<&mut Option<Call>>,
    ) -> Result<(), Awaited<'a>> {
        let (terms, all) = (self.terms, Range { start: 0, end: circle.size() });
        while !self.has_ended && !matches!(call, Some(Some(_))) {
            let number = circle.round() + u64::from(self.own.is_none());
            let round = Round { circle, collective, terms: &terms, number, offset: self.offset, views: &[] };
            if self.own.is_none() {
                if let Some(before) = circle.unheard() {
                    circle.close(self.hear_or_keep(circle, round, before, all)?);
                }
                if self.is_off && self.offset > 0 {
                    self.end(circle);
                    break;
                }
            }
            let own = match self.own {
                Some(own) => own,
                None => self.post(round),
            };
            let is_closing = terms.loan.is_some() && self.offset + terms.piece >= self.span;
            let (needs, others) = (if is_closing { all } else { terms.needs }, circle.size() - 1);
            let last = self.hear_or_keep(circle, round, own, needs)?;
            if terms.bytes >= LENDING_BYTES && self.offset == 0 && !self.is_off {
                let views = round.borrow().map(|views| self.views = views);
                self.is_blind = views.is_err();
                self.note(views);
            }
            if !self.is_off && !self.is_blind {
                let outcome = Round { views: &self.views, ..round }.take(call.as_deref_mut());
                self.note(outcome);
            }
            if needs.end - needs.start - u32::from(needs.contains(&circle.rank)) == others {
                circle.close(last);
            }
            (self.own, self.offset) = (None, self.offset + terms.piece);
            if self.is_off || self.offset >= self.span {
                if !self.is_off {
                    self.note(round.keep(self.kept, usize::MAX));
                }
                self.end(circle);
            }
        }
        Ok(())
    }

    /// As [`advance`](Self::advance), for a runner: gives the outcome once nothing is left to do or to call.
    #[inline(never)]
    pub(in crate::collective) fn poll(
        &mut self,
        circle: &Circle,
        collective: &Collective,
        call: &mut Option<Call>,
    ) -> Option<Result<()>> {
        if self.offset == 0 && !self.is_off && self.error.is_none() && !self.has_ended {
            let mut posted = Posted(self.own);
            let brief = Brief::new(circle.rank, circle.size(), collective).ok_or(Halt::Unusual);
            let outcome = brief.and_then(
                #[inline(always)]
                |brief| brief.run(circle, &mut posted, |_| false),
            );
            self.own = posted.0;
            match outcome {
                Ok(()) => return Some(Ok(())),
                Err(Halt::Waiting(rank)) => {
                    self.awaited = rank;
                    return None;
                }
                Err(Halt::Unusual) => {}
            }
        }
        self.advance(circle, collective, Some(call)).inspect_err(|_| self.awaited = self.cursor).ok()?;
        call.is_none().then(|| self.outcome())
    }

    /// Changes whenever it goes on.
    #[inline]
    pub(in crate::collective) fn position(&self) -> (usize, bool) {
        (self.offset, self.own.is_some())
    }

    /// Whether it has posted the last of its notes.
    #[inline]
    pub(in crate::collective) fn has_given_all(&self) -> bool {
        self.own.is_some() && self.terms.is_even && self.offset + self.terms.piece >= self.span
    }

    /// The rank that it last had to wait for.
    pub(in crate::collective) fn awaited(&self, circle: &Circle) -> Peer {
        circle.peer(self.awaited)
    }

    #[inline(always)]
    fn post(&mut self, round: Round) -> Word {
        let Round { circle, terms, number, offset, .. } = round;
        let block = match self.ahead.take() {
            Some(block) => block,
            None => round.give(),
        };
        // The others would take this rank's share of the result for good.
        let is_spoilt = offset > 0 && terms.cells == Cells::Shares && self.error.is_some();
        let own =
            Word::new(if is_spoilt { Label::Failed.into() } else { terms.stamp }, number, block, terms.bytes);
        circle.post(number, own);
        // The others wait for a root or a scan's first rank, so that copies its own block when it has to wait, or
        // else at the end.
        let is_awaited = round.collective.root().is_some() || terms.needs.is_empty();
        if !self.is_off && !is_awaited && self.kept <= offset {
            self.keep(round, terms.piece);
        }
        if terms.gives && offset + terms.piece < terms.span {
            self.ahead = Some(give_ahead(round));
        }
        self.own = Some(own);
        own
    }

    #[inline(always)]
    fn keep(&mut self, round: Round, bytes: usize) {
        self.note(round.keep(self.kept, bytes));
        self.kept += bytes;
    }

    /// As [`hear`](Self::hear), and spends a wait on the rank's own block.
    #[inline(always)]
    fn hear_or_keep<'a>(
        &mut self,
        circle: &'a Circle,
        round: Round,
        own: Word,
        ranks: Range<u32>,
    ) -> Result<Word, Awaited<'a>> {
        loop {
            match self.hear(circle, own, ranks) {
                Err(_)
                    if self.kept < self.terms.bytes
                        && !self.is_off
                        && round.collective.kept(circle.rank).is_some() =>
                {
                    self.keep(round, IDLE_BYTES)
                }
                heard => return heard,
            }
        }
    }

    /// Sees the words of `ranks` in the round of this rank's `own`, and gives the last.
    #[inline(always)]
    fn hear<'a>(&mut self, circle: &'a Circle, own: Word, ranks: Range<u32>) -> Result<Word, Awaited<'a>> {
        // The sizes in an earlier collective were for those to check who got the data.
        let is_earlier = self.offset == 0 && self.own.is_none();
        let mask = if self.terms.is_even && !is_earlier { Word::STAMP | Word::BYTES } else { Word::STAMP };
        let mut word = own;
        for rank in (self.cursor.max(ranks.start)..ranks.end).filter(|&rank| rank != circle.rank) {
            word = circle.hear(rank, own).inspect_err(|_| self.cursor = rank)?;
            if (word.0 ^ own.0) & mask != 0 {
                self.is_off |= !is_earlier;
                self.note(disagreement(circle, own, (circle.peer(rank), word), is_earlier));
            } else if !self.terms.is_even && !is_earlier {
                self.span = self.span.max(word.bytes());
            }
        }
        self.cursor = 0;
        Ok(word)
    }

    #[inline(always)]
    fn end(&mut self, circle: &Circle) {
        self.has_ended = true;
        if let Some(unused) = self.ahead.take() {
            circle.gain(unused);
        }
    }

    #[inline(always)]
    pub(in crate::collective) fn note(&mut self, outcome: Result<()>) {
        if let (Err(error), None) = (outcome, &self.error) {
            self.error = Some(error);
        }
    }

    /// How the collective ended, once it has.
    #[inline(always)]
    pub fn outcome(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

#[inline(never)]
fn give_ahead(round: Round) -> Block {
    Round { number: round.number + 1, offset: round.offset + round.terms.piece, ..round }.give()
}

/// A rank that needed no other's note learns only in its next collective that one disagreed.
#[cold]
fn disagreement(circle: &Circle, own: Word, (peer, word): (Peer, Word), is_earlier: bool) -> Result<()> {
    let (ours, theirs) = (Stamp::within(own.0), Stamp::within(word.0));
    circle.excuse();
    match ours.clash(peer, theirs) {
        _ if is_earlier && [ours, theirs].contains(&Label::Failed.into()) => Ok(()),
        clash if is_earlier => {
            Err(Error::new(clash.kind(), format!("in the collective before this one, {clash}")))
        }
        _ if ours == theirs => Err(wrong_size(peer, word.bytes(), own.bytes())),
        clash => Err(clash),
    }
}
