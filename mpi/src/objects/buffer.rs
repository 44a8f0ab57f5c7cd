//! Buffers for buffered sends. The engine keeps the copies; an attached buffer is the budget for them.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tagrail::datatype::Source;
use tagrail::engine::{Engine, Receipt, Request, Sending};
use tagrail::tagged::Envelope;

use super::lock;
use crate::abi::*;
use crate::failure::{Result, ensure, failure};

/// The buffer of communicators that have none of their own.
pub static PROCESS: SendBuffer = SendBuffer::new();

/// How many copies were ever held. One count for all buffers keeps a ticket from fitting the wrong one.
static SERIAL: AtomicU64 = AtomicU64::new(0);

pub struct SendBuffer(Mutex<Account>);

struct Account {
    /// The address and size that the program gave.
    attached: Option<(usize, usize)>,
    /// Oldest first.
    copies: VecDeque<Held>,
    used: usize,
    /// Past this many copies, finished ones are looked for even if there is room.
    sweep_at: usize,
}

struct Held {
    request: Request,
    cost: usize,
    serial: u64,
}

/// What [`SendBuffer::recall`] finds a send by.
#[derive(Clone, Copy)]
pub enum Ticket {
    Gone(Receipt),
    Held { serial: u64 },
}

impl SendBuffer {
    pub const fn new() -> Self {
        Self(Mutex::new(Account { attached: None, copies: VecDeque::new(), used: 0, sweep_at: 0 }))
    }

    pub fn is_attached(&self) -> bool {
        lock(&self.0).attached.is_some()
    }

    pub fn attach(&self, address: usize, size: usize) -> Result {
        let mut account = lock(&self.0);
        ensure!(account.attached.is_none(), MPI_ERR_BUFFER, "a buffer is attached already; detach it first");
        account.attached = Some((address, size));
        Ok(())
    }

    /// Waits for the sends, and returns the address and size. Those are 0 if nothing was attached.
    pub fn detach(&self, engine: &Engine) -> Result<(usize, usize)> {
        self.flush(engine)?;
        Ok(lock(&self.0).attached.take().unwrap_or_default())
    }

    pub fn send(&self, engine: &Engine, to: Envelope, data: Source) -> Result<Ticket> {
        let (bytes, mut account) = (data.bytes(), lock(&self.0));
        let size = match account.attached {
            Some((MPI_BUFFER_AUTOMATIC, _)) => usize::MAX,
            Some((_, size)) => size,
            None => {
                return Err(failure!(MPI_ERR_BUFFER, "no buffer is attached; call MPI_Buffer_attach first"));
            }
        };
        let cost = bytes + MPI_BSEND_OVERHEAD as usize;
        if cost > size - account.used || account.copies.len() > account.sweep_at {
            engine.poll()?;
            account.sweep(engine)?;
        }
        let free = size - account.used;
        ensure!(
            cost <= free,
            MPI_ERR_BUFFER,
            "the message needs {bytes} bytes and MPI_BSEND_OVERHEAD, but {free} of the attached buffer's {size} \
             are free; attach a larger one, or MPI_BUFFER_AUTOMATIC"
        );
        let (request, serial) = match engine.send_copy(to, data)? {
            Sending::Gone(receipt) => return Ok(Ticket::Gone(receipt)),
            Sending::Going(request) => (request, SERIAL.fetch_add(1, Relaxed)),
        };
        account.copies.push_back(Held { request, cost, serial });
        account.used += cost;
        Ok(Ticket::Held { serial })
    }

    /// Cancels a send, and says whether that worked.
    pub fn recall(&self, engine: &Engine, ticket: Ticket) -> tagrail::base::Result<bool> {
        let sending = match ticket {
            Ticket::Gone(receipt) => Sending::Gone(receipt),
            Ticket::Held { serial } => {
                let mut account = lock(&self.0);
                let place = account.copies.binary_search_by_key(&serial, |copy| copy.serial);
                let Some(copy) = place.ok().and_then(|place| account.copies.remove(place)) else {
                    return Ok(false);
                };
                account.used -= copy.cost;
                Sending::Going(copy.request)
            }
        };
        engine.recall(sending)
    }

    /// A mark behind all sends so far.
    pub fn mark(&self) -> u64 {
        lock(&self.0).copies.back().map_or(0, |copy| copy.serial + 1)
    }

    /// Whether the sends before `mark` have left the buffer.
    pub fn is_flushed(&self, engine: &Engine, mark: u64) -> tagrail::base::Result<bool> {
        let mut account = lock(&self.0);
        while let Some(&Held { request, cost, .. }) = account.copies.front().filter(|copy| copy.serial < mark)
        {
            let Some(outcome) = engine.take(request).transpose() else { return Ok(false) };
            account.copies.pop_front();
            account.used -= cost;
            outcome?;
        }
        Ok(true)
    }

    pub fn flush(&self, engine: &Engine) -> Result {
        let mark = self.mark();
        Ok(engine.wait_until(|| Ok(self.is_flushed(engine, mark)?.then_some(())))?)
    }
}

impl Account {
    fn sweep(&mut self, engine: &Engine) -> Result {
        let mut result = Ok(());
        self.copies.retain(|copy| {
            let Some(outcome) = engine.take(copy.request).transpose() else { return true };
            self.used -= copy.cost;
            if let Err(error) = outcome {
                result = Err(error.into());
            }
            false
        });
        self.sweep_at = 2 * self.copies.len() + 16;
        result
    }
}
