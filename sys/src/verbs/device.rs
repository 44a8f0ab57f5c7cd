//! Devices of libibverbs: their limits, ports, events and registrations.

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::{Arc, OnceLock};

use super::library::*;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::completions::{Completions, Receives};
use super::handle::{Blank, Handle, check};
use super::pairs::{self, Datagrams, Reliable};
use super::{Access, Device, Driver, Event, Gid, Keys, Limits, PairShape, Path, Port};
use crate::thread::run_apart;

/// `IBV_LINK_LAYER_ETHERNET` and `IBV_QPF_GRH_REQUIRED`, which the binding lacks.
const ETHERNET: u8 = 2;
const GLOBAL_ROUTE_REQUIRED: u8 = 1;
/// The top bit of a partition key. With no other, the key is an empty entry.
const FULL_MEMBER: u16 = 0x8000;
/// What rxe gives as its vendor; older kernels give 0.
const RXE_VENDOR: u32 = 0xff_ffff;
/// By the bit of `active_speed`, the megabits per second of a lane; by that of `active_width`, the lanes.
const LANE_RATES: [u32; 8] = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
const LANE_COUNTS: [u32; 5] = [1, 4, 8, 12, 2];

/// This machine's devices. Where libibverbs is not installed, or the kernel has no RDMA, there are none.
#[derive(Clone, Copy, Debug)]
pub struct System;

impl System {
    fn with_devices<T>(visit: impl FnOnce(&[(String, *mut ibv_device)]) -> T) -> io::Result<T> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        let list = unsafe { ibv_get_device_list(&mut count) };
        if list.is_null() {
            let error = io::Error::last_os_error();
            let absent = matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EOPNOTSUPP));
            return if absent { Ok(visit(&[])) } else { Err(error) };
        }
        // SAFETY: the list holds `count` devices, each with a terminated name, until it is freed.
        unsafe {
            let name = |device| CStr::from_ptr(ibv_get_device_name(device)).to_string_lossy().into_owned();
            let devices = std::slice::from_raw_parts(list, count as usize);
            let outcome = visit(&devices.iter().map(|&device| (name(device), device)).collect::<Vec<_>>());
            ibv_free_device_list(list);
            Ok(outcome)
        }
    }
}

impl Driver for System {
    type Device = SystemDevice;

    fn names(&self) -> io::Result<Vec<String>> {
        Self::with_devices(|devices| devices.iter().map(|(name, _)| name.clone()).collect())
    }

    fn open(&self, name: &str) -> io::Result<SystemDevice> {
        // Before Linux 5.12, a fork would otherwise take the parent off the pages of the adapter's own queues.
        // On later kernels the call would only cost the child its registered pages.
        // SAFETY: neither has conditions. The second fails if the program has registered memory, and changes nothing.
        unsafe {
            if ibv_is_fork_initialized() == IBV_FORK_DISABLED {
                ibv_fork_init();
            }
        }
        let context = Self::with_devices(|devices| {
            let (_, device) =
                devices.iter().find(|(other, _)| other == name).ok_or(io::ErrorKind::NotFound)?;
            // SAFETY: the device is in a live list, and an open one outlasts the list.
            unsafe { Handle::new(ibv_open_device(*device), ibv_close_device, [None, None]) }
        })??;
        SystemDevice::new(Arc::new(context))
    }

    fn pin_limit(&self) -> Option<usize> {
        let exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
        getrlimit(Resource::Memlock).current.filter(|_| !exempt).map(|bytes| bytes as usize)
    }
}

/// An open device of libibverbs.
pub struct SystemDevice {
    pub(super) context: Arc<Handle<ibv_context>>,
    pub(super) domain: Arc<Handle<ibv_pd>>,
    pub(super) channel: Arc<Handle<ibv_comp_channel>>,
    limits: Limits,
    /// By port, once it is used.
    partitions: Vec<OnceLock<u16>>,
}

