//! How `tagrail run` asks a rank what it is waiting for.
//!
//! PMI lets only the rank speak first, so the rank hands the launcher one end of a second socket. Any packet on
//! it is the question, and one packet is the answer, in JSON.

use std::collections::BTreeSet;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

/// The command of the PMI line that carries the socket. It gets no answer. A launcher that takes it has this key
/// in its answer to `init`.
pub const INSPECT: &str = "inspect";
/// A report is cut to these, which keeps it within a packet.
const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_AWAITED: usize = 1024;
/// JSON takes up to 6 bytes for one.
const MAX_PACKET_BYTES: usize = 128 << 10;

/// A rank's answer.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// What is unfinished, in whole lines.
    pub text: String,
    /// The ranks that must act for those operations to end, with `None` for any.
    pub awaited: BTreeSet<Option<usize>>,
    /// Whether the rank waits for all others to end too.
    pub is_finalizing: bool,
}

/// The two ends.
pub fn inspection_sockets() -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)
}

fn send(socket: BorrowedFd<'_>, packet: &[u8]) -> bool {
    rustix::net::send(socket, packet, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).is_ok()
}

/// Drops the packets that have come.
fn drain(socket: BorrowedFd<'_>) {
    while matches!(rustix::net::recv(socket, &mut [0], RecvFlags::DONTWAIT), Ok((1, _))) {}
}

impl Report {
    /// Asks for one, and says whether the rank is still there.
    pub fn ask(socket: BorrowedFd<'_>) -> bool {
        drain(socket);
        send(socket, b"?")
    }

    /// Answers all questions so far.
    pub fn answer(mut self, socket: BorrowedFd<'_>) {
        drain(socket);
        if self.text.len() > MAX_TEXT_BYTES {
            let end = self.text.as_bytes()[..MAX_TEXT_BYTES].iter().rposition(|&byte| byte == b'\n');
            self.text.truncate(end.map_or(0, |end| end + 1));
            self.text += "  and more that does not fit here\n";
        }
        self.awaited = self.awaited.into_iter().take(MAX_AWAITED).collect();
        send(socket, &serde_json::to_vec(&self).expect("it has no map"));
    }

    /// The answer, if one has come and makes sense.
    pub fn take(socket: BorrowedFd<'_>) -> Option<Self> {
        let mut packet = vec![0; MAX_PACKET_BYTES];
        let (length, _) = rustix::net::recv(socket, &mut packet[..], RecvFlags::DONTWAIT).ok()?;
        serde_json::from_slice(&packet[..length]).ok()
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(32))]

    #[test]
    fn any_report_arrives_and_any_other_packet_is_refused(line in ".{0,300}", lines in 0..200_usize, ranks in 0..3000_usize) {
        use std::os::fd::AsFd;
        let (rank, launcher) = inspection_sockets().unwrap();
        let text = format!("{line}\n").repeat(lines);
        Report { text: text.clone(), awaited: (0..ranks).map(Some).collect(), is_finalizing: false }.answer(rank.as_fd());
        let report = Report::take(launcher.as_fd()).unwrap();
        assert_eq!(report.awaited.len(), ranks.min(MAX_AWAITED));
        assert_eq!(report.text == text, text.len() <= MAX_TEXT_BYTES);
        send(rank.as_fd(), line.as_bytes());
        assert_eq!(Report::take(launcher.as_fd()), None);
    }
}
