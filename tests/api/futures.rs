//! Requests as futures, and what may cross threads.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::executor::block_on;
use futures::future::{Either, select, try_join_all};
use tagrail::*;

use crate::common::{announce, ranks, sleep_until};
use crate::{SIZES, kind, pattern};

struct Doorbell(mpsc::Sender<()>);

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

#[test]
fn a_task_is_woken_by_its_message_and_by_nothing_else() {
    ranks(2, |world| {
        for (step, bytes) in SIZES.into_iter().enumerate() {
            let (event, data) = (format!("asleep {step}"), pattern(step, bytes));
            if world.rank() == 1 {
                sleep_until(&event);
                world.to(0).mode(Mode::Synchronous).send(&data)?;
                continue;
            }
            let mut request = pin!(world.from(1).start_owned(vec![0u8; bytes])?);
            let (bell, rings) = mpsc::channel();
            let waker = Waker::from(Arc::new(Doorbell(bell)));
            // Only the latest waker counts.
            assert!(request.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            assert!(request.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            assert!(rings.recv_timeout(Duration::from_millis(20)).is_err());
            announce(&event);
            rings.recv_timeout(Duration::from_secs(100)).unwrap();
            let Poll::Ready(outcome) = request.poll(&mut Context::from_waker(&waker)) else {
                panic!("woken early")
            };
            assert!(outcome?.0 == data);
        }
        Ok(())
    });
}

#[test]
fn many_requests_are_awaited_together_and_one_that_loses_a_race_is_cancelled() {
    ranks(3, |world| {
        let (right, left) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
        let size = |tag: u64| SIZES[tag as usize % 6];
        block_on(async {
            let receives =
                (0..60).map(|tag| world.from(left).tag(tag).start_owned(vec![0; size(tag)]).unwrap());
            let sends = (0..60)
                .rev()
                .map(|tag| world.to(right).tag(tag).start_owned(pattern(tag, size(tag))).unwrap());
            for (data, status) in try_join_all(receives.chain(sends)).await? {
                assert!(data == pattern(status.tag, size(status.tag)));
            }
            let never = world.from(left).tag(1).start_owned(vec![0u8])?;
            let short = world.from(left).tag(2).start_owned(vec![0u8])?;
            world.to(right).tag(2).send(b"too long")?;
            let Either::Right((outcome, _)) = select(never, short).await else { panic!("nothing had tag 1") };
            assert_eq!(kind(outcome), ErrorKind::Truncated);
            Result::<()>::Ok(())
        })?;
        assert!(world.dump().entries.iter().all(|entry| entry.purpose == Purpose::Collective));
        Ok(())
    });
}

/// Whether a type has a trait: an inherent constant hides the fallback exactly where its bound holds.
macro_rules! has {
    ($type:ty: $trait:path) => {{
        #[allow(dead_code)]
        trait Fallback {
            const HOLDS: bool = false;
        }
        struct Probe<T>(std::marker::PhantomData<T>);
        impl<T> Fallback for Probe<T> {}
        #[allow(dead_code)]
        impl<T: $trait> Probe<T> {
            const HOLDS: bool = true;
        }
        <Probe<$type>>::HOLDS
    }};
}

macro_rules! crosses_threads {
    ($($type:ty: $send:literal, $sync:literal;)*) => {
        $(const _: () = assert!(has!($type: Send) == $send && has!($type: Sync) == $sync, stringify!($type));)*
    };
}

// Whether each is `Send` and `Sync`. A scope's ledger has no lock, so what refers to it stays on its thread.
crosses_threads! {
    World: true, true;
    Communicator: true, true;
    Destination: true, true;
    Origin: true, true;
    Message: true, true;
    Buffer<u8>: true, true;
    Error: true, true;
    Selection<u8>: true, true;
    Request<Vec<u8>>: true, true;
    Request<Buffer<u8>>: true, true;
    Request<Vec<*const u8>>: false, true;
    Persistent<u8>: true, true;
    PartitionedSend<u8>: true, true;
    PartitionedReceive<u8>: true, true;
    Partition<u8>: true, true;
    Partition<*const u8>: false, false;
    Arrivals<u8>: false, true;
    Scope: true, false;
    &Scope: false, false;
    Request<&[u8]>: false, true;
    Request<&mut [u8]>: false, true;
    Request<ViewMut<u8>>: false, true;
}

const _: () = assert!(has!(Request<Vec<u8>>: Future) && !has!(Request<&mut [u8]>: Future));
