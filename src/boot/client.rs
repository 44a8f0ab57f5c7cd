//! The rank's end of PMI-1, as Hydra, Flux, Slurm and `tagrail run` serve it.

use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::inspection::{INSPECT, inspection_sockets};
use super::launcher::{Launcher, await_kill, failure};
use super::wire::{Decoder, Line, MAX_ANSWER_BYTES, OWN_SERVER};
use crate::base::{Error, Peer, Result, lock};

/// Slurm takes a whole request in one read of 1,024 bytes.
const MAX_VALUE_CHARS: usize = 512;
/// Ends each piece of a record but the last.
const MORE: char = '+';
/// Ends the last piece.
const END: char = '.';
/// How Hydra begins the name of a job's store.
const HYDRA_STORE: &str = "kvs_";

/// A connection to the launcher.
#[derive(Debug)]
pub struct Client {
    socket: File,
    /// Locked for a whole exchange, since answers carry nothing to match them by.
    answers: Mutex<Decoder>,
    /// Puts that travel with the next barrier; `None` if the server takes one line at a time.
    held: Option<Mutex<Vec<Line>>>,
    store: String,
    piece_bytes: usize,
    /// How often this rank has started over. A key can be put only once, so each time has its own.
    returns: AtomicU32,
    one_node: bool,
    /// Our end, and the launcher's, which stays open here so that ours never reads as closed.
    inspection: Option<(OwnedFd, OwnedFd)>,
}

impl Client {
    fn new(socket: OwnedFd) -> Self {
        Self {
            socket: socket.into(),
            answers: Mutex::new(Decoder::new(MAX_ANSWER_BYTES)),
            held: None,
            store: String::new(),
            piece_bytes: (MAX_VALUE_CHARS - 1) / 2,
            returns: 0.into(),
            one_node: false,
            inspection: None,
        }
    }

    /// Starts on a socket that the launcher connected.
    pub fn over(socket: OwnedFd) -> Result<Self> {
        Self::new(socket).greet()
    }

    /// Calls the launcher at `address`, and learns from it the rank and the job's size.
    pub fn dial(address: &str, id: u32) -> Result<(Self, u32, u32)> {
        let socket = TcpStream::connect(address).and_then(|socket| socket.set_nodelay(true).map(|()| socket));
        let socket = socket.map_err(|cause| failure(format!("cannot reach PMI_PORT={address}: {cause}")))?;
        let client = Self::new(socket.into());
        client.ask(Line::new("initack").with("pmiid", id), "initack")?;
        let next = || client.answer(&mut lock(&client.answers), "set");
        let (size, rank, _debug) = (next()?.parse("size")?, next()?.parse("rank")?, next()?);
        Ok((client.greet()?, rank, size))
    }

    fn init(&self) -> Result<Line> {
        self.ask(Line::new("init").with("pmi_version", 1).with("pmi_subversion", 1), "response_to_init")
    }

    fn greet(mut self) -> Result<Self> {
        let greeting = self.init()?;
        if greeting.get("server") == Some(OWN_SERVER) {
            (self.store, self.one_node) = (greeting.parse("kvsname")?, true);
            self.held = Some(Mutex::default());
            // A job runs as well without it.
            self.inspection = greeting.get(INSPECT).and_then(|_| self.offer_inspection().ok());
            return Ok(self);
        }
        // The limit counts C's final NUL, and a piece also needs room for its mark.
        let limit: usize = self.ask(Line::new("get_maxes"), "maxes")?.parse("vallen_max")?;
        self.piece_bytes = (limit.saturating_sub(2) / 2).clamp(1, self.piece_bytes);
        self.store = self.ask(Line::new("get_my_kvsname"), "my_kvsname")?.parse("kvsname")?;
        self.one_node = self.get("PMI_process_mapping").is_ok_and(|mapping| names_one_node(&mapping));
        Ok(self)
    }

    fn offer_inspection(&self) -> rustix::io::Result<(OwnedFd, OwnedFd)> {
        let (ours, theirs) = inspection_sockets()?;
        let (mut line, sent) = (Vec::new(), [theirs.as_fd()]);
        Line::new(INSPECT).encode(&mut line);
        let mut room = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut room);
        control.push(SendAncillaryMessage::ScmRights(&sent));
        rustix::net::sendmsg(&self.socket, &[io::IoSlice::new(&line)], &mut control, SendFlags::NOSIGNAL)?;
        Ok((ours, theirs))
    }

    fn put(&self, key: &str, value: &str) -> Result<()> {
        let put = Line::new("put").with("kvsname", &self.store).with("key", key).with("value", value);
        match &self.held {
            Some(held) => lock(held).push(put),
            None => drop(self.ask(put, "put_result")?),
        }
        Ok(())
    }

    fn key(&self, name: impl std::fmt::Display, piece: usize) -> String {
        format!("tagrail{}-{name}-{piece}", self.returns.load(Relaxed))
    }

    fn get_request(&self, key: &str) -> Line {
        Line::new("get").with("kvsname", &self.store).with("key", key)
    }

    fn get(&self, key: &str) -> Result<String> {
        value_of(&self.ask(self.get_request(key), "get_result")?)
    }

    fn ask(&self, request: Line, expected: &str) -> Result<Line> {
        let mut answers = lock(&self.answers);
        self.send(&[request])?;
        self.answer(&mut answers, expected)
    }

    fn send(&self, lines: &[Line]) -> Result<()> {
        let mut bytes = Vec::new();
        lines.iter().for_each(|line| line.encode(&mut bytes));
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            // A C program does not ignore SIGPIPE.
            match rustix::net::send(&self.socket, rest, SendFlags::NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(Errno::INTR) => {}
                Err(cause) => return Err(lost(cause.into())),
            }
        }
        Ok(())
    }

    fn answer(&self, answers: &mut Decoder, expected: &str) -> Result<Line> {
        let line = self.receive(answers, expected)?;
        if is_refusal(&line) { Err(unexpected(&line, expected)) } else { Ok(line) }
    }

    fn receive(&self, answers: &mut Decoder, expected: &str) -> Result<Line> {
        loop {
            if let Some(line) = answers.take()? {
                return if line.command() == expected { Ok(line) } else { Err(unexpected(&line, expected)) };
            }
            match answers.fill(&self.socket) {
                Ok(true) => {}
                Ok(false) => return Err(lost(io::ErrorKind::UnexpectedEof.into())),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(lost(cause)),
            }
        }
    }
}

