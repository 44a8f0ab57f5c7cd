//! Makes a window: the ranks tell each other where their parts are, and each maps or registers what it can.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use tagrail_sys::biased::Biased;

use super::{Seat, Window};
use crate::base::{Error, ErrorKind, Result, lock};
use crate::comm::Comm;
use crate::engine::Engine;
use crate::link::Grant;
use crate::link::shm::{NodeMemory, View};
use crate::memory::{Block, Region};
use crate::window::{Control, Home};

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "this rank's `bytes`, at a multiple of `alignment`")]
pub enum Flavor {
    /// The program lends it until the window is freed.
    Create(Region),
    /// The library allocates it. If it `is_shared`, all ranks must be able to map all of it.
    Allocate { bytes: usize, alignment: usize, is_shared: bool },
    /// The same, shared, with each rank's part straight after the last one's. If one rank asks for that, all get it.
    Contiguous { bytes: usize, alignment: usize },
    /// The program attaches it later.
    Dynamic,
}

/// In place of an address in the heap.
const PRIVATE: u64 = u64::MAX;

/// What each rank tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Site {
    /// 0 if it shares no memory.
    node: u64,
    /// Where its words and its memory lie in its heap.
    words: u64,
    memory: u64,
    bytes: u64,
    unit: u64,
}

impl Engine {
    /// A window of the ranks of `comm`, who all call it. This rank's displacements count `unit` bytes.
    ///
    /// A rank whose `wish` is an error takes part all the same, and then all get an error.
    pub fn make_window(&self, comm: &Comm, wish: Result<(Flavor, usize)>) -> Result<Arc<Window>> {
        self.reap_windows();
        let comm = self.dup(comm)?;
        let (flavor, unit) = wish.clone().unwrap_or((Flavor::Dynamic, 1));
        let bytes = match flavor {
            Flavor::Create(region) => region.bytes(),
            Flavor::Allocate { bytes, .. } | Flavor::Contiguous { bytes, .. } => bytes,
            Flavor::Dynamic => 0,
        };
        let wishes = self.census(&comm, &[[bytes, matches!(flavor, Flavor::Contiguous { .. }).into()]])?;
        let total = wishes.iter().fold(0_usize, |total, wish| total.saturating_add(wish[0]));
        let flavor = match flavor {
            Flavor::Allocate { alignment, .. } if wishes.iter().any(|wish| wish[1] == 1) => {
                Flavor::Contiguous { bytes, alignment }
            }
            _ => flavor,
        };
        let words =
            wish.and_then(|_| Block::new(self.heap(), Control::bytes(comm.size()), Control::ALIGNMENT));
        let blocks = words.and_then(|words| {
            let own = match flavor {
                Flavor::Allocate { bytes, alignment, .. } => Some((bytes, alignment)),
                Flavor::Contiguous { alignment, .. } if comm.rank() == 0 => Some((total, alignment)),
                _ => None,
            };
            Ok((
                words.zeroed(),
                own.map(|(bytes, alignment)| Block::new(self.heap(), bytes, alignment)).transpose()?,
            ))
        });
        let (words, own) = self.agree(&comm, blocks)?;

        let memory =
            if let Flavor::Create(region) = flavor { Some(region) } else { own.as_ref().map(Block::region) };
        let place = |region| self.core.door.expose(region).map_or(PRIVATE, |remote| remote.address);
        let node = if self.core.settings.links.shm { self.core.journal.card.node } else { 0 };
        let site = Site {
            node,
            words: place(words.region()),
            memory: memory.map_or(PRIVATE, place),
            bytes: bytes as u64,
            unit: unit as u64,
        };
        let sites = self.census(&comm, &[site])?;
        let (seats, views) =
            self.agree(&comm, self.map_seats(&comm, &sites, flavor, words.region(), memory))?;

        let memory = seats[comm.rank() as usize].memory;
        let is_spread = seats.iter().any(|seat| seat.control.is_none());
        let adapter = self.core.adapter.as_ref().filter(|_| is_spread && bytes > 0);
        let (grant, _registered) = adapter.zip(memory).map(|(adapter, memory)| adapter.grant(memory)).unzip();
        // A rank with no bytes needs no mapping.
        let is_mapped = !is_spread
            && !matches!(flavor, Flavor::Dynamic)
            && sites.iter().all(|site| {
                site.memory != PRIVATE
                    || site.bytes == 0
                    || sites.len() == 1
                    || matches!(flavor, Flavor::Contiguous { .. })
            });
        let (context, home) = (comm.context(), Arc::new(Home::new(words, memory, own)));
        if !is_mapped {
            self.with_lane(context.lane(), |lane| lane.windows.add(context, Arc::clone(&home)))?;
            self.core.served_windows.fetch_add(1, Relaxed);
        }
        // No rank goes on before all serve the window.
        let mut grants = self.census(&comm, &[grant.unwrap_or_default()])?;
        if grants.iter().all(|grant| *grant == Grant::default()) {
            grants = Vec::new();
        }
        let (is_open, calls, epochs) = (false.into(), 0.into(), Biased::new(Default::default()));
        let is_dynamic = matches!(flavor, Flavor::Dynamic);
        let window = Arc::new(Window {
            seats,
            is_open,
            is_mapped,
            is_dynamic,
            calls,
            epochs,
            comm,
            grants,
            _registered,
            home,
            _views: views,
        });
        lock(&self.core.windows).living.insert(context, Arc::downgrade(&window));
        Ok(window)
    }

