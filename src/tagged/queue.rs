//! A queue in order of arrival that can also find the oldest entry with a given key, in constant time.
//!
//! Each of its *ways* files entries under another key. A way's index is built only when a search needs it,
//! so traffic that matches in order never hashes.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

const NONE: u32 = u32::MAX;
/// A queue that has drained keeps room for this many entries.
const KEPT_ENTRIES: usize = 1 << 14;

/// What entries are filed under. `class` says which of the other fields count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub context: u64,
    pub tag: u64,
    pub source: u32,
    pub class: u8,
}

impl std::hash::Hash for Key {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let rest = self.context.rotate_left(24) ^ u64::from(self.source) << 3 ^ u64::from(self.class);
        state.write_u128(u128::from(self.tag) << 64 | u128::from(rest));
    }
}

/// An entry with a key for each way.
pub trait Filed {
    fn key(&self, way: usize) -> Key;
}

/// Where an entry is, until it is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(u32);

#[derive(Clone, Copy)]
struct Links {
    older: u32,
    newer: u32,
}

const UNLINKED: Links = Links { older: NONE, newer: NONE };

struct Node<T, const WAYS: usize> {
    value: Option<T>,
    arrival: u64,
    /// Among all entries; in a free node, `newer` is the next free one.
    all: Links,
    alike: [Links; WAYS],
}

#[derive(Default)]
struct Way {
    /// The oldest and the newest entry with each key.
    chains: HashMap<Key, (u32, u32), foldhash::fast::FixedState>,
    /// Entries that arrived before this are filed.
    filed_until: u64,
    /// A bit for each class that has been filed since the index was last empty.
    classes: u8,
}

pub struct Queue<T, const WAYS: usize> {
    nodes: Vec<Node<T, WAYS>>,
    oldest: u32,
    newest: u32,
    free: u32,
    len: u32,
    arrivals: u64,
    /// The greatest `filed_until`.
    filed_until: u64,
    ways: [Way; WAYS],
}

impl<T, const WAYS: usize> Default for Queue<T, WAYS> {
    fn default() -> Self {
        let ways = std::array::from_fn(|_| Way::default());
        Self {
            nodes: Vec::new(),
            oldest: NONE,
            newest: NONE,
            free: NONE,
            len: 0,
            arrivals: 0,
            filed_until: 0,
            ways,
        }
    }
}