impl Launcher for Client {
    fn is_one_node(&self) -> bool {
        self.one_node
    }

    fn program(&self) -> Result<u32> {
        self.ask(Line::new("get_appnum"), "appnum")?.parse("appnum")
    }

    fn publish(&self, me: Peer, record: &[u8]) -> Result<()> {
        let pieces = record.len().div_ceil(self.piece_bytes).max(1);
        let mut chunks = record.chunks(self.piece_bytes);
        for piece in 0..pieces {
            let mut value = hex::encode(chunks.next().unwrap_or_default());
            value.push(if piece + 1 < pieces { MORE } else { END });
            self.put(&self.key(me.0, piece), &value)?;
        }
        Ok(())
    }

    fn fetch(&self, peer: Peer) -> Result<Vec<u8>> {
        let mut digits = String::new();
        for piece in 0.. {
            digits += &self.get(&self.key(peer.0, piece))?;
            if digits.pop() != Some(MORE) {
                break;
            }
        }
        hex::decode(digits).map_err(|_| failure(format!("the launcher garbled the address of {peer}")))
    }

    fn raise(&self, flag: &str) {
        // A launcher may refuse all puts of a key but the first.
        let _ = self.put(&self.key(flag, 0), "1");
    }

    fn is_raised(&self, flag: &str) -> Result<bool> {
        let mut answers = lock(&self.answers);
        self.send(&[self.get_request(&self.key(flag, 0))])?;
        // A refusal is how PMI-1 says that a key is absent.
        let line = self.receive(&mut answers, "get_result")?;
        Ok(!is_refusal(&line) && value_of(&line)? == "1")
    }

    fn barrier(&self) -> Result<()> {
        let mut answers = lock(&self.answers);
        let mut lines = self.held.as_ref().map(|held| std::mem::take(&mut *lock(held))).unwrap_or_default();
        let puts = lines.len();
        lines.push(Line::new("barrier_in"));
        self.send(&lines)?;
        (0..puts).try_for_each(|_| self.answer(&mut answers, "put_result").map(drop))?;
        self.answer(&mut answers, "barrier_out").map(drop)
    }

    fn start_over(&self) {
        self.returns.fetch_add(1, Relaxed);
    }

    fn finalize(&self) -> Result<()> {
        self.ask(Line::new("finalize"), "finalize_ack").map(drop)
    }

    fn abort(&self, status: u8) -> Result<()> {
        // It takes no lock, since a barrier holds it.
        self.send(&[Line::new("abort").with("exitcode", status)])?;
        // Hydra may die of SIGPIPE, and lose the status, if the rank exits first. Slurm reads only the exit's.
        if self.store.starts_with(HYDRA_STORE) {
            await_kill();
        }
        Ok(())
    }

    fn takes_back(&self) -> bool {
        self.held.is_some()
    }

    fn come_back(&self) -> Result<()> {
        self.start_over();
        if self.takes_back() { self.init().map(drop) } else { Ok(()) }
    }

    fn inspection(&self) -> Option<BorrowedFd<'_>> {
        Some(self.inspection.as_ref()?.0.as_fd())
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Reads `(vector,(first node,nodes,ranks on each),...)`.
fn names_one_node(mapping: &str) -> bool {
    let numbers: Vec<&str> = mapping.split(|c: char| !c.is_ascii_digit()).filter(|n| !n.is_empty()).collect();
    let (blocks, rest) = numbers.as_chunks::<3>();
    mapping.starts_with("(vector,")
        && !blocks.is_empty()
        && rest.is_empty()
        && blocks.iter().all(|[first, nodes, _]| *first == blocks[0][0] && *nodes == "1")
}

/// Hydra 4.1 and 4.2 put a word after the value. None that is asked for here has blanks.
fn value_of(answer: &Line) -> Result<String> {
    Ok(answer.parse::<String>("value")?.split(' ').next().unwrap_or_default().into())
}

fn is_refusal(line: &Line) -> bool {
    line.get("rc").is_some_and(|code| code != "0")
}

fn unexpected(line: &Line, expected: &str) -> Error {
    failure(format!("the launcher answered `{line}` where `{expected}` was due"))
}

fn lost(cause: io::Error) -> Error {
    failure(format!("the connection to the launcher is lost: {cause}"))
}
