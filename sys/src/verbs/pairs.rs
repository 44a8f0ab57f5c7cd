//! Queue pairs of libibverbs: their state changes, and posting to them.

use std::io;
use std::ptr;

use super::library::{ibv_qp_attr_mask as Mask, *};
use rdma_mummy_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_INIT, IBV_QPS_RESET, IBV_QPS_RTR, IBV_QPS_RTS};

use super::completions::{Completions, Receives};
use super::handle::{Blank, Handle, Parent, check};
use super::{Connect, DatagramPair, PairShape, Path, Piece, ReliablePair, SystemDevice, Work};

/// Keeps other programs' datagrams out. Keys with the top bit set need privileges.
const QUEUE_KEY: u32 = 0x5461_6772;
/// A sender that found no buffer waits 0.64 ms.
const NOT_READY_TIMER: u8 = 12;
const NOT_READY_RETRY_FOR_EVER: u8 = 7;
const HOP_LIMIT: u8 = 64;

pub(super) fn address(path: &Path) -> ibv_ah_attr {
    let mut address =
        ibv_ah_attr { dlid: path.lid, port_num: path.port, sl: path.service_level, ..Blank::blank() };
    if let Some((index, gid)) = path.global {
        (address.is_global, address.grh.traffic_class) = (1, path.traffic_class);
        (address.grh.sgid_index, address.grh.dgid, address.grh.hop_limit) =
            (index, ibv_gid { raw: gid }, HOP_LIMIT);
    }
    address
}

/// What both kinds of queue pair share. The work request is built once, and each post fills in the rest.
struct Pair {
    handle: Handle<ibv_qp>,
    request: ibv_send_wr,
}

// SAFETY: the request's pointers are set anew before each use.
unsafe impl Send for Pair {}

impl Pair {
    /// `parent` must keep the domain alive, and the shared receive queue if `attributes` names one.
    fn new(
        device: &SystemDevice,
        completions: &Completions,
        parent: Parent,
        mut attributes: ibv_qp_init_attr,
        tag: usize,
    ) -> io::Result<Self> {
        attributes.qp_context = ptr::without_provenance_mut(tag);
        (attributes.send_cq, attributes.recv_cq) = (completions.0.get(), completions.0.get());
        attributes.cap.max_send_sge = 1;
        let inline_bytes = attributes.cap.max_inline_data;
        // SAFETY: the parents cover every object that the attributes name, and each thread has its own `errno`.
        let handle = unsafe {
            // bnxt_re refuses a shape without setting it.
            *libc::__errno_location() = libc::EINVAL;
            let raw = ibv_create_qp(device.domain.get(), &mut attributes);
            Handle::new(raw, ibv_destroy_qp, [Some(completions.0.clone()), Some(parent)])?
        };
        // rdmavt and hns grant less without a word.
        if attributes.cap.max_inline_data < inline_bytes {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(Self { handle, request: Blank::blank() })
    }

    fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive, and its number never changes.
        unsafe { (*self.handle.get()).qp_num }
    }

    fn enter(&mut self, qp_state: ibv_qp_state::Type, mask: Mask, attributes: ibv_qp_attr) -> io::Result<()> {
        let mask = (mask | Mask::IBV_QP_STATE).0 as i32;
        // SAFETY: the queue pair is alive, and the kernel checks the attributes.
        check(unsafe { ibv_modify_qp(self.handle.get(), &mut ibv_qp_attr { qp_state, ..attributes }, mask) })
    }

    /// The bytes of an inline request must be readable; the device checks all others against their key.
    #[inline]
    unsafe fn post(&mut self, id: u64, opcode: u32, flags: u32, mut data: ibv_sge) -> io::Result<()> {
        let request = &mut self.request;
        (request.wr_id, request.opcode, request.send_flags) = (id, opcode, flags);
        // To some adapters an element of length 0 means 2 GiB.
        (request.sg_list, request.num_sge) = (&raw mut data, (data.length > 0).into());
        // SAFETY: the provider copies the request, and inline bytes, during the call.
        check(unsafe { ibv_post_send(self.handle.get(), request, &mut ptr::null_mut()) })
    }
}

/// An RC queue pair.
pub struct Reliable(Pair);

impl Reliable {
    pub(super) fn new(
        device: &SystemDevice,
        completions: &Completions,
        receives: &Receives,
        shape: PairShape,
        tag: usize,
    ) -> io::Result<Self> {
        let mut attributes = ibv_qp_init_attr::blank();
        (attributes.qp_type, attributes.srq) = (ibv_qp_type::IBV_QPT_RC, receives.queue.get());
        (attributes.cap.max_send_wr, attributes.cap.max_inline_data) = (shape.depth, shape.inline_bytes);
        let mut pair = Pair::new(device, completions, receives.queue.clone(), attributes, tag)?;
        let qp_access_flags =
            (ibv_access_flags::IBV_ACCESS_REMOTE_READ | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE).0;
        pair.enter(
            IBV_QPS_INIT,
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
            ibv_qp_attr {
                port_num: shape.port,
                pkey_index: device.partition(shape.port),
                qp_access_flags,
                ..Blank::blank()
            },
        )?;
        Ok(Self(pair))
    }
}

impl ReliablePair for Reliable {
    fn number(&self) -> u32 {
        self.0.number()
    }

