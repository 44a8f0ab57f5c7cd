//! What an origin can do to a window, and doing it to memory at hand.
#![forbid(unsafe_code)]

use super::Control;
use crate::base::{Error, ErrorKind, Result};
use crate::datatype::{Element, Operator, Reduction, Source, Target};
use crate::memory::{Region, bypass};

/// The most that is changed in one turn of the guard, and sent in one message.
const TURN_BYTES: usize = 64 << 10;

/// One call's buffers. Each is as long as the part of the window that it concerns.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "a `result` gets what the window held before")]
pub enum Access {
    /// Stores the data.
    Put(Source),
    /// Fills the room.
    Get(Target),
    /// Changes each element atomically.
    Update { update: Update, data: Source, result: Option<Target> },
    /// Stores one element if the window holds the one that is `expected`, atomically.
    Swap { data: Source, expected: Source, result: Target },
}

/// What becomes of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It stays, and the access has no data.
    Keep,
    /// It gives way to the origin's.
    Replace,
    /// The two are combined.
    Reduce(Operator),
}

/// A change of elements of one type.
#[derive(Clone, Debug)]
pub struct Update {
    pub(super) change: Change,
    pub(super) element: Element,
    reduction: Option<Reduction>,
}

impl Update {
    /// Binds `change` to `element`, if it applies.
    #[inline(always)]
    pub fn new(change: Change, element: Element) -> Result<Self> {
        let reduction = match change {
            Change::Reduce(operator) => Some(Reduction::of_elements(operator, Some(element))?),
            _ => None,
        };
        Ok(Self { change, element, reduction })
    }

    /// The offset and length of each turn in which `bytes` are changed.
    pub(super) fn turns(&self, bytes: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let turn = self.turn_bytes();
        (0..bytes).step_by(turn).map(move |offset| (offset, turn.min(bytes - offset)))
    }

    pub(super) fn turn_bytes(&self) -> usize {
        TURN_BYTES - TURN_BYTES % self.element.size()
    }

    pub(super) fn has_data(&self) -> bool {
        self.change != Change::Keep
    }

    /// Changes `room`, which is no longer than a turn.
    #[inline(always)]
    pub(super) fn apply(
        &self,
        control: &Control,
        data: &Source,
        result: Option<&Target>,
        room: &Target,
    ) -> Result<()> {
        control.guarded(
            #[inline(always)]
            || {
                let held = room.to_source();
                if let Some(result) = result {
                    pour(&held, result);
                }
                match &self.reduction {
                    Some(reduction) => return reduction.combine(data, &held, room),
                    None if self.has_data() => pour(data, room),
                    None => {}
                }
                Ok(())
            },
        )
    }

    #[inline(never)]
    fn apply_in_turns(
        &self,
        control: &Control,
        data: &Source,
        result: Option<&Target>,
        room: &Target,
    ) -> Result<()> {
        self.turns(room.bytes()).try_for_each(|(offset, bytes)| {
            let data = if self.has_data() { data.part(offset, bytes) } else { Source::EMPTY };
            let result = result.map(|result| result.part(offset, bytes));
            self.apply(control, &data, result.as_ref(), &room.part(offset, bytes))
        })
    }
}

impl Access {
    /// The length of the part of the window that it concerns.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Get(result) | Self::Update { result: Some(result), .. } => result.bytes(),
            Self::Put(data) | Self::Update { data, .. } | Self::Swap { data, .. } => data.bytes(),
        }
    }

    /// Makes it suit a target of `bytes` as a message would its receive: what is written may be shorter than its room.
    /// An update then fetches only what it changes.
    pub fn fit(self, bytes: usize) -> Result<Self> {
        let check = |what, length: usize, room: usize| {
            let message = || format!("{what} has {length} bytes, but its room has {room}");
            if length <= room { Ok(length) } else { Err(Error::new(ErrorKind::Truncated, message())) }
        };
        let shorten =
            |into: Target, length| Ok(into.part(0, check("the target's data", length, into.bytes())?));
        Ok(match self {
            Self::Get(into) => Self::Get(shorten(into, bytes)?),
            Self::Update { update, data, result: Some(into) } => {
                let length =
                    if update.has_data() { check("the origin's data", data.bytes(), bytes)? } else { bytes };
                Self::Update { update, data, result: Some(shorten(into, length)?) }
            }
            _ => check("the origin's data", self.bytes(), bytes).map(|_| self)?,
        })
    }

    /// If it fetches, but changes only the start of a target of `bytes`: an access that fetches all of that.
    /// The two share their result, so that one must end before this one starts.
    #[inline]
    pub(crate) fn wider_fetch(&self, bytes: usize) -> Option<Self> {
        let Self::Update { update, data, result: result @ Some(_) } = self else { return None };
        (update.has_data() && data.bytes() < bytes).then(|| Self::Update {
            update: Update { change: Change::Keep, element: update.element, reduction: None },
            data: Source::EMPTY,
            result: result.clone(),
        })
    }

    /// As [`apply`](Self::apply), for one whose buffers are all plain, and so own nothing.
    #[inline(always)]
    pub fn apply_plainly(self, control: &Control, room: Region) -> Result<()> {
        std::mem::ManuallyDrop::new(self).apply(control, &room.into())
    }

    /// Carries it out on `room`, which is equally long, in the window of `control`.
    #[inline(always)]
    pub fn apply(&self, control: &Control, room: &Target) -> Result<()> {
        match self {
            Self::Put(data) => transfer(data, room),
            Self::Get(into) => transfer(&room.to_source(), into),
            Self::Update { update, data, result } if room.bytes() <= TURN_BYTES / 2 => {
                return update.apply(control, data, result.as_ref(), room);
            }
            Self::Update { update, data, result } => {
                return update.apply_in_turns(control, data, result.as_ref(), room);
            }
            Self::Swap { data, expected, result } => {
                // The program may give one variable for both the expected value and the result.
                let (expected, held) = (expected.to_word(), room.to_source());
                let before = control.guarded(
                    #[inline(always)]
                    || {
                        let before = held.to_word();
                        if before == expected {
                            pour(data, room);
                        }
                        before
                    },
                );
                result.unpack(0, &before.to_le_bytes()[..result.bytes()]);
            }
        }
        Ok(())
    }
}

impl Source {
    /// Its one element, padded with zeros.
    #[inline(always)]
    fn to_word(&self) -> u128 {
        // With the length known, the word never goes through memory.
        match self.bytes() {
            1 => self.padded(1),
            4 => self.padded(4),
            8 => self.padded(8),
            bytes => self.padded(bytes),
        }
    }

    #[inline(always)]
    fn padded(&self, bytes: usize) -> u128 {
        let mut word = [0; _];
        self.copy_into(&mut word[..bytes]);
        u128::from_le_bytes(word)
    }
}

#[inline(always)]
fn transfer(data: &Source, room: &Target) {
    match (data.plain(), room.plain()) {
        (Some(data), Some(room)) if room.bytes() >= bypass::LEAST_STEP_BYTES => bypass::sweep(data, room),
        _ => pour(data, room),
    }
}

#[inline(always)]
fn pour(data: &Source, room: &Target) {
    // Plain regions take an inlined copy, where the general one is a call.
    match (data.plain(), room.plain()) {
        (Some(data), Some(room)) => room.copy_from(data),
        _ => room.copy_from(data),
    }
}
