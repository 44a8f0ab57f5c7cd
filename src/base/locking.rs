//! Taking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic elsewhere leaves the state usable, and must not hide behind a second one.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
