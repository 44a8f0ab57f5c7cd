//! The registration cache: what was registered for a stretch of memory, for as long as it keeps its pages.

use std::ops::Range;

use tagrail_sys::areas::Areas;

use super::{Region, Watch};

/// The most entries, and the most bytes that they pin.
const ENTRIES: usize = 1024;
const PINNED_BYTES: usize = 1 << 30;
/// A watched mapping no longer merges with new neighbours, and Linux allows a process only 65,530. So past
/// this many, no more are watched.
const MOST_AREAS: usize = 8192;
const MISSES_PER_COUNT: u32 = 1024;

/// Registrations of type `T`, least recently used first.
pub struct Cache<T> {
    entries: Vec<Entry<T>>,
    watching: Option<(&'static Watch, Areas)>,
    changes_seen: usize,
    misses: u32,
    has_many_areas: bool,
}

struct Entry<T> {
    addresses: Range<usize>,
    /// Otherwise the device follows the page tables, and the entry cannot go stale.
    is_pinned: bool,
    value: T,
}

impl<T: Clone> Cache<T> {
    /// An empty cache. With no `watch`, it takes nothing that is pinned.
    pub fn new(watch: Option<&'static Watch>) -> Self {
        let watching = watch.and_then(|watch| Some((watch, Areas::new().ok()?)));
        Self { entries: Vec::new(), watching, changes_seen: 0, misses: 0, has_many_areas: false }
    }

    /// An entry that `suits`, covers `region`, and is certain to lead to the pages that are there now.
    pub fn find(&mut self, region: Region, suits: impl Fn(&T) -> bool) -> Option<T> {
        let wanted = addresses(region);
        let serves = |entry: &Entry<T>| contains(&entry.addresses, &wanted) && suits(&entry.value);
        self.prune();
        if self.entries.iter().any(|entry| entry.is_pinned && serves(entry)) {
            if !self.watching.as_ref().is_some_and(|(watch, _)| watch.is_intact(&wanted)) {
                self.forget(&wanted);
            }
            self.prune();
        }
        let place = self.entries.iter().rposition(serves)?;
        self.entries[place..].rotate_left(1);
        self.entries.last().map(|entry| entry.value.clone())
    }

    /// Starts to watch `region`, and says whether a pin of it that is made afterwards may be kept.
    ///
    /// The pin must be for writing, or it could hold a page that the next write replaces. It must cover no
    /// more than `region`, since `madvise` reports before it acts, and only memory on loan is safe from it.
    pub fn watch(&mut self, region: Region) -> bool {
        let Some((watch, areas)) = &mut self.watching else { return false };
        let (watch, mut wanted) = (*watch, addresses(region));
        self.misses = self.misses.wrapping_add(1);
        if self.misses.is_multiple_of(MISSES_PER_COUNT) {
            self.has_many_areas = areas.all().map_or(true, |mut all| all.nth(MOST_AREAS).is_some());
        }
        if self.has_many_areas || region.bytes() > PINNED_BYTES {
            return false;
        }
        while !wanted.is_empty() {
            // Any process can take the pages of a file or of shared memory, and nothing reports that.
            let area = self.watching.as_mut().and_then(|(_, areas)| areas.at(wanted.start));
            let Some(area) = area.filter(|area| area.is_own).map(|area| area.addresses) else { return false };
            // `shmat` replaces a mapping with no report. Watching the successor would hide that.
            let older = self.entries.iter().find(|entry| entry.is_pinned && overlap(&entry.addresses, &area));
            let address = older.map(|entry| entry.addresses.start.max(area.start));
            if address.is_some_and(|address| !watch.is_intact(&(address..address + 1))) {
                self.forget(&area);
            }
            // All of it: a part would split the mapping, and the program's `mremap` of the whole would fail.
            if watch.userfault.watch(&area).is_err() {
                return false;
            }
            wanted.start = area.end;
        }
        self.prune();
        true
    }

    /// Keeps `value`, in place of the entries inside `region` that it `replaces`. If `is_pinned`,
    /// [`Self::watch`] must have allowed it.
    pub fn keep(&mut self, region: Region, is_pinned: bool, value: T, replaces: impl Fn(&T) -> bool) {
        let addresses = addresses(region);
        self.entries.retain(|entry| !(contains(&addresses, &entry.addresses) && replaces(&entry.value)));
        self.entries.push(Entry { addresses, is_pinned, value });
        let pinned = |entry: &Entry<T>| if entry.is_pinned { entry.addresses.len() } else { 0 };
        let mut bytes: usize = self.entries.iter().map(pinned).sum();
        while self.entries.len() > ENTRIES || bytes > PINNED_BYTES {
            bytes -= pinned(&self.entries.remove(0));
        }
    }

    /// Drops the pinned entry that `is_idle` and was used longest ago, and says whether there was one.
    pub fn evict(&mut self, is_idle: impl Fn(&T) -> bool) -> bool {
        let place = self.entries.iter().position(|entry| entry.is_pinned && is_idle(&entry.value));
        place.map(|place| self.entries.remove(place)).is_some()
    }

    /// Drops the entries whose memory is known to have changed.
    pub fn prune(&mut self) {
        let Some(&(watch, _)) = self.watching.as_ref() else { return };
        while let Some(change) = watch.next_change(&mut self.changes_seen) {
            self.forget(&change);
        }
    }

    fn forget(&mut self, addresses: &Range<usize>) {
        self.entries.retain(|entry| !(entry.is_pinned && overlap(&entry.addresses, addresses)));
    }
}

fn addresses(region: Region) -> Range<usize> {
    region.start().addr()..region.start().addr() + region.bytes()
}

fn contains(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}
