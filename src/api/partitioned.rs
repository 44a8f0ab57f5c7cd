//! Messages whose parts are filled, and are used, one by one and by any threads.
#![allow(unsafe_code)]

use std::alloc::{Allocator, Global};
use std::ops::{Deref, DerefMut};
use std::slice;

use super::memory::{Data, Room};
use super::{Communicator, Destination, Origin, Receivable, Sendable, Status};
use crate::base::{Error, ErrorKind, Result};
use crate::engine::{Engine, Partitioned, Side};
use crate::tagged::Envelope;

/// What both ends have. The engine uses the values only inside [`Self::round`].
struct End<'c, T, A: Allocator> {
    engine: &'c Engine,
    operation: Partitioned,
    values: Vec<T, A>,
    /// A round was given up, so the ends no longer agree on which comes next.
    is_broken: bool,
}

impl<'c, T, A: Allocator> End<'c, T, A> {
    fn new(
        on: &'c Communicator<'c>,
        address: Envelope,
        side: Side,
        values: Vec<T, A>,
        partitions: usize,
    ) -> Result<Self> {
        if partitions == 0 || !values.len().is_multiple_of(partitions) {
            let message = format!("{} values do not make {partitions} equal partitions", values.len());
            return Err(Error::new(ErrorKind::Count, message));
        }
        let address = on.comm.pair(address, matches!(side, Side::Send(_)))?;
        let operation = Partitioned::new(Some(address), side, partitions);
        Ok(Self { engine: on.engine, operation, values, is_broken: false })
    }

    /// Starts, runs `body` and waits. It gives the bytes received. However it is left, the values are free.
    fn round<R>(&mut self, body: impl FnOnce(Round<'_, T>) -> Result<R>) -> Result<(R, usize)> {
        struct Exit<'a>(&'a Engine, &'a Partitioned);
        impl Drop for Exit<'_> {
            fn drop(&mut self) {
                self.1.abandon(self.0);
            }
        }
        if std::mem::replace(&mut self.is_broken, true) {
            return Err(Error::new(
                ErrorKind::Request,
                "an earlier round of this partitioned message failed",
            ));
        }
        let Self { engine, ref operation, .. } = *self;
        let _exit = Exit(engine, operation);
        operation.start(engine)?;
        let length = self.values.len() / operation.partitions();
        let value = body(Round { engine, operation, start: self.values.as_mut_ptr(), length })?;
        operation.ready_rest(engine)?;
        let bytes = engine.wait_until(|| operation.take(engine).transpose())?;
        self.is_broken = false;
        Ok((value, bytes))
    }
}

struct Round<'r, T> {
    engine: &'r Engine,
    operation: &'r Partitioned,
    start: *mut T,
    /// The values in each partition.
    length: usize,
}

/// A send whose partitions leave as they are filled, from [`Destination::partitioned`].
///
/// ```
/// # tagrail::run(|world| {
/// let mut send = world.to(world.rank()).partitioned(vec![0u32; 8], 4)?;
/// let mut receive = world.from(world.rank()).partitioned(vec![0u32; 8], 2)?;
/// receive.round(|arrivals| {
///     send.round(|partitions| {
///         std::thread::scope(|threads| {
///             for (number, mut partition) in (1..).zip(partitions) {
///                 threads.spawn(move || {
///                     partition.fill(number);
///                     partition.ready()
///                 });
///             }
///         });
///         Ok(())
///     })?;
///     assert_eq!(arrivals.wait(1)?, [3, 3, 4, 4]);
///     Ok(())
/// })?;
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
pub struct PartitionedSend<'c, T, A: Allocator = Global>(End<'c, T, A>);

/// A receive whose partitions can be used as they arrive, from [`Origin::partitioned`].
pub struct PartitionedReceive<'c, T, A: Allocator = Global> {
    end: End<'c, T, A>,
    status: Status,
}

impl<'c> Destination<'c> {
    /// A send of `data` in equal `partitions`, for any number of rounds. It matches only a partitioned receive,
    /// in the order in which they are made. Its tag has 31 bits, and its mode is standard.
    #[doc(alias = "MPI_Psend_init")]
    pub fn partitioned<T: Sendable, A: Allocator>(
        self,
        data: Vec<T, A>,
        partitions: usize,
    ) -> Result<PartitionedSend<'c, T, A>> {
        // SAFETY: the values do not move with the vector, and a round sends only those that it no longer lends.
        let side = Side::Send(unsafe { data.source() });
        End::new(self.communicator, self.envelope()?, side, data, partitions).map(PartitionedSend)
    }
}

