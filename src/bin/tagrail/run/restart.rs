//! `--restarts`: starts a failed job again.

use super::input::Input;
use super::{Failure, conclude};

/// Makes an `attempt`, and up to `restarts` more for as long as its failure allows that.
pub fn until_success(
    restarts: u32,
    mut input: Input,
    mut attempt: impl FnMut(&mut Input) -> Result<(), Failure>,
) -> Result<(), Failure> {
    for restart in 1..=restarts {
        match attempt(&mut input) {
            Err(failure) if failure.may_restart => {
                let message =
                    format!("{}; starting the job again ({restart} of {restarts})", failure.message);
                conclude(Err(Failure { message, ..failure }));
                input.rewind()?;
            }
            outcome => return outcome,
        }
    }
    attempt(&mut input)
}
