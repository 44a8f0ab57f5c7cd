//! What a link has carried, for `TAGRAIL_STATS`.

use std::ops::AddAssign;

/// Messages and their payload bytes, in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Whole messages, however many frames each took.
    pub messages: u64,
    /// Their payload.
    pub bytes: u64,
}

impl Traffic {
    /// Counts one message.
    #[inline]
    pub fn count(&mut self, bytes: usize) {
        self.messages += 1;
        // The length may be a peer's word.
        self.bytes = self.bytes.wrapping_add(bytes as u64);
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes = self.bytes.wrapping_add(other.bytes);
    }
}
