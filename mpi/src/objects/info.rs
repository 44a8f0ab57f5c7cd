//! Info objects: keys and values, in the order in which the keys were first set.

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::sync::{LazyLock, Mutex, MutexGuard};

use super::registry::Registry;
use super::{library, lock};
use crate::abi::*;
use crate::failure::{Result, ensure};

static INFOS: Registry<Mutex<Info>, InfoHandle> = Registry::new("info object", MPI_ERR_INFO, MPI_INFO_NULL);
static ENVIRONMENT: LazyLock<Mutex<Info>> = LazyLock::new(|| Mutex::new(Info::environment()));

#[derive(Clone, Default)]
pub struct Info(Vec<(Vec<u8>, Vec<u8>)>);

impl Info {
    /// What `MPI_INFO_ENV` holds.
    pub fn environment() -> Self {
        let mut info = Self::default();
        let mut words = env::args_os().map(OsStringExt::into_vec);
        let known = [
            ("command", words.next()),
            ("argv", Some(words.collect::<Vec<_>>().join(&b' '))),
            ("maxprocs", library::engine().ok().map(|engine| engine.size().to_string().into())),
            ("host", Some(library::host_name())),
            ("wdir", env::current_dir().ok().map(|folder| folder.into_os_string().into_vec())),
        ];
        for (key, value) in known {
            if let Some(value) = value.filter(|value| (1..MPI_MAX_INFO_VAL as usize).contains(&value.len())) {
                info.set(key.as_bytes(), &value);
            }
        }
        info
    }

    pub fn register(self) -> Result<InfoHandle> {
        INFOS.insert(Mutex::new(self))
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.iter().map(|(key, _)| &key[..])
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.position(key).map(|position| &self.0[position].1[..])
    }

    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        match self.position(key) {
            Some(position) => self.0[position].1 = value.into(),
            None => self.0.push((key.into(), value.into())),
        }
    }

    /// Whether the key was there.
    pub fn delete(&mut self, key: &[u8]) -> bool {
        self.position(key).map(|position| self.0.remove(position)).is_some()
    }

    fn position(&self, key: &[u8]) -> Option<usize> {
        self.keys().position(|known| known == key)
    }
}

impl InfoHandle {
    pub fn get(self) -> Result<MutexGuard<'static, Info>> {
        Ok(lock(if self == MPI_INFO_ENV { &ENVIRONMENT } else { INFOS.get(self)? }))
    }

    /// Checks an argument that may be `MPI_INFO_NULL`, and whose hints change nothing.
    pub fn check_hints(self) -> Result {
        if self == MPI_INFO_NULL { Ok(()) } else { self.get().map(drop) }
    }

    pub fn free(self) -> Result {
        ensure!(self != MPI_INFO_ENV, MPI_ERR_INFO, "MPI_INFO_ENV cannot be freed");
        INFOS.remove(self).map(drop)
    }
}
