//! Values that a program keeps on a communicator, one of each type.
#![forbid(unsafe_code)]

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use super::Communicator;
use crate::base::{ContextId, lock};

/// A type whose values can be kept on a communicator, which drops them when it is dropped.
///
/// ```
/// # use std::sync::Arc;
/// struct Tolerance(f64);
/// impl tagrail::Attribute for Tolerance {
///     fn on_dup(self: Arc<Self>) -> Option<Arc<Self>> {
///         Some(self)
///     }
/// }
/// # tagrail::run(|world| {
/// world.set_attribute(Tolerance(1e-9));
/// assert_eq!(world.dup()?.attribute::<Tolerance>().unwrap().0, 1e-9);
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
#[doc(alias = "MPI_Comm_create_keyval")]
pub trait Attribute: Any + Send + Sync {
    /// What a duplicate of the communicator gets; by default nothing.
    fn on_dup(self: Arc<Self>) -> Option<Arc<Self>> {
        None
    }
}

type Value = Arc<dyn Any + Send + Sync>;
/// With its type's `on_dup`.
type Entry = (Value, fn(Value) -> Option<Value>);

/// None of the program's code runs under the lock.
#[derive(Default)]
pub(super) struct Attributes(Mutex<Vec<Entry>>);

impl Attributes {
    fn lock(&self) -> MutexGuard<'_, Vec<Entry>> {
        lock(&self.0)
    }

    pub fn on_dup(&self) -> Self {
        let entries = self.lock().clone();
        Self(Mutex::new(entries.into_iter().filter_map(|(value, copy)| Some((copy(value)?, copy))).collect()))
    }

    fn replace<T: Attribute>(&self, new: Option<T>) -> Option<Arc<T>> {
        let copy: fn(Value) -> Option<Value> = |value| Some(value.downcast::<T>().ok()?.on_dup()?);
        let mut entries = self.lock();
        let old = entries.extract_if(.., |(value, _)| value.is::<T>()).next();
        entries.extend(new.map(|value| (Arc::new(value) as Value, copy)));
        old?.0.downcast().ok()
    }
}

/// The names of this process's communicators, where a dump can find them.
fn names() -> MutexGuard<'static, HashMap<ContextId, String>> {
    static NAMES: LazyLock<Mutex<HashMap<ContextId, String>>> = LazyLock::new(Mutex::default);
    lock(&NAMES)
}

/// Takes a name away with its communicator.
struct Named(ContextId);

impl Attribute for Named {}

impl Drop for Named {
    fn drop(&mut self) {
        names().remove(&self.0);
    }
}

/// These calls concern only this rank.
impl Communicator<'_> {
    /// Keeps `value`, and returns the one of its type that was there.
    #[doc(alias = "MPI_Comm_set_attr")]
    pub fn set_attribute<T: Attribute>(&self, value: T) -> Option<Arc<T>> {
        self.attributes.replace(Some(value))
    }

    /// Its value of this type.
    #[doc(alias = "MPI_Comm_get_attr")]
    pub fn attribute<T: Attribute>(&self) -> Option<Arc<T>> {
        self.attributes.lock().iter().find_map(|(value, _)| value.clone().downcast().ok())
    }

    /// Takes away its value of this type.
    #[doc(alias = "MPI_Comm_delete_attr")]
    pub fn remove_attribute<T: Attribute>(&self) -> Option<Arc<T>> {
        self.attributes.replace(None)
    }

    /// Gives it a name, which dumps show and duplicates do not get.
    #[doc(alias = "MPI_Comm_set_name")]
    pub fn set_name(&self, name: &str) {
        self.engine.name_communicators(|| names().clone());
        if names().insert(self.comm.context(), name.into()).is_none() {
            self.set_attribute(Named(self.comm.context()));
        }
    }

    /// Its name; empty if it has none.
    #[doc(alias = "MPI_Comm_get_name")]
    pub fn name(&self) -> String {
        names().get(&self.comm.context()).cloned().unwrap_or_default()
    }
}
