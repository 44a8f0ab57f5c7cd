//! What a lane has asked of a device. Unlike times, these counts carry over from one adapter to another.

use std::fmt;

use crate::base::Traffic;

/// One lane's use of one device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Packets that were posted.
    pub sent: Traffic,
    /// Packets that arrived.
    pub received: Traffic,
    /// RDMA reads that were posted.
    pub read: Traffic,
    /// RDMA writes that were posted.
    pub written: Traffic,
    /// Everything posted to a send queue, each with its own call. On rxe that is a system call.
    pub work_requests: u64,
    /// Completions from send queues; each packet that arrives has one too.
    pub send_completions: u64,
    /// Calls that refilled the shared receive queue.
    pub refills: u64,
    /// Calls that armed the completion queue. On rxe each is a system call.
    pub arms: u64,
    /// Registrations of the program's memory: two system calls each, with the release.
    pub registrations: u64,
    /// Connections that opened.
    pub opened: u64,
    /// Those of them that closed by handshake.
    pub closed: u64,
    /// Those of them that failed.
    pub broken: u64,
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            sent,
            received,
            read,
            written,
            work_requests,
            send_completions,
            refills,
            arms,
            registrations,
            ..
        } = self;
        write!(
            f,
            "{} packets sent ({} bytes), {} received ({} bytes), {} reads ({} bytes), {} writes ({} bytes); \
             {work_requests} work requests, {send_completions} send completions, {refills} refills, {arms} arms, \
             {registrations} registrations; connections: {} opened, {} closed, {} broken",
            sent.messages,
            sent.bytes,
            received.messages,
            received.bytes,
            read.messages,
            read.bytes,
            written.messages,
            written.bytes,
            self.opened,
            self.closed,
            self.broken,
        )
    }
}
