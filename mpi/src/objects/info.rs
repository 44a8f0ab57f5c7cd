//! Info objects: keys and values, in the order in which the keys were first set.

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::sync::{LazyLock, Mutex, MutexGuard};

use tagrail::boot::Origin;
use tagrail::engine::Engine;

use super::registry::Registry;
use super::session::Session;
use super::{library, lock};
use crate::abi::*;
use crate::failure::{Result, ensure};

static INFOS: Registry<Mutex<Info>, InfoHandle> = Registry::new("info object", MPI_ERR_INFO, MPI_INFO_NULL);
static ENVIRONMENT: LazyLock<Mutex<Info>> = LazyLock::new(|| Mutex::new(Info::environment(Vec::new())));

const KINDS_KEY: &str = "mpi_memory_alloc_kinds";
const USUAL_KINDS: &str = "mpi,system";

#[derive(Clone, Default)]
pub struct Info(Vec<(Vec<u8>, Vec<u8>)>);

/// The keys must differ.
impl<K: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.as_ref().into(), value.as_ref().into())).collect())
    }
}

impl Info {
    /// How the process was started. Without `words`, its own command line counts.
    pub fn environment(words: Vec<Vec<u8>>) -> Self {
        let words =
            if words.is_empty() { env::args_os().map(OsStringExt::into_vec).collect() } else { words };
        // The launcher's variables, unlike the engine, are there before and after MPI.
        let size = match Origin::find(|name| env::var(name).ok()) {
            Ok(Origin::Socket { size, .. }) => Some(size),
            Ok(Origin::Alone) => Some(1),
            _ => library::engine().ok().map(Engine::size),
        };
        let known = [
            ("command", words.first().cloned()),
            ("argv", words.get(1..).map(|words| words.join(&b' '))),
            ("maxprocs", size.map(|size| size.to_string().into())),
            ("host", Some(library::host_name())),
            ("arch", Some(env::consts::ARCH.into())),
            ("wdir", env::current_dir().ok().map(|folder| folder.into_os_string().into_vec())),
        ];
        let fits = |value: &Vec<u8>| (1..MPI_MAX_INFO_VAL as usize).contains(&value.len());
        let known = known.into_iter().filter_map(|(key, value)| Some((key, value.filter(fits)?)));
        known.collect::<Self>().with_memory_kinds(None)
    }

    /// Adds the kinds of memory that buffers may lie in, in `session` or else in the world model.
    pub fn with_memory_kinds(mut self, session: Option<&Session>) -> Self {
        let kinds = session.map_or(USUAL_KINDS, |session| &session.memory_kinds);
        self.set(KINDS_KEY.as_bytes(), kinds.as_bytes());
        self
    }

    /// The supported kinds of memory that these hints ask for, as they spell them, and the usual ones if they fit.
    pub fn granted_memory_kinds(&self) -> String {
        let is_supported = |kind: &&str| match kind.to_ascii_lowercase().split(':').collect::<Vec<_>>()[..] {
            ["mpi", ref restrictors @ ..] => {
                restrictors.iter().all(|it| ["alloc_mem", "win_allocate", "win_allocate_shared"].contains(it))
            }
            ref words => words == ["system"],
        };
        let asked = self.text(KINDS_KEY).unwrap_or_default().split(',').map(str::trim);
        let mut kinds: Vec<_> = asked.filter(is_supported).collect();
        for usual in USUAL_KINDS.split(',') {
            if !kinds.contains(&usual) && kinds.join(",").len() + 1 + usual.len() < MPI_MAX_INFO_VAL as usize
            {
                kinds.push(usual);
            }
        }
        kinds.join(",")
    }

    /// A hint's value, less the blanks around it.
    pub fn text(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.get(key.as_bytes())?).ok().map(str::trim)
    }

    /// What the start of memory that is allocated with these hints must be a multiple of.
    pub fn alignment(&self) -> usize {
        const CACHE_LINE: usize = 64;
        let hint = self.text("mpi_minimum_memory_alignment").and_then(|text| text.parse::<usize>().ok());
        hint.filter(|hint| hint.is_power_of_two()).unwrap_or(0).max(CACHE_LINE)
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

    /// A copy of an argument that may be `MPI_INFO_NULL`.
    pub fn hints(self) -> Result<Info> {
        if self == MPI_INFO_NULL { Ok(Info::default()) } else { Ok(self.get()?.clone()) }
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
