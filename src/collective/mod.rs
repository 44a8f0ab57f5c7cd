//! Collective operations.

/// Runs the collectives of one lane.
#[derive(Debug, Default)]
pub struct Runner {}

impl Runner {
    /// Whether no collective is under way.
    #[inline]
    pub fn is_idle(&self) -> bool {
        true
    }

    /// Takes every collective as far as it can go, and says whether any moved.
    pub fn progress<T>(&mut self, _tagged: &mut T) -> bool {
        false
    }
}
