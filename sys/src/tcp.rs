//! TCP sockets that never block, and what the kernel knows of their progress.

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, getrlimit, setrlimit};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Makes a descriptor. A job with many peers outgrows the usual soft limit, which is then raised.
fn with_room(make: impl Fn() -> Result<OwnedFd>) -> Result<OwnedFd> {
    make().or_else(|cause| {
        let mut limit = getrlimit(Resource::Nofile);
        if cause != Errno::MFILE || limit.current == limit.maximum {
            return Err(cause);
        }
        limit.current = limit.maximum;
        setrlimit(Resource::Nofile, limit).map_err(|_| cause).and_then(|()| make())
    })
}

/// A socket that can listen on `address`, or call it.
pub fn socket(address: SocketAddr) -> Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = with_room(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(socket)
}

/// Listens, and says on which port. An IPv6 socket takes IPv4 calls too.
pub fn listen(address: SocketAddr) -> Result<(OwnedFd, u16)> {
    let socket = socket(address)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    net::bind(&socket, &address)?;
    net::listen(&socket, i32::MAX)?;
    let port = SocketAddr::try_from(net::getsockname(&socket)?)?.port();
    Ok((socket, port))
}

/// The next caller, whose socket has the listener's options.
pub fn accept(listener: impl AsFd) -> Result<OwnedFd> {
    with_room(|| net::accept_with(&listener, FLAGS))
}

/// How the bytes that were written to a socket are getting on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The other kernel has them all.
    Done,
    /// They are on their way, or wait for the other process to read.
    Going,
    /// The kernel is trying again, and has had no answer for this long.
    Unanswered(Duration),
}

/// Asks the kernel.
pub fn delivery(socket: impl AsFd) -> Delivery {
    let (socket, mut queued) = (socket.as_fd().as_raw_fd(), 0 as libc::c_int);
    let mut info = MaybeUninit::<libc::tcp_info>::zeroed();
    let mut bytes = size_of_val(&info) as libc::socklen_t;
    // SAFETY: each call writes at most the value that it is given, and zeros are valid if it fails.
    let info = unsafe {
        libc::ioctl(socket, libc::TIOCOUTQ, &raw mut queued);
        libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, info.as_mut_ptr().cast(), &raw mut bytes);
        info.assume_init()
    };
    match queued {
        0 => Delivery::Done,
        // A live peer with a full window answers each probe before the next.
        _ if info.tcpi_retransmits == 0 && info.tcpi_probes < 2 => Delivery::Going,
        _ => Delivery::Unanswered(Duration::from_millis(info.tcpi_last_ack_recv.into())),
    }
}
