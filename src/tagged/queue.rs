//! A queue in order of arrival that can also find the oldest entry with a given key, in constant time.
//!
//! Each of its *ways* files entries under another key. A way's index is built only when a search needs it,
//! so traffic that matches in order never hashes. The buckets are lists through the entries themselves, in
//! order of arrival, so that removing one needs no search.

const NONE: u32 = u32::MAX;
/// A queue that has drained keeps room for this many entries.
const KEPT_ENTRIES: usize = 1 << 14;

/// What entries are filed under: a hash, whose top bits are the best, and one of 8 classes.
#[derive(Clone, Copy)]
pub struct Key {
    pub hash: u64,
    pub class: u8,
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
    /// Its bucket in each way, and its neighbours there.
    filed: [(u32, Links); WAYS],
}

#[derive(Default)]
struct Way {
    /// Each bucket's ends, as the neighbours of a place before the oldest and after the newest. Their number
    /// is a power of two, and no less than that of the filed entries.
    buckets: Vec<Links>,
    entries: u32,
    /// Entries that arrived before this are filed.
    filed_until: u64,
    /// A bit for each class that has been filed since the index was last empty.
    classes: u8,
}

impl Way {
    #[inline]
    fn bucket(&self, key: Key) -> u32 {
        (((key.hash >> 32) * self.buckets.len() as u64) >> 32) as u32
    }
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

    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// Adds the newest entry.
    #[inline(always)]
    pub fn push(&mut self, value: T) -> Place {
        if !self.has_room() {
            self.grow();
        }
        let (place, nodes) = (self.free, &mut self.nodes[..]);
        let (older, arrival) = (std::mem::replace(&mut self.newest, place), self.arrivals);
        let node = &mut nodes[place as usize];
        self.free = node.all.newer;
        // A free node holds no value, so there is nothing to drop.
        std::mem::forget(node.value.replace(value));
        (node.arrival, node.all) = (arrival, Links { older, newer: NONE });
        match nodes.get_mut(older as usize) {
            Some(older) => older.all.newer = place,
            None => self.oldest = place,
        }
        self.arrivals = arrival + 1;
        self.len += 1;
        Place(place)
    }

    /// Whether the next entry takes no more memory.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        (self.free as usize) < self.nodes.len()
    }

    #[cold]
    fn grow(&mut self) {
        self.free = self.nodes.len() as u32;
        self.nodes.push(Node { value: None, arrival: 0, all: UNLINKED, filed: [(0, UNLINKED); WAYS] });
    }

    #[inline(always)]
    pub fn get(&self, place: Place) -> &T {
        self.nodes[place.0 as usize].value.as_ref().expect("the entry is there")
    }

    #[inline(always)]
    pub fn remove(&mut self, place: Place) -> T {
        self.remove_with(place, |value| value.take().expect("the entry is there"))
    }

    /// Removes an entry without moving it.
    #[inline(always)]
    pub fn discard(&mut self, place: Place) {
        self.remove_with(place, |value| *value = None);
    }

    #[inline(always)]
    fn remove_with<U>(&mut self, Place(place): Place, empty: impl FnOnce(&mut Option<T>) -> U) -> U {
        if self.nodes[place as usize].arrival < self.filed_until {
            self.unfile(place);
        }
        let node = &mut self.nodes[place as usize];
        let (value, links) = (empty(&mut node.value), node.all);
        node.all.newer = std::mem::replace(&mut self.free, place);
        self.close_gap(links);
        value
    }

    /// Removes the oldest entry if it passes `test` and is in no index.
    #[inline(always)]
    pub fn take_oldest_if(&mut self, test: impl FnOnce(&T) -> bool) -> Option<T> {
        let place = self.oldest;
        let node = self.nodes.get_mut(place as usize).filter(|node| node.arrival >= self.filed_until)?;
        let value = if test(node.value.as_ref()?) { node.value.take() } else { return None };
        let newer = std::mem::replace(&mut node.all.newer, std::mem::replace(&mut self.free, place));
        self.close_gap(Links { older: NONE, newer });
        value
    }

    #[inline(always)]
    fn close_gap(&mut self, Links { older, newer }: Links) {
        let nodes = &mut self.nodes[..];
        let is_large = nodes.len() > KEPT_ENTRIES;
        self.len -= 1;
        match older {
            NONE => self.oldest = newer,
            _ => nodes[older as usize].all.newer = newer,
        }
        match nodes.get_mut(newer as usize) {
            Some(newer) => newer.all.older = older,
            None if older == NONE && is_large => self.shrink(),
            None => self.newest = older,
        }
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

    /// The entries that [`file`](Self::file) put under `key`, oldest first, and now and then another.
    #[inline]
    pub fn filed_under(&self, way: usize, key: Key) -> impl Iterator<Item = (Place, &T)> {
        let oldest = self.ways[way].buckets[self.ways[way].bucket(key) as usize].newer;
        self.follow(oldest, move |node| node.filed[way].1)
    }

    #[inline]
    pub fn is_older(&self, one: Place, other: Place) -> bool {
        self.nodes[one.0 as usize].arrival < self.nodes[other.0 as usize].arrival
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
        let index = &mut self.ways[way];
        if index.buckets.len() < 2 * self.len as usize {
            *index = Way {
                buckets: vec![UNLINKED; (4 * self.len as usize).next_power_of_two()],
                ..Way::default()
            };
        }
        let mut place = self.oldest;
        if index.entries == 0 {
            index.classes = 0;
        } else {
            let mut older = self.newest;
            place = NONE;
            while let Some(node) =
                self.nodes.get(older as usize).filter(|node| node.arrival >= index.filed_until)
            {
                (place, older) = (older, node.all.older);
            }
        }
        while let Some(node) = self.nodes.get_mut(place as usize) {
            let key = node.value.as_ref().expect("the entry is there").key(way);
            index.classes |= 1 << key.class;
            let bucket = index.bucket(key);
            let ends = &mut index.buckets[bucket as usize];
            let older = std::mem::replace(&mut ends.older, place);
            node.filed[way] = (bucket, Links { older, newer: NONE });
            let next = node.all.newer;
            self.nodes.get_mut(older as usize).map_or(ends, |older| &mut older.filed[way].1).newer = place;
            place = next;
        }
        (index.entries, index.filed_until, self.filed_until) = (self.len, self.arrivals, self.arrivals);
    }

    #[inline(never)]
    fn unfile(&mut self, place: u32) {
        for (way, index) in self.ways.iter_mut().enumerate() {
            let node = &self.nodes[place as usize];
            if node.arrival < index.filed_until {
                let (bucket, Links { older, newer }) = node.filed[way];
                let ends = &mut index.buckets[bucket as usize];
                self.nodes
                    .get_mut(older as usize)
                    .map_or(&mut *ends, |older| &mut older.filed[way].1)
                    .newer = newer;
                self.nodes.get_mut(newer as usize).map_or(ends, |newer| &mut newer.filed[way].1).older =
                    older;
                index.entries -= 1;
            }
        }
    }
}
