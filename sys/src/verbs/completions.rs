//! Completion queues and shared receive queues of libibverbs.

use std::io;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use super::library::*;

use super::handle::{Handle, check};
use super::values::BATCH;
use super::{Batch, Completion, CompletionQueue, Piece, ReceiveQueue, Status, SystemDevice};

/// A completion queue.
pub struct Completions(pub(super) Arc<Handle<ibv_cq>>);

impl Completions {
    pub(super) fn new(device: &SystemDevice, entries: u32, tag: usize) -> io::Result<Self> {
        let tag = ptr::without_provenance_mut(tag);
        // SAFETY: the queue depends on the channel, which keeps the context open.
        let queue = unsafe {
            let raw = ibv_create_cq(device.context.get(), entries as i32, tag, device.channel.get(), 0);
            Handle::new(raw, ibv_destroy_cq, [Some(device.channel.clone()), None])?
        };
        Ok(Self(Arc::new(queue)))
    }
}

impl CompletionQueue for Completions {
    #[inline]
    fn poll(&mut self, batch: &mut Batch) -> io::Result<()> {
        let mut entries = [const { MaybeUninit::<ibv_wc>::uninit() }; BATCH];
        let room = batch.remaining_capacity() as i32;
        // SAFETY: the queue is alive, and `entries` holds a whole batch.
        let count = unsafe { ibv_poll_cq(self.0.get(), room, entries.as_mut_ptr().cast()) };
        let count = usize::try_from(count).map_err(|_| io::Error::other("its completion queue failed"))?;
        for entry in entries[..count].iter().map(MaybeUninit::as_ptr) {
            // SAFETY: each field is read only where ibv_poll_cq(3) says that it is filled.
            unsafe {
                let (id, pair, status) = ((*entry).wr_id, (*entry).qp_num, Status((*entry).status));
                let mut completion = Completion { id, pair, status, bytes: 0, note: None };
                if status == Status::SUCCESS && (*entry).opcode == ibv_wc_opcode::IBV_WC_RECV {
                    completion.bytes = (*entry).byte_len;
                    if (*entry).wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0 {
                        completion.note =
                            Some(u32::from_be((*entry).imm_data_invalidated_rkey_union.imm_data));
                    }
                }
                batch.push(completion);
            }
        }
        Ok(())
    }

    fn arm(&mut self) -> io::Result<()> {
        // SAFETY: the queue is alive.
        check(unsafe { ibv_req_notify_cq(self.0.get(), 0) })
    }
}

/// A shared receive queue, with room for a chain of work requests.
pub struct Receives {
    pub(super) queue: Arc<Handle<ibv_srq>>,
    chain: Vec<(ibv_recv_wr, ibv_sge)>,
}

// SAFETY: the chain's pointers lead only into the chain.
unsafe impl Send for Receives {}

impl Receives {
    pub(super) fn new(device: &SystemDevice, entries: u32, tag: usize) -> io::Result<Self> {
        let mut attributes = ibv_srq_init_attr {
            srq_context: ptr::without_provenance_mut(tag),
            attr: ibv_srq_attr { max_wr: entries, max_sge: 1, srq_limit: 0 },
        };
        // SAFETY: the queue depends on the domain alone.
        let queue = unsafe {
            let raw = ibv_create_srq(device.domain.get(), &mut attributes);
            Handle::new(raw, ibv_destroy_srq, [Some(device.domain.clone()), None])?
        };
        Ok(Self { queue: Arc::new(queue), chain: Vec::with_capacity(entries as usize) })
    }
}

impl ReceiveQueue for Receives {
    fn post(&mut self, buffers: impl Iterator<Item = (u64, Piece)>) -> io::Result<()> {
        self.chain.clear();
        self.chain.extend(buffers.map(|(wr_id, piece)| {
            (ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list: ptr::null_mut(), num_sge: 1 }, piece.into())
        }));
        let mut first = ptr::null_mut();
        for (request, piece) in self.chain.iter_mut().rev() {
            (request.next, request.sg_list) = (first, piece);
            first = request;
        }
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: the chain is whole, and the provider copies it during the call.
        check(unsafe { ibv_post_srq_recv(self.queue.get(), first, &mut ptr::null_mut()) })
    }

    fn set_limit(&mut self, buffers: u32) -> io::Result<()> {
        let mut attributes = ibv_srq_attr { max_wr: 0, max_sge: 0, srq_limit: buffers };
        let mask = ibv_srq_attr_mask::IBV_SRQ_LIMIT.0 as i32;
        // SAFETY: the queue is alive.
        check(unsafe { ibv_modify_srq(self.queue.get(), &mut attributes, mask) })
    }
}

impl From<Piece> for ibv_sge {
    #[inline]
    fn from(piece: Piece) -> Self {
        Self { addr: piece.address, length: piece.bytes, lkey: piece.key }
    }
}
