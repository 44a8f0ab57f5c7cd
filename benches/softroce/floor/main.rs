//! The floor for Tagrail's verbs link: sends on one RC queue pair, with buffers registered beforehand and
//! no protocol. `floor 0 DIR` and `floor 1 DIR` meet through files in DIR, and side 0 prints the figures.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ibverbs::{CompletionQueue, MemoryRegion, QueuePair, QueuePairEndpoint, ibv_qp_type, ibv_wc};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SMALL: usize = 8;
const LARGE: usize = 1 << 20;
/// The messages in a window, as in `../exchange.c`.
const SMALL_WINDOW: usize = 64;
const LARGE_WINDOW: usize = 8;
const SEND: u64 = 0;
const RECEIVE: u64 = 1;
/// rxe's GID for the interface's IPv4 address.
const GID_INDEX: u32 = 1;

struct End<'a> {
    pair: QueuePair<'a>,
    completions: &'a CompletionQueue<'a>,
    outgoing: MemoryRegion<u8>,
    incoming: MemoryRegion<u8>,
    arrived: usize,
}

impl End<'_> {
    fn offer(&mut self) -> Result<()> {
        // SAFETY: nothing else touches the buffer, which outlives the queue pair.
        Ok(unsafe { self.pair.post_receive(&mut self.incoming, .., RECEIVE) }?)
    }

    fn send(&mut self, count: usize, bytes: usize) -> Result<()> {
        // SAFETY: as above.
        Ok((0..count).try_for_each(|_| unsafe { self.pair.post_send(&mut self.outgoing, ..bytes, SEND) })?)
    }

    fn receive(&mut self, count: usize) -> Result<()> {
        let mut batch = [ibv_wc::default(); 32];
        while self.arrived < count {
            for completion in self.completions.poll(&mut batch)? {
                if let Some((status, _)) = completion.error() {
                    return Err(format!("a work request ended with status {status}").into());
                }
                if completion.wr_id() == RECEIVE {
                    self.arrived += 1;
                    self.offer()?;
                }
            }
        }
        self.arrived -= count;
        Ok(())
    }

    /// The median seconds for a window of messages and a short answer.
    fn time(&mut self, side: usize, rounds: usize, window: usize, bytes: usize) -> Result<f64> {
        let mut seconds = Vec::new();
        for _ in 0..rounds {
            let start = Instant::now();
            if side == 0 {
                self.send(window, bytes)?;
                self.receive(1)?;
            } else {
                self.receive(window)?;
                self.send(1, SMALL)?;
            }
            seconds.push(start.elapsed().as_secs_f64());
        }
        seconds.sort_by(f64::total_cmp);
        Ok(seconds[rounds / 2])
    }
}

/// Leaves `ours` for the other side, and waits for what it left.
fn swap(folder: &Path, name: &str, side: usize, ours: &[u8]) -> Result<Vec<u8>> {
    let file = |side: usize| folder.join(format!("{name}{side}"));
    fs::write(file(side).with_extension("part"), ours)?;
    fs::rename(file(side).with_extension("part"), file(side))?;
    while !file(1 - side).exists() {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(fs::read(file(1 - side))?)
}

fn main() -> Result<()> {
    let (side, folder) = match &env::args().collect::<Vec<_>>()[..] {
        [_, side, folder] if side == "0" || side == "1" => (side.parse()?, Path::new(folder).to_owned()),
        _ => return Err("usage: floor 0|1 DIR".into()),
    };
    let context = ibverbs::devices()?.get(0).ok_or("there is no RDMA device")?.open()?;
    let (completions, domain) = (context.create_cq(1024, 0)?, context.alloc_pd()?);
    let mut builder = domain.create_qp(&completions, &completions, ibv_qp_type::IBV_QPT_RC);
    let prepared =
        builder.set_gid_index(GID_INDEX).set_timeout(15).set_max_send_wr(256).set_max_recv_wr(256).build()?;
    let theirs = swap(&folder, "endpoint", side, &serde_json::to_vec(&prepared.endpoint())?)?;
    let pair = prepared.handshake(serde_json::from_slice::<QueuePairEndpoint>(&theirs)?)?;
    let (outgoing, incoming) = (domain.allocate(LARGE)?, domain.allocate(LARGE)?);
    let mut end = End { pair, completions: &completions, outgoing, incoming, arrived: 0 };
    (0..2 * SMALL_WINDOW).try_for_each(|_| end.offer())?;
    swap(&folder, "ready", side, b"")?;

    let latency = end.time(side, 1000, 1, SMALL)? / 2.0;
    let rate = SMALL_WINDOW as f64 / end.time(side, 100, SMALL_WINDOW, SMALL)?;
    let bandwidth = (LARGE_WINDOW * LARGE) as f64 / end.time(side, 7, LARGE_WINDOW, LARGE)?;
    if side == 0 {
        println!("latency {:.1}\nrate {rate:.0}\nbandwidth {:.1}", latency * 1e6, bandwidth / 1e6);
    }
    swap(&folder, "done", side, b"").map(drop)
}
