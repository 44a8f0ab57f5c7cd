//! A table by peer whose memory follows the peers in use, not the size of the job.

use super::Peer;

const PAGE: usize = 64;

type Page<T> = [Option<Box<T>>; PAGE];

/// Maps peers to values in three loads, with no hashing.
#[derive(Debug)]
pub struct PeerMap<T> {
    pages: Vec<Option<Box<Page<T>>>>,
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { pages: Vec::new() }
    }
}

impl<T> PeerMap<T> {
    /// The peer's value.
    #[inline]
    pub fn get(&self, peer: Peer) -> Option<&T> {
        self.pages.get(peer.0 as usize / PAGE)?.as_ref()?[peer.0 as usize % PAGE].as_deref()
    }

    /// The peer's value.
    #[inline]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut T> {
        self.place(peer)?.as_deref_mut()
    }

    /// The peer's value, made first if there is none.
    #[inline]
    pub fn get_or_insert_with(&mut self, peer: Peer, make: impl FnOnce() -> T) -> &mut T {
        if self.get(peer).is_none() {
            self.insert(peer, make());
        }
        self.get_mut(peer).expect("it was just inserted")
    }

    /// Sets the peer's value.
    #[cold]
    pub fn insert(&mut self, peer: Peer, value: T) {
        let page = peer.0 as usize / PAGE;
        if self.pages.len() <= page {
            self.pages.resize_with(page + 1, || None);
        }
        let page = self.pages[page].get_or_insert_with(|| Box::new([const { None }; PAGE]));
        page[peer.0 as usize % PAGE] = Some(Box::new(value));
    }

    /// Takes the peer's value out.
    pub fn remove(&mut self, peer: Peer) -> Option<T> {
        self.place(peer)?.take().map(|value| *value)
    }

    /// Every peer and its value, by rank.
    pub fn iter(&self) -> impl Iterator<Item = (Peer, &T)> {
        let pages = self.pages.iter().enumerate().filter_map(|(number, page)| Some((number, page.as_ref()?)));
        pages.flat_map(|(number, page)| {
            let entries = (number * PAGE..).zip(page.iter());
            entries.filter_map(|(rank, value)| Some((Peer(rank as u32), value.as_deref()?)))
        })
    }

    #[inline]
    fn place(&mut self, peer: Peer) -> Option<&mut Option<Box<T>>> {
        Some(&mut self.pages.get_mut(peer.0 as usize / PAGE)?.as_mut()?[peer.0 as usize % PAGE])
    }
}
