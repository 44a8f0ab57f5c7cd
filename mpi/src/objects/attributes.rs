//! The values that a program caches on an object, and their keys. No lock is held during a callback.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::{Arc, Mutex, Weak};

use super::lock;
use super::registry::Registry;
use crate::abi::*;
use crate::failure::{Code, Failure, Result, ensure, failure};

pub type CopyFunction<H> =
    unsafe extern "C-unwind" fn(H, c_int, usize, usize, *mut usize, *mut c_int) -> c_int;
pub type DeleteFunction<H> = unsafe extern "C-unwind" fn(H, c_int, usize, usize) -> c_int;

static KEYS: Registry<Entry, KeyvalHandle> =
    Registry::new("attribute key", MPI_ERR_KEYVAL, Handle::new(MPI_KEYVAL_INVALID as u32));

/// The callbacks of every kind of object differ only in the kind of their first argument.
type AnyHandle = Handle<0>;

/// A key's number stays taken while the program or any value holds the key.
struct Entry {
    key: Weak<Key>,
    /// Until the program frees it.
    held: Mutex<Option<Arc<Key>>>,
}

struct Key {
    number: c_int,
    /// The kind of handle that it is for.
    kind: u32,
    copy: Option<CopyFunction<AnyHandle>>,
    delete: Option<DeleteFunction<AnyHandle>>,
    extra_state: usize,
}

impl Drop for Key {
    fn drop(&mut self) {
        _ = KEYS.remove(Handle::new(self.number as u32));
    }
}

pub fn create_key<const KIND: u32>(
    copy: Option<CopyFunction<Handle<KIND>>>,
    delete: Option<DeleteFunction<Handle<KIND>>>,
    extra_state: usize,
) -> Result<c_int> {
    // SAFETY: handles of all kinds are the same transparent word.
    let (copy, delete) = unsafe {
        (
            std::mem::transmute::<Option<CopyFunction<Handle<KIND>>>, Option<CopyFunction<AnyHandle>>>(copy),
            std::mem::transmute::<Option<DeleteFunction<Handle<KIND>>>, Option<DeleteFunction<AnyHandle>>>(
                delete,
            ),
        )
    };
    let entry = |handle: KeyvalHandle| {
        let key = Arc::new(Key { number: handle.bits() as c_int, kind: KIND, copy, delete, extra_state });
        Arc::new(Entry { key: Arc::downgrade(&key), held: Mutex::new(Some(key)) })
    };
    Ok(KEYS.insert_with(entry)?.bits() as c_int)
}

/// Ends the program's use of a key for objects like `like`. While values have the key, it can be freed
/// again: delete callbacks often free their own key.
pub fn free_key<const KIND: u32>(_like: Handle<KIND>, number: c_int) -> Result {
    let entry = KEYS.share(Handle::new(number as u32))?;
    let _key = check_key(entry.key.upgrade(), KIND, number)?;
    *lock(&entry.held) = None;
    Ok(())
}

fn find_key(kind: u32, number: c_int) -> Result<Arc<Key>> {
    let key = lock(&KEYS.share(Handle::new(number as u32))?.held).clone();
    check_key(key, kind, number)
}

fn check_key(key: Option<Arc<Key>>, kind: u32, number: c_int) -> Result<Arc<Key>> {
    let key = key.ok_or_else(|| failure!(MPI_ERR_KEYVAL, "the attribute key {number:#x} has been freed"))?;
    ensure!(key.kind == kind, MPI_ERR_KEYVAL, "the attribute key {number:#x} is for another kind of object");
    Ok(key)
}

/// One object's attributes, oldest first.
pub struct Attributes {
    owner: AnyHandle,
    kind: u32,
    values: Mutex<Vec<(Arc<Key>, usize)>>,
}

impl Attributes {
    pub fn new<const KIND: u32>(owner: Handle<KIND>) -> Self {
        Self { owner: owner.cast(), kind: KIND, values: Mutex::default() }
    }

    /// The key, which may outlive its handle here, and its value.
    fn find(&self, number: c_int) -> Result<(Arc<Key>, Option<usize>)> {
        match lock(&self.values).iter().find(|(key, _)| key.number == number) {
            Some((key, value)) => Ok((key.clone(), Some(*value))),
            None => Ok((find_key(self.kind, number)?, None)),
        }
    }

    pub fn get(&self, number: c_int) -> Result<Option<usize>> {
        Ok(self.find(number)?.1)
    }

    pub fn set(&self, number: c_int, value: usize) -> Result {
        let (key, old) = self.find(number)?;
        old.map_or(Ok(()), |old| self.discard(&key, old))?;
        lock(&self.values).push((key, value));
        Ok(())
    }

    pub fn delete(&self, number: c_int) -> Result {
        let (key, value) = self.find(number)?;
        value.map_or(Ok(()), |value| self.discard(&key, value))
    }

    /// Deletes all, newest first, as `MPI_Finalize` must.
    pub fn clear(&self) -> Result {
        let newest = || lock(&self.values).last().cloned();
        while let Some((key, value)) = newest() {
            self.discard(&key, value)?;
        }
        Ok(())
    }

    /// Gives a duplicate the values that their keys' callbacks pass on.
    pub fn copy_to(&self, duplicate: &Self) -> Result {
        let values = lock(&self.values).clone();
        for (key, value) in values {
            let Some(copy) = key.copy else { continue };
            let (mut copied, mut keep) = (value, 1);
            if !means_dup(copy as usize) {
                // SAFETY: the program registered a function of this type.
                let code =
                    unsafe { copy(self.owner, key.number, key.extra_state, value, &mut copied, &mut keep) };
                check("copy", code)?;
            }
            if keep != 0 {
                lock(&duplicate.values).push((key, copied));
            }
        }
        Ok(())
    }

    fn discard(&self, key: &Key, value: usize) -> Result {
        if let Some(delete) = key.delete {
            // SAFETY: the program registered a function of this type.
            check("delete", unsafe { delete(self.owner, key.number, value, key.extra_state) })?;
        }
        lock(&self.values).retain(|(other, _)| other.number != key.number);
        Ok(())
    }
}

fn check(callback: &str, code: c_int) -> Result {
    match code {
        MPI_SUCCESS => Ok(()),
        _ => Err(Failure::new(
            Code::Exact(code),
            format!("an attribute's {callback} function returned {code}"),
        )),
    }
}
