//! The floor for Tagrail's verbs link: sends, writes and reads on one RC queue pair, with buffers registered beforehand and
//! no protocol. `floor 0 DIR` and `floor 1 DIR` meet through files in DIR, and side 0 prints the figures.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ibverbs::{CompletionQueue, MemoryRegion, QueuePair, QueuePairEndpoint, ibv_qp_type, ibv_wc};
use ibverbs_sys::{ibv_qp, ibv_send_flags, ibv_send_wr, ibv_sge, ibv_wr_opcode};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SMALL: usize = 8;
const LARGE: usize = 1 << 20;
/// The messages in a window, as in `../exchange.c`.
const SMALL_WINDOW: usize = 64;
const LARGE_WINDOW: usize = 8;
const SEND: u64 = 0;
const RECEIVE: u64 = 1;
const ACCESS: u64 = 2;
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
                self.arrived += usize::from(completion.wr_id() != SEND);
                if completion.wr_id() == RECEIVE {
                    self.offer()?;
                }
            }
        }
        self.arrived -= count;
        Ok(())
    }

    /// The median seconds for a window of messages and a short answer.
    fn time(&mut self, side: usize, rounds: usize, window: usize, bytes: usize) -> Result<f64> {
        median(rounds, || match side {
            0 => self.send(window, bytes).and_then(|()| self.receive(1)),
            _ => self.receive(window).and_then(|()| self.send(1, SMALL)),
        })
    }

    /// The same for writes or reads at the other side's address and key. The crate has no call for those.
    fn time_access(
        &mut self,
        opcode: u32,
        [address, key]: [u64; 2],
        rounds: usize,
        window: usize,
        bytes: usize,
    ) -> Result<f64> {
        const { assert!(size_of::<QueuePair>() == size_of::<*mut ibv_qp>()) };
        // SAFETY: that pointer is all that the type holds.
        let pair: *mut ibv_qp = unsafe { std::mem::transmute_copy(&self.pair) };
        // On rxe a region's two keys are equal.
        let mut data = ibv_sge {
            addr: self.outgoing.as_ptr() as u64,
            length: bytes as u32,
            lkey: self.outgoing.rkey().key,
        };
        let send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
        let mut request = ibv_send_wr {
            wr_id: ACCESS,
            sg_list: &mut data,
            num_sge: 1,
            opcode,
            send_flags,
            ..Default::default()
        };
        (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (address, key as u32);
        median(rounds, || {
            for _ in 0..window {
                // SAFETY: the queue pair is alive, and nothing else touches the buffer.
                let code = unsafe {
                    (*(*pair).context).ops.post_send.ok_or("no post")?(
                        pair,
                        &mut request,
                        &mut std::ptr::null_mut(),
                    )
                };
                (code == 0).then_some(()).ok_or("a post has failed")?;
            }
            self.receive(window)
        })
    }
}

fn median(rounds: usize, mut round: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut time = |start: Instant| round().map(|()| start.elapsed().as_secs_f64());
    let mut seconds = (0..rounds).map(|_| time(Instant::now())).collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[rounds / 2])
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
    builder.allow_remote_rw().set_max_rd_atomic(16).set_max_dest_rd_atomic(16);
    let prepared =
        builder.set_gid_index(GID_INDEX).set_timeout(15).set_max_send_wr(256).set_max_recv_wr(256).build()?;
    let theirs = swap(&folder, "endpoint", side, &serde_json::to_vec(&prepared.endpoint())?)?;
    let pair = prepared.handshake(serde_json::from_slice::<QueuePairEndpoint>(&theirs)?)?;
    let (outgoing, incoming) = (domain.allocate(LARGE)?, domain.allocate(LARGE)?);
    let mut end = End { pair, completions: &completions, outgoing, incoming, arrived: 0 };
    (0..2 * SMALL_WINDOW).try_for_each(|_| end.offer())?;
    let ours = serde_json::to_vec(&[end.incoming.as_ptr() as u64, end.incoming.rkey().key.into()])?;
    let remote = serde_json::from_slice(&swap(&folder, "ready", side, &ours)?)?;

    let latency = end.time(side, 1000, 1, SMALL)? / 2.0;
    let rate = SMALL_WINDOW as f64 / end.time(side, 100, SMALL_WINDOW, SMALL)?;
    let bandwidth = (LARGE_WINDOW * LARGE) as f64 / end.time(side, 7, LARGE_WINDOW, LARGE)?;
    if side == 0 {
        println!("latency {:.1}\nrate {rate:.0}\nbandwidth {:.1}", latency * 1e6, bandwidth / 1e6);
        for (name, opcode) in
            [("put", ibv_wr_opcode::IBV_WR_RDMA_WRITE), ("get", ibv_wr_opcode::IBV_WR_RDMA_READ)]
        {
            println!("{name} {:.1}", end.time_access(opcode, remote, 1000, 1, SMALL)? * 1e6);
            let seconds = end.time_access(opcode, remote, 7, LARGE_WINDOW, LARGE)?;
            println!("{name}s {:.1}", (LARGE_WINDOW * LARGE) as f64 / seconds / 1e6);
        }
    }
    swap(&folder, "done", side, b"").map(drop)
}
