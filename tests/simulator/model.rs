//! What programs did and saw, and the naive matching that this must agree with.
//!
//! Timing decides only which sender a receive hears from. Given that, it must get the sender's oldest
//! fitting message that no earlier receive took.

use tagrail::base::{ContextId, Peer};
use tagrail::tagged::{Mode, Pattern, Status};

/// Counts the calls of all programs.
pub type Moment = usize;

pub struct Sent {
    pub from: Peer,
    pub to: Peer,
    pub context: ContextId,
    pub tag: u64,
    pub data: &'static [u8],
    pub mode: Mode,
    pub may_be_cancelled: bool,
    /// When the sender saw it end, and whether as cancelled.
    pub end: Option<(Moment, bool)>,
}

impl Sent {
    pub fn is_cancelled(&self) -> bool {
        self.end.is_some_and(|(_, is_cancelled)| is_cancelled)
    }

    fn fits(&self, pattern: &Pattern) -> bool {
        self.context == pattern.context
            && self.tag & pattern.mask == pattern.tag & pattern.mask
            && pattern.source.unwrap_or(self.from) == self.from
    }

    fn is(&self, status: &Status) -> bool {
        (self.from, self.tag, self.data.len()) == (status.source, status.tag, status.length)
    }
}

/// A receive or a probe.
pub struct Search {
    pub rank: Peer,
    pub pattern: Pattern,
    pub start: Moment,
    pub found: Found,
}

pub enum Found {
    Pending,
    /// It was cancelled by its program.
    Nothing,
    /// It was still unmatched when the job had come to rest.
    NothingEver,
    Probed(Status),
    /// With all that the buffer then held.
    Received(Status, Vec<u8>),
}

/// Checks a finished job's history. Both lists are in the order in which their operations started.
pub fn check(sends: &[Sent], searches: &[Search]) {
    assert!(sends.iter().all(|sent| sent.may_be_cancelled || !sent.is_cancelled()));
    let mut waiting: Vec<&Sent> = sends.iter().collect();
    for Search { rank, pattern, start, found } in searches {
        let fits = |sent: &Sent| sent.to == *rank && sent.fits(pattern);
        let oldest_from = |source| {
            let oldest =
                waiting.iter().position(|sent| fits(sent) && sent.from == source && !sent.is_cancelled());
            oldest.ok_or(waiting.len())
        };
        match found {
            Found::Pending => panic!("a receive of {rank} never ends: {pattern:?}"),
            Found::Nothing => {}
            Found::NothingEver => {
                let missed = waiting.iter().any(|sent| fits(sent) && !sent.is_cancelled());
                assert!(!missed, "a receive of {rank} misses its message: {pattern:?}");
            }
            // A probe may also see an older message, which is cancelled afterwards.
            Found::Probed(status) => {
                let candidates =
                    &waiting[..oldest_from(status.source).map_or_else(|all| all, |place| place + 1)];
                assert!(
                    candidates.iter().any(|sent| fits(sent) && sent.is(status)),
                    "{rank} probed {status:?}"
                );
            }
            Found::Received(status, buffer) => {
                let place = oldest_from(status.source);
                let sent = waiting.remove(place.unwrap_or_else(|_| panic!("nobody sent {rank} {status:?}")));
                assert!(sent.is(status), "{rank} received {status:?} out of turn");
                assert_eq!(status.bytes, buffer.len().min(sent.data.len()));
                assert_eq!(status.check().is_err(), buffer.len() < sent.data.len());
                let (stored, rest) = buffer.split_at(status.bytes);
                assert!(stored == &sent.data[..status.bytes], "{rank} received wrong data in {status:?}");
                assert!(rest == vec![crate::buffer::BLANK; rest.len()], "{rank} wrote past {status:?}");
                let is_early = sent.end.is_some_and(|(end, _)| end < *start);
                assert!(!(sent.mode == Mode::Synchronous && is_early), "{status:?} ended before its receive");
            }
        }
    }
    assert!(waiting.iter().all(|sent| sent.is_cancelled()), "a message is lost");
}
