//! Keeps a rank's shared memory on its own NUMA node. Left alone, a page lands beside whoever touches it first,
//! which for an inbox is the sender.

use std::ffi::{c_int, c_ulong};
use std::os::fd::AsFd;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::LazyLock;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::mapping::Mapping;

/// The node that holds all of this process's CPUs, unless the user has chosen a policy with `numactl`.
static HOME: LazyLock<Option<u32>> = LazyLock::new(|| {
    let (mut policy, mut node): (c_int, u32) = (0, 0);
    let none = null_mut::<c_ulong>();
    // SAFETY: each call stores one number, through the pointer that is not null.
    let has_answers = unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut policy, none, 0usize, none, 0usize) == 0
            && libc::syscall(libc::SYS_getcpu, none, &raw mut node, none) == 0
    };
    let allowed = sched_getaffinity(None).ok().filter(|_| has_answers && policy == libc::MPOL_DEFAULT)?;
    let is_near = |cpu| Path::new(&format!("/sys/devices/system/cpu/cpu{cpu}/node{node}")).exists();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).all(is_near).then_some(node)
});

/// Asks that the pages which `bytes` of `file` from `offset` get from now on come from this rank's node while
/// that has room. The wish stays with the file. A refusal only costs speed.
pub fn keep_near(file: impl AsFd, offset: u64, bytes: usize) {
    let Some(node) = *HOME else { return };
    let Ok(mapping) = Mapping::new(file, offset, bytes) else { return };
    let mut nodes: Vec<c_ulong> = vec![0; (node / c_ulong::BITS) as usize];
    nodes.push(1 << (node % c_ulong::BITS));
    // The kernel reads one bit less than it is told.
    let bits = nodes.len() * c_ulong::BITS as usize + 1;
    let (start, policy) = (mapping.start().as_ptr(), libc::MPOL_PREFERRED as c_ulong);
    // SAFETY: the range is the mapping, whose content stays as it is, and `nodes` has that many bits.
    unsafe { libc::syscall(libc::SYS_mbind, start, bytes, policy, nodes.as_ptr(), bits, 0usize) };
}
