//! The table from handles to objects. A lookup is a few plain loads; only changes take the lock.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::lock;
use crate::abi::*;
use crate::failure::{Failure, Result, ensure, failure};

/// A payload is a slot's generation above its index.
const INDEX_BITS: u32 = 22;
/// A freed slot waits behind this many others.
const RESTING_SLOTS: usize = 64;
/// For so many frees, a handle is not given out again.
pub const STALE_FREES: usize = RESTING_SLOTS << (PAYLOAD_BITS - INDEX_BITS);
const VACANT: u32 = u32::MAX;

/// What a registry says of a bad handle.
pub struct Kind {
    pub noun: &'static str,
    pub class: std::ffi::c_int,
    pub null: u32,
}

pub struct Registry<T, H> {
    slots: boxcar::Vec<Slot<T>>,
    /// The payload that each vacant slot gets next.
    vacant: Mutex<VecDeque<u32>>,
    kind: Kind,
    owned: PhantomData<(Arc<T>, H)>,
}

struct Slot<T> {
    payload: AtomicU32,
    /// From `Arc::into_raw`, while `payload` is not `VACANT`.
    object: AtomicPtr<T>,
}

impl<T, const KIND: u32> Registry<T, Handle<KIND>> {
    pub const fn new(noun: &'static str, class: std::ffi::c_int, null: Handle<KIND>) -> Self {
        let kind = Kind { noun, class, null: null.bits() };
        Self { slots: boxcar::Vec::new(), vacant: Mutex::new(VecDeque::new()), kind, owned: PhantomData }
    }

    pub fn insert(&self, object: impl Into<Arc<T>>) -> Result<Handle<KIND>> {
        self.insert_with(|_| object.into())
    }

    /// Adds an object that knows its own handle.
    pub fn insert_with(&self, make: impl FnOnce(Handle<KIND>) -> Arc<T>) -> Result<Handle<KIND>> {
        let mut vacant = lock(&self.vacant);
        let (noun, full) = (self.kind.noun, self.slots.count() == 1 << INDEX_BITS);
        let payload = if vacant.len() > RESTING_SLOTS || full { vacant.pop_front() } else { None };
        ensure!(
            payload.is_some() || !full,
            MPI_ERR_NO_MEM,
            "the limit of {} {noun} handles is reached; free some",
            1 << INDEX_BITS
        );
        let payload = payload.unwrap_or_else(|| {
            self.slots.push(Slot { payload: VACANT.into(), object: ptr::null_mut::<T>().into() }) as u32
        });
        let (handle, slot) = (Handle::with_payload(payload), &self.slots[index(payload)]);
        slot.object.store(Arc::into_raw(make(handle)).cast_mut(), Relaxed);
        // Publishes the object to `slot`.
        slot.payload.store(payload, Release);
        Ok(handle)
    }

    #[inline]
    fn slot(&self, handle: Handle<KIND>) -> Result<&Slot<T>> {
        let live =
            |payload| self.slots.get(index(payload)).filter(|slot| slot.payload.load(Acquire) == payload);
        handle.payload().and_then(live).ok_or_else(|| self.invalid(handle))
    }

    /// The object, for the length of the call that was given `handle`. MPI forbids freeing it meanwhile.
    #[inline]
    pub fn get(&self, handle: Handle<KIND>) -> Result<&T> {
        // SAFETY: the slot owns a reference until the program frees the handle.
        Ok(unsafe { &*self.slot(handle)?.object.load(Relaxed) })
    }

    /// The object, for longer than a call or across a callback.
    pub fn share(&self, handle: Handle<KIND>) -> Result<Arc<T>> {
        let object = self.slot(handle)?.object.load(Relaxed);
        // SAFETY: as in `get`; the new count belongs to the result.
        unsafe {
            Arc::increment_strong_count(object);
            Ok(Arc::from_raw(object))
        }
    }

    /// Every object.
    pub fn all(&self) -> Vec<Arc<T>> {
        let _no_removal = lock(&self.vacant);
        let payloads = self
            .slots
            .iter()
            .map(|(_, slot)| slot.payload.load(Acquire))
            .filter(|&payload| payload != VACANT);
        payloads.filter_map(|payload| self.share(Handle::with_payload(payload)).ok()).collect()
    }

    pub fn remove(&self, handle: Handle<KIND>) -> Result<Arc<T>> {
        let mut vacant = lock(&self.vacant);
        let slot = self.slot(handle)?;
        vacant.push_back((slot.payload.load(Relaxed) + (1 << INDEX_BITS)) % (1 << PAYLOAD_BITS));
        slot.payload.store(VACANT, Relaxed);
        // SAFETY: the slot's own reference, which the lock lets only one caller take.
        Ok(unsafe { Arc::from_raw(slot.object.load(Relaxed)) })
    }

    #[cold]
    #[inline(never)]
    pub fn invalid(&self, handle: Handle<KIND>) -> Failure {
        let Kind { noun, class, null } = self.kind;
        match handle.payload() {
            _ if handle == Handle::new(null) => failure!(class, "the {noun} is the null handle"),
            Some(payload) if index(payload) < self.slots.count() => {
                failure!(class, "the {noun} {handle} has been freed")
            }
            _ => failure!(class, "{handle} is not a valid {noun} handle"),
        }
    }
}

#[inline]
fn index(payload: u32) -> usize {
    payload as usize % (1 << INDEX_BITS)
}

/// A shortcut from a handle to its object, in one comparison. An object whose place is taken goes without.
pub struct Shortcuts<T>([(AtomicUsize, AtomicPtr<T>); 256]);

impl<T> Shortcuts<T> {
    pub const fn new() -> Self {
        Self([const { (AtomicUsize::new(0), AtomicPtr::new(ptr::null_mut())) }; _])
    }

    /// `object` is what the registry's `get` gave, so the shortcut must go before the handle is freed.
    pub fn add<const KIND: u32>(&self, handle: Handle<KIND>, object: &'static T) {
        let (owner, place) = &self.0[handle.place()];
        if place.compare_exchange(ptr::null_mut(), ptr::from_ref(object).cast_mut(), Acquire, Relaxed).is_ok()
        {
            // Publishes the object to `get`.
            owner.store(handle.word(), Release);
        }
    }

    #[inline(always)]
    pub fn get<const KIND: u32>(&self, handle: Handle<KIND>) -> Option<&T> {
        let (owner, place) = &self.0[handle.place()];
        // A place with no owner holds 0, which is no handle.
        let is_owner = owner.load(Acquire) == handle.word() && handle.word() != 0;
        // SAFETY: an owner's place holds its object, which lives until the program frees the handle.
        is_owner.then(|| unsafe { &*place.load(Relaxed) })
    }

    pub fn remove<const KIND: u32>(&self, handle: Handle<KIND>) {
        let (owner, place) = &self.0[handle.place()];
        if owner.compare_exchange(handle.word(), 0, Relaxed, Relaxed).is_ok() {
            // Lets `add` fill the place only once it has no owner.
            place.store(ptr::null_mut(), Release);
        }
    }

    /// Removes all, for good.
    pub fn close(&self) {
        self.0.iter().for_each(|(owner, _)| owner.store(0, Relaxed));
    }
}
