//! TCP sockets that never block, and what the kernel knows of their progress.

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, getrlimit, setrlimit};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// What a socket takes beyond the bytes in flight. A short queue stays in the cache, and delays no packet.
const UNSENT_BYTES: libc::c_int = 128 << 10;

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
    // BBR paces bursts by the rate of earlier ones, which can cost large messages most of the bandwidth.
    if sockopt::tcp_congestion(&socket).is_ok_and(|name| name.starts_with("bbr")) {
        let _ = sockopt::set_tcp_congestion(&socket, "cubic")
            .or_else(|_| sockopt::set_tcp_congestion(&socket, "reno"));
    }
    let (bytes, size) = (UNSENT_BYTES, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the call only reads the number. The socket works as well if it fails.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_NOTSENT_LOWAT,
            (&raw const bytes).cast(),
            size,
        )
    };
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
    /// They wait for the other process to read.
    Waiting,
    /// They should be on their way. The other kernel last answered this long ago.
    Going(Duration),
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
        _ if info.tcpi_snd_wnd < info.tcpi_snd_mss && info.tcpi_retransmits == 0 && info.tcpi_probes < 2 => {
            Delivery::Waiting
        }
        _ => Delivery::Going(Duration::from_millis(info.tcpi_last_ack_recv.into())),
    }
}
