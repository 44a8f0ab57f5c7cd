//! Pairs partitioned sends with their receives: for one peer and tag, in the order in which they were set up.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::Comm;
use crate::base::{Error, ErrorKind, Peer, Result, lock};
use crate::tagged::Envelope;

/// The bits of a pair's tags that number its messages. Above them lie its turn, the program's tag and [`MARK`].
const MESSAGE_BITS: u32 = 10;
const TURN_BITS: u32 = 21;
/// No collective has such a tag.
const MARK: u64 = 0b11 << 62;

/// How many were set up for each peer and tag, of sends and of receives.
#[derive(Debug, Default)]
pub(super) struct Pairings(Mutex<BTreeMap<(Peer, u32, bool), u64>>);

/// The program's tag, if `tag` of a collective context is that of a partitioned message.
pub fn partitioned_tag(tag: u64) -> Option<u64> {
    (tag & MARK == MARK).then_some((tag & !MARK) >> (TURN_BITS + MESSAGE_BITS))
}

impl Comm {
    /// Gives a partitioned send or receive of `address` the first of 1,024 tags that only its partner shares.
    pub fn pair(&self, address: Envelope, is_send: bool) -> Result<Envelope> {
        let Ok(tag @ 0..) = i32::try_from(address.tag) else {
            let message =
                format!("a partitioned message's tag has 31 bits, and so cannot be {}", address.tag);
            return Err(Error::new(ErrorKind::Tag, message));
        };
        let mut turns = lock(&self.pairings.0);
        let turn = turns.entry((address.peer, tag.cast_unsigned(), is_send)).or_default();
        *turn = (*turn + 1) % (1 << TURN_BITS);
        let tag = MARK | (address.tag << TURN_BITS | *turn) << MESSAGE_BITS;
        Ok(Envelope { context: address.context.collective(), tag, ..address })
    }
}