impl<T: Filed, const WAYS: usize> Queue<T, WAYS> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Adds the newest entry.
    #[inline(always)]
    pub fn push(&mut self, value: T) -> Place {
        if self.free == NONE {
            self.grow();
        }
        let place = self.free;
        let node = &mut self.nodes[place as usize];
        self.free = node.all.newer;
        // A free node holds no value, so there is nothing to drop.
        std::mem::forget(node.value.replace(value));
        node.arrival = self.arrivals;
        node.all = Links { older: self.newest, newer: NONE };
        match self.nodes.get_mut(self.newest as usize) {
            Some(newest) => newest.all.newer = place,
            None => self.oldest = place,
        }
        self.newest = place;
        self.arrivals += 1;
        self.len += 1;
        Place(place)
    }

    #[cold]
    fn grow(&mut self) {
        self.free = self.nodes.len() as u32;
        self.nodes.push(Node { value: None, arrival: 0, all: UNLINKED, alike: [UNLINKED; WAYS] });
    }

    #[inline(always)]
    pub fn get(&self, place: Place) -> &T {
        self.nodes[place.0 as usize].value.as_ref().expect("the entry is there")
    }

    #[inline(always)]
    pub fn remove(&mut self, Place(place): Place) -> T {
        if self.nodes[place as usize].arrival < self.filed_until {
            self.unfile(place);
        }
        let node = &mut self.nodes[place as usize];
        let Links { older, newer } = node.all;
        node.all.newer = std::mem::replace(&mut self.free, place);
        let value = node.value.take().expect("the entry is there");
        match self.nodes.get_mut(older as usize) {
            Some(older) => older.all.newer = newer,
            None => self.oldest = newer,
        }
        match self.nodes.get_mut(newer as usize) {
            Some(newer) => newer.all.older = older,
            None => self.newest = older,
        }
        self.len -= 1;
        if self.nodes.len() > KEPT_ENTRIES && self.len == 0 {
            self.shrink();
        }
        value
    }

    #[cold]
    fn shrink(&mut self) {
        *self = Self::default();
    }

    #[inline(always)]
    pub fn oldest(&self) -> Option<(Place, &T)> {
        Some((Place(self.oldest), self.nodes.get(self.oldest as usize)?.value.as_ref()?))
    }

    /// Every entry, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Place, &T)> {
        self.follow(self.oldest, |node| node.all)
    }

    /// Brings the index of `way` up to date, and says which classes it may hold.
    #[inline]
    pub fn file(&mut self, way: usize) -> u8 {
        if self.ways[way].filed_until != self.arrivals {
            self.file_newcomers(way);
        }
        self.ways[way].classes
    }

    /// The entries that [`file`](Self::file) put under `key`, oldest first.
    #[inline]
    pub fn filed_under(&self, way: usize, key: Key) -> impl Iterator<Item = (Place, &T)> {
        let oldest = self.ways[way].chains.get(&key).map_or(NONE, |&(oldest, _)| oldest);
        self.follow(oldest, move |node| node.alike[way])
    }

    /// Smaller for older entries.
    #[inline]
    pub fn arrival(&self, place: Place) -> u64 {
        self.nodes[place.0 as usize].arrival
    }

    #[inline]
    fn follow(
        &self,
        mut place: u32,
        links: impl Fn(&Node<T, WAYS>) -> Links,
    ) -> impl Iterator<Item = (Place, &T)> {
        std::iter::from_fn(move || {
            let node = self.nodes.get(place as usize)?;
            Some((Place(std::mem::replace(&mut place, links(node).newer)), node.value.as_ref()?))
        })
    }

    fn file_newcomers(&mut self, way: usize) {
        let Way { chains, filed_until, classes } = &mut self.ways[way];
        let (mut place, mut older) = (NONE, self.newest);
        while let Some(node) = self.nodes.get(older as usize).filter(|node| node.arrival >= *filed_until) {
            (place, older) = (older, node.all.older);
        }
        if chains.is_empty() {
            *classes = 0;
        }
        while let Some(node) = self.nodes.get_mut(place as usize) {
            let key = node.value.as_ref().expect("the entry is there").key(way);
            *classes |= 1 << key.class;
            let chain = chains.entry(key).or_insert((place, NONE));
            let older = std::mem::replace(&mut chain.1, place);
            node.alike[way] = Links { older, newer: NONE };
            let next = node.all.newer;
            if let Some(older) = self.nodes.get_mut(older as usize) {
                older.alike[way].newer = place;
            }
            place = next;
        }
        (*filed_until, self.filed_until) = (self.arrivals, self.arrivals);
    }

    #[inline(never)]
    fn unfile(&mut self, place: u32) {
        for (way, Way { chains, filed_until, .. }) in self.ways.iter_mut().enumerate() {
            let node = &self.nodes[place as usize];
            if node.arrival >= *filed_until {
                continue;
            }
            let Links { older, newer } = node.alike[way];
            if older == NONE || newer == NONE {
                let key = node.value.as_ref().expect("the entry is there").key(way);
                let Entry::Occupied(mut chain) = chains.entry(key) else { unreachable!("it was filed") };
                match (older, newer) {
                    (NONE, NONE) => _ = chain.remove(),
                    (NONE, _) => chain.get_mut().0 = newer,
                    _ => chain.get_mut().1 = older,
                }
            }
            if let Some(older) = self.nodes.get_mut(older as usize) {
                older.alike[way].newer = newer;
            }
            if let Some(newer) = self.nodes.get_mut(newer as usize) {
                newer.alike[way].older = older;
            }
        }
    }
}