impl SystemDevice {
    fn new(context: Arc<Handle<ibv_context>>) -> io::Result<Self> {
        let (raw, mut attributes) = (context.get(), ibv_device_attr::blank());
        // SAFETY: the context is open, and each new object depends on it alone.
        let (domain, channel, transport, fork) = unsafe {
            check(ibv_query_device(raw, &mut attributes))?;
            let parents = || [Some(context.clone() as _), None];
            (
                Arc::new(Handle::new(ibv_alloc_pd(raw), ibv_dealloc_pd, parents())?),
                Arc::new(Handle::new(ibv_create_comp_channel(raw), ibv_destroy_comp_channel, parents())?),
                (*(*raw).device).transport_type,
                ibv_is_fork_initialized(),
            )
        };
        let count = |value: c_int| value.max(0) as u32;
        let reads = |value: c_int| value.clamp(0, u8::MAX.into()) as u8;
        let limits = Limits {
            infiniband_transport: transport == ibv_transport_type::IBV_TRANSPORT_IB,
            copies_on_fork: fork == IBV_FORK_UNNEEDED,
            // SAFETY: the context is open.
            pages_on_demand: unsafe { pages_on_demand(raw) },
            is_software: matches!(attributes.vendor_id, 0 | RXE_VENDOR),
            ports: attributes.phys_port_cnt,
            queue_pairs: count(attributes.max_qp),
            queue_depth: count(attributes.max_qp_wr),
            completions: count(attributes.max_cqe),
            shared_receives: if attributes.max_srq > 0 { count(attributes.max_srq_wr) } else { 0 },
            reads_started: reads(attributes.max_qp_init_rd_atom),
            reads_served: reads(attributes.max_qp_rd_atom),
            registration_bytes: attributes.max_mr_size,
        };
        let partitions = vec![OnceLock::new(); usize::from(limits.ports) + 1];
        let device = Self { context, domain, channel, limits, partitions };
        for descriptor in device.descriptors() {
            rustix::fs::fcntl_setfl(descriptor, rustix::fs::OFlags::NONBLOCK)?;
        }
        Ok(device)
    }

    fn gids(&self, port: u8, table_length: c_int) -> Vec<Gid> {
        // An address handle names its GID in eight bits.
        let filled = (0..=u8::MAX).take(table_length.max(0) as usize).filter_map(|index| {
            let mut entry = ibv_gid_entry::blank();
            // SAFETY: the context is open, and any bytes are a GID. The call fails for an empty entry.
            let bytes = unsafe {
                check(ibv_query_gid_ex(self.context.get(), port.into(), index.into(), &mut entry, 0)).ok()?;
                entry.gid.raw
            };
            Some(Gid { index, bytes, roce_v2: entry.gid_type == IBV_GID_TYPE_ROCE_V2 })
        });
        filled.collect()
    }

    /// The index of the first partition of which `port` is a full member. Two limited members cannot talk.
    pub(super) fn partition(&self, port: u8) -> u16 {
        *self.partitions[usize::from(port)].get_or_init(|| self.find_partition(port))
    }

    fn find_partition(&self, port: u8) -> u16 {
        let keys = (0..u16::MAX).map_while(|index| {
            let mut key = 0;
            // SAFETY: the context is open. The call fails past the table's end.
            check(unsafe { ibv_query_pkey(self.context.get(), port, index.into(), &mut key) }).ok()?;
            Some(u16::from_be(key))
        });
        (0..).zip(keys).find(|&(_, key)| key > FULL_MEMBER).map_or(0, |(index, _)| index)
    }

    fn next_notification(&self) -> io::Result<Event> {
        let (mut queue, mut tag) = (ptr::null_mut(), ptr::null_mut::<c_void>());
        // SAFETY: the channel is open, and a queue cannot be destroyed before its event is acknowledged.
        unsafe {
            check(ibv_get_cq_event(self.channel.get(), &mut queue, &mut tag))?;
            ibv_ack_cq_events(queue, 1);
        }
        Ok(Event::Completed(tag.addr()))
    }

    /// `None` is an event of no interest.
    fn next_asynchronous(&self) -> io::Result<Option<Event>> {
        use ibv_event_type::*;
        let mut event = MaybeUninit::<ibv_async_event>::zeroed();
        let event = event.as_mut_ptr();
        // SAFETY: the kind says which element is set, and that cannot be destroyed before the event is
        // acknowledged. The kind is read as a number, since a newer kernel may have more of them.
        unsafe {
            check(ibv_get_async_event(self.context.get(), event))?;
            let kind = (&raw const (*event).event_type).cast::<u32>().read();
            let is = |kinds: &[ibv_event_type]| kinds.iter().any(|&other| other as u32 == kind);
            let pair = || ((*(*event).element.qp).qp_context.addr(), (*(*event).element.qp).qp_num);
            let meaning = if is(&[IBV_EVENT_QP_LAST_WQE_REACHED]) {
                Some(Event::LastReceive(pair().0, pair().1))
            } else if is(&[IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR]) {
                Some(Event::PairFailed(pair().0, pair().1))
            } else if is(&[IBV_EVENT_SRQ_LIMIT_REACHED]) {
                Some(Event::ReceivesLow((*(*event).element.srq).srq_context.addr()))
            } else if is(&[IBV_EVENT_PORT_ACTIVE, IBV_EVENT_PORT_ERR, IBV_EVENT_GID_CHANGE]) {
                Some(Event::PortChanged)
            } else if is(&[IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR]) {
                Some(Event::Fatal("one of its queues failed"))
            } else {
                is(&[IBV_EVENT_DEVICE_FATAL]).then_some(Event::Fatal("it reports a fatal error"))
            };
            ibv_ack_async_event(event);
            Ok(meaning)
        }
    }
}