impl<'c> Origin<'c> {
    /// The partner of [`Destination::partitioned`], whose partitions may differ. It needs one rank and one tag.
    #[doc(alias = "MPI_Precv_init")]
    pub fn partitioned<T: Receivable, A: Allocator>(
        self,
        mut into: Vec<T, A>,
        partitions: usize,
    ) -> Result<PartitionedReceive<'c, T, A>> {
        let pattern = self.pattern()?;
        let (Some(source), Some(peer), u64::MAX) = (self.rank, pattern.source, pattern.mask) else {
            return Err(Error::new(ErrorKind::Argument, "a partitioned receive needs one rank and one tag"));
        };
        // SAFETY: the values do not move with the vector, and a round lends only those that have arrived.
        let side = Side::Receive(unsafe { into.target() });
        let address = Envelope { peer, context: pattern.context, tag: self.tag };
        let end = End::new(self.communicator, address, side, into, partitions)?;
        Ok(PartitionedReceive { end, status: Status { source, tag: self.tag, bytes: 0 } })
    }
}

impl<T, A: Allocator> PartitionedSend<'_, T, A> {
    /// Sends the message once. `fill` gets the partitions; those that it does not make ready leave when it returns.
    /// After an error or a panic they do not, and every later round fails.
    pub fn round<R>(&mut self, fill: impl FnOnce(Vec<Partition<'_, T>>) -> Result<R>) -> Result<R> {
        let body = |Round { engine, operation, start, length }: Round<'_, T>| {
            // The partitions are apart, and the engine reads none before it is given up or `fill` is over.
            let values =
                |index| std::ptr::slice_from_raw_parts_mut(start.wrapping_add(index * length), length);
            let partition = |index| Partition { engine, operation, index, values: values(index) };
            fill((0..operation.partitions()).map(partition).collect())
        };
        Ok(self.0.round(body)?.0)
    }
}

/// One partition of a send, as a slice to fill.
pub struct Partition<'r, T> {
    engine: &'r Engine,
    operation: &'r Partitioned,
    index: usize,
    /// A reference would claim to be exclusive while [`Self::ready`] sends it.
    values: *mut [T],
}

// SAFETY: it stands for a mutable slice.
unsafe impl<T: Send> Send for Partition<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Partition<'_, T> {}

impl<T> Partition<'_, T> {
    /// Lets it leave. Small neighbours travel together, once all are ready.
    #[doc(alias("MPI_Pready", "MPI_Pready_range", "MPI_Pready_list"))]
    pub fn ready(self) -> Result<()> {
        self.operation.ready(self.engine, std::iter::once(self.index))
    }
}

impl<T> Deref for Partition<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the round lends them to this partition alone.
        unsafe { &*self.values }
    }
}

impl<T> DerefMut for Partition<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { &mut *self.values }
    }
}

impl<T, A: Allocator> PartitionedReceive<'_, T, A> {
    /// Receives the message once: runs `watch`, and waits for what has not yet arrived. After an error or a panic
    /// of `watch`, every later round fails.
    pub fn round<R>(&mut self, watch: impl FnOnce(&Arrivals<'_, T>) -> Result<R>) -> Result<(R, Status)> {
        let (value, bytes) = self.end.round(|round| watch(&Arrivals(round)))?;
        Ok((value, Status { bytes, ..self.status }))
    }

    /// What the last round received.
    pub fn buffer(&self) -> &[T] {
        &self.end.values
    }
}

/// The partitions of a receive during a round.
pub struct Arrivals<'r, T>(Round<'r, T>);

// SAFETY: it gives out only shared slices.
unsafe impl<T: Sync> Sync for Arrivals<'_, T> {}

impl<T> Arrivals<'_, T> {
    /// The partition at `index`, if it has arrived.
    #[doc(alias = "MPI_Parrived")]
    pub fn test(&self, index: usize) -> Result<Option<&[T]>> {
        self.0.engine.poll()?;
        self.look(index)
    }

    /// Waits for the partition at `index`.
    pub fn wait(&self, index: usize) -> Result<&[T]> {
        self.0.engine.wait_until(|| self.look(index))
    }

    fn look(&self, index: usize) -> Result<Option<&[T]>> {
        let Round { engine, operation, start, length } = self.0;
        // SAFETY: a partition that has arrived exists, and the engine writes no more to it in this round.
        let values = || unsafe { slice::from_raw_parts(start.add(index * length), length) };
        Ok(operation.has_arrived(engine, index)?.then(values))
    }
}