    fn connect(&mut self, to: &Connect) -> io::Result<()> {
        self.0.enter(
            IBV_QPS_RTR,
            Mask::IBV_QP_AV
                | Mask::IBV_QP_PATH_MTU
                | Mask::IBV_QP_DEST_QPN
                | Mask::IBV_QP_RQ_PSN
                | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
                | Mask::IBV_QP_MIN_RNR_TIMER,
            ibv_qp_attr {
                ah_attr: address(&to.path),
                path_mtu: (to.mtu_bytes / 128).ilog2(),
                dest_qp_num: to.number,
                rq_psn: to.sequence,
                max_dest_rd_atomic: to.reads_served,
                min_rnr_timer: NOT_READY_TIMER,
                ..Blank::blank()
            },
        )?;
        self.0.enter(
            IBV_QPS_RTS,
            Mask::IBV_QP_SQ_PSN
                | Mask::IBV_QP_TIMEOUT
                | Mask::IBV_QP_RETRY_CNT
                | Mask::IBV_QP_RNR_RETRY
                | Mask::IBV_QP_MAX_QP_RD_ATOMIC,
            ibv_qp_attr {
                sq_psn: to.sequence,
                timeout: Connect::TIMEOUT,
                retry_cnt: Connect::RETRIES,
                rnr_retry: NOT_READY_RETRY_FOR_EVER,
                max_rd_atomic: to.reads_started,
                ..Blank::blank()
            },
        )
    }

    #[inline]
    fn post(&mut self, id: u64, work: Work<'_>, signalled: bool) -> io::Result<()> {
        let mut flags = if signalled { ibv_send_flags::IBV_SEND_SIGNALED.0 } else { 0 };
        let (opcode, data) = match work {
            Work::Inline(bytes) => {
                flags |= ibv_send_flags::IBV_SEND_INLINE.0;
                let length = u32::try_from(bytes.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
                let addr = bytes.as_ptr().expose_provenance() as u64;
                (ibv_wr_opcode::IBV_WR_SEND, ibv_sge { addr, length, lkey: 0 })
            }
            Work::Send(piece) => (ibv_wr_opcode::IBV_WR_SEND, piece.into()),
            Work::Note(note) => {
                self.0.request.imm_data_invalidated_rkey_union.imm_data = note.to_be();
                (ibv_wr_opcode::IBV_WR_SEND_WITH_IMM, ibv_sge { addr: 0, length: 0, lkey: 0 })
            }
            Work::Read { into, address, key } => {
                self.0.request.wr.rdma = rdma_t { remote_addr: address, rkey: key };
                (ibv_wr_opcode::IBV_WR_RDMA_READ, into.into())
            }
            Work::Write { from, address, key } => {
                self.0.request.wr.rdma = rdma_t { remote_addr: address, rkey: key };
                (ibv_wr_opcode::IBV_WR_RDMA_WRITE, from.into())
            }
        };
        // SAFETY: inline bytes come from a slice.
        unsafe { self.0.post(id, opcode, flags, data) }
    }

    fn halt(&mut self) -> io::Result<()> {
        self.0.enter(IBV_QPS_ERR, Mask(0), Blank::blank())
    }
}

/// A UD queue pair.
pub struct Datagrams {
    pair: Pair,
    port: u8,
    partition: u16,
    has_started: bool,
}

impl Datagrams {
    pub(super) fn new(
        device: &SystemDevice,
        completions: &Completions,
        port: u8,
        sends: u32,
        receives: u32,
        tag: usize,
    ) -> io::Result<Self> {
        let mut attributes = ibv_qp_init_attr { qp_type: ibv_qp_type::IBV_QPT_UD, ..Blank::blank() };
        (attributes.cap.max_send_wr, attributes.cap.max_recv_wr) = (sends, receives);
        attributes.cap.max_recv_sge = 1;
        let pair = Pair::new(device, completions, device.domain.clone(), attributes, tag)?;
        Ok(Self { pair, port, partition: device.partition(port), has_started: false })
    }
}

impl DatagramPair for Datagrams {
    type Route = Handle<ibv_ah>;

    fn number(&self) -> u32 {
        self.pair.number()
    }

    fn restart(&mut self) -> io::Result<()> {
        // A new one is in that state, and irdma takes the change for an error.
        if std::mem::replace(&mut self.has_started, true) {
            self.pair.enter(IBV_QPS_RESET, Mask(0), Blank::blank())?;
        }
        self.pair.enter(
            IBV_QPS_INIT,
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY,
            ibv_qp_attr {
                port_num: self.port,
                pkey_index: self.partition,
                qkey: QUEUE_KEY,
                ..Blank::blank()
            },
        )?;
        self.pair.enter(IBV_QPS_RTR, Mask(0), Blank::blank())?;
        self.pair.enter(IBV_QPS_RTS, Mask::IBV_QP_SQ_PSN, Blank::blank())
    }

    fn receive(&mut self, id: u64, buffer: Piece) -> io::Result<()> {
        let mut buffer = buffer.into();
        let mut request = ibv_recv_wr { wr_id: id, next: ptr::null_mut(), sg_list: &mut buffer, num_sge: 1 };
        // SAFETY: the provider copies the request during the call.
        check(unsafe { ibv_post_recv(self.pair.handle.get(), &mut request, &mut ptr::null_mut()) })
    }

    fn send(&mut self, id: u64, data: Piece, route: &Self::Route, number: u32) -> io::Result<()> {
        self.pair.request.wr.ud = ud_t { ah: route.get(), remote_qpn: number, remote_qkey: QUEUE_KEY };
        // SAFETY: nothing is inline.
        unsafe {
            self.pair.post(id, ibv_wr_opcode::IBV_WR_SEND, ibv_send_flags::IBV_SEND_SIGNALED.0, data.into())
        }
    }
}