impl Device for SystemDevice {
    type Registration = Handle<ibv_mr>;
    type CompletionQueue = Completions;
    type ReceiveQueue = Receives;
    type ReliablePair = Reliable;
    type DatagramPair = Datagrams;
    type Route = Handle<ibv_ah>;

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn port(&self, number: u8) -> io::Result<Port> {
        let mut port = ibv_port_attr::blank();
        // SAFETY: the context is open.
        check(unsafe { ibv_query_port(self.context.get(), number, &mut port) })?;
        let by_bit =
            |table: &[u32], bits: u8| *table.get(bits.trailing_zeros() as usize).unwrap_or(&table[0]);
        Ok(Port {
            megabits_per_second: by_bit(&LANE_RATES, port.active_speed)
                * by_bit(&LANE_COUNTS, port.active_width),
            state: match port.state {
                ibv_port_state::IBV_PORT_INIT => "initializing",
                ibv_port_state::IBV_PORT_ARMED => "armed",
                ibv_port_state::IBV_PORT_ACTIVE | ibv_port_state::IBV_PORT_ACTIVE_DEFER => Port::ACTIVE,
                _ => "down",
            },
            ethernet: port.link_layer == ETHERNET,
            needs_global_route: port.flags & GLOBAL_ROUTE_REQUIRED != 0,
            // irdma claims one.
            lid: if port.link_layer == ETHERNET { 0 } else { port.lid },
            mtu_bytes: 128 << port.active_mtu.clamp(ibv_mtu::IBV_MTU_256, ibv_mtu::IBV_MTU_4096),
            message_bytes: port.max_msg_sz,
            gids: self.gids(number, port.gid_tbl_len),
        })
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        // SAFETY: both stay open as long as `self`.
        unsafe {
            [(*self.channel.get()).fd, (*self.context.get()).async_fd].map(|fd| BorrowedFd::borrow_raw(fd))
        }
        .into()
    }

    fn next_event(&self) -> io::Result<Option<Event>> {
        let mut outcome = self.next_notification().map(Some);
        if outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            outcome = Ok(None);
        }
        loop {
            outcome = match outcome {
                Ok(None) => self.next_asynchronous(),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                other => return other,
            };
        }
    }

    unsafe fn register(
        &self,
        start: *mut u8,
        bytes: usize,
        access: Access,
    ) -> io::Result<(Handle<ibv_mr>, Keys)> {
        let flag = |on: bool, flag: ibv_access_flags| if on { flag.0 as c_int } else { 0 };
        let flags = flag(access.local_write, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE)
            | flag(access.remote_read, ibv_access_flags::IBV_ACCESS_REMOTE_READ)
            | flag(access.remote_write, ibv_access_flags::IBV_ACCESS_REMOTE_WRITE)
            | flag(access.on_demand, ibv_access_flags::IBV_ACCESS_ON_DEMAND);
        // SAFETY: the caller lends the memory, and the registration depends on the domain alone.
        unsafe {
            let raw = ibv_reg_mr(self.domain.get(), start.cast(), bytes, flags);
            let registration = Handle::new(raw, ibv_dereg_mr, [Some(self.domain.clone()), None])?;
            Ok((registration, Keys { local: (*raw).lkey, remote: (*raw).rkey }))
        }
    }

    fn completion_queue(&self, entries: u32, tag: usize) -> io::Result<Completions> {
        Completions::new(self, entries, tag)
    }

    fn receive_queue(&self, entries: u32, tag: usize) -> io::Result<Receives> {
        Receives::new(self, entries, tag)
    }

    fn reliable_pair(
        &self,
        completions: &Completions,
        receives: &Receives,
        shape: PairShape,
        tag: usize,
    ) -> io::Result<Reliable> {
        Reliable::new(self, completions, receives, shape, tag)
    }

    fn datagram_pair(
        &self,
        completions: &Completions,
        port: u8,
        sends: u32,
        receives: u32,
        tag: usize,
    ) -> io::Result<Datagrams> {
        Datagrams::new(self, completions, port, sends, receives, tag)
    }

    fn discard(&self, pair: Reliable) {
        run_apart("tagrail-discard", move || drop(pair));
    }

    fn route(&self, path: Path, then: impl FnOnce(io::Result<Handle<ibv_ah>>) + Send + 'static) {
        let domain = self.domain.clone();
        // SAFETY: the handle depends on the domain alone.
        let resolve = move || unsafe {
            let raw = ibv_create_ah(domain.get(), &mut pairs::address(&path));
            Handle::new(raw, ibv_destroy_ah, [Some(domain), None])
        };
        if path.lid == 0 { run_apart("tagrail-route", move || then(resolve())) } else { then(resolve()) }
    }
}