    /// `outcome`, unless another rank has failed.
    fn agree<T>(&self, comm: &Comm, outcome: Result<T>) -> Result<T> {
        let lacks_memory = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NoMemory);
        let all = self.census(comm, &[u8::from(outcome.is_err()) + u8::from(lacks_memory)])?;
        let value = outcome?;
        let Some(rank) = all.iter().position(|&failure| failure != 0) else { return Ok(value) };
        let kind = if all[rank] > 1 { ErrorKind::NoMemory } else { ErrorKind::Argument };
        Err(Error::new(
            kind,
            format!("rank {rank} of the communicator could not make its part of the window"),
        ))
    }

    /// Each rank's seat, and the views of their memory. `memory` is what this rank has lent or allocated.
    fn map_seats(
        &self,
        comm: &Comm,
        sites: &[Site],
        flavor: Flavor,
        words: Region,
        memory: Option<Region>,
    ) -> Result<(Box<[Seat]>, Vec<View>)> {
        let (me, mut views) = (comm.rank() as usize, Vec::new());
        let node = NodeMemory { door: Arc::clone(&self.core.door), boot: Arc::clone(&self.core.boot) };
        let view = |rank: usize, address, bytes| node.view(comm.group().peer(rank as u32)?, address, bytes);
        let is_near = |rank: usize| rank == me || sites[rank].node != 0 && sites[rank].node == sites[me].node;
        let is_shared =
            matches!(flavor, Flavor::Contiguous { .. } | Flavor::Allocate { is_shared: true, .. });
        if is_shared && !(0..sites.len()).all(is_near) {
            let message = "a shared window needs ranks that are on one node, with shm in TAGRAIL_LINKS";
            return Err(Error::new(ErrorKind::Sharing, message));
        }
        let mut map = |rank: usize, bytes: u64| match sites[rank].memory {
            _ if rank == me => Ok(memory),
            address if address != PRIVATE && is_near(rank) => {
                view(rank, address, bytes as usize).map(|view| Some(views.push_mut(view).region()))
            }
            _ => Ok(None),
        };
        let is_contiguous = matches!(flavor, Flavor::Contiguous { .. });
        let mut rest = if is_contiguous { map(0, sites.iter().map(|site| site.bytes).sum())? } else { None };
        let seat = |(rank, site): (usize, &Site)| {
            let (bytes, unit) = (site.bytes as usize, site.unit as usize);
            let memory = match &mut rest {
                Some(rest) => {
                    Some(std::mem::replace(rest, rest.part(bytes, rest.bytes() - bytes)).part(0, bytes))
                }
                None => map(rank, site.bytes)?,
            };
            let view = (rank != me && is_near(rank))
                .then(|| view(rank, site.words, words.bytes()).map(Box::new))
                .transpose()?;
            let control =
                view.as_deref().map(View::region).or((rank == me).then_some(words)).map(Control::new);
            Ok(Seat { memory, control, view, bytes, unit, state: 0.into() })
        };
        let seats = sites.iter().enumerate().map(seat).collect::<Result<_>>()?;
        Ok((seats, views))
    }
}
