//! Abstract Unix sockets that carry descriptors between the processes of one user. Nothing blocks.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvFlags, ReturnFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};

const MAX_FILES: usize = 2;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A listening or connected socket that keeps message boundaries.
#[derive(Debug)]
pub struct Socket(OwnedFd);

impl Socket {
    fn new() -> Result<Self> {
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None).map(Self)
    }

    /// Listens on a name that is in no file system.
    pub fn listen(name: &str) -> Result<Self> {
        let socket = Self::new()?;
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    /// Connects to a listener of this user. `AGAIN` means that its backlog is full.
    pub fn connect(name: &str) -> Result<Self> {
        let socket = Self::new()?;
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        socket.if_same_user()
    }

    /// The next caller. `ACCESS` means that it was another user's, and was turned away.
    pub fn accept(&self) -> Result<Self> {
        Self(net::accept_with(self, FLAGS)?).if_same_user()
    }

    fn if_same_user(self) -> Result<Self> {
        let is_same = net::sockopt::socket_peercred(&self)?.uid == rustix::process::geteuid();
        if is_same { Ok(self) } else { Err(Errno::ACCESS) }
    }

    /// Sends one message with at most two descriptors.
    pub fn send(&self, bytes: &[u8], files: &[BorrowedFd<'_>]) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(files)));
        net::sendmsg(self, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
    }

    /// Receives one message: its full length, 0 at the end, and its descriptors.
    pub fn receive(&self, bytes: &mut [u8]) -> Result<(usize, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::TRUNC;
        let message = net::recvmsg(self, &mut [IoSliceMut::new(bytes)], &mut control, flags)?;
        let mut files = Vec::new();
        for part in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = part {
                files.extend(rights);
            }
        }
        // The kernel drops the descriptors that the process has no room for, and says only this.
        if message.flags.contains(ReturnFlags::CTRUNC) && files.len() < MAX_FILES {
            return Err(Errno::MFILE);
        }
        Ok((message.bytes, files))
    }
}

/// Whether `socket` was made in another network namespace than this process is in. Linux tells since 5.14.
pub fn is_of_another_network(socket: BorrowedFd<'_>) -> bool {
    let network = |socket: BorrowedFd<'_>| {
        let (mut cookie, mut bytes) = (0u64, size_of::<u64>() as libc::socklen_t);
        // SAFETY: the call writes at most `bytes` to the cookie.
        let status = unsafe {
            let (level, name) = (libc::SOL_SOCKET, libc::SO_NETNS_COOKIE);
            libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut cookie).cast(), &raw mut bytes)
        };
        (status == 0).then_some(cookie)
    };
    Socket::new().is_ok_and(|own| network(own.as_fd()) != network(socket))
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
