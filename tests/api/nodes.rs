//! Jobs on simulated nodes, which talk over TCP on loopback.

use crate::common::Job;
use crate::{SIZES, pattern};

#[test]
fn ranks_on_uneven_nodes_all_call_each_other_at_once() {
    Job::on_nodes(&[0, 1, 0, 2, 1, 0]).env("TAGRAIL_STATS", "1").run_and_judge(
        |world| {
            let (me, size) = (world.rank(), world.size());
            for bytes in SIZES {
                let data = pattern(me, bytes);
                world.scope(|scope| {
                    (0..size).try_for_each(|peer| world.to(peer).start(scope, &data).map(drop))?;
                    for peer in 0..size {
                        assert!(world.from(peer).receive_vec::<u8>()?.0 == pattern(peer, bytes));
                    }
                    tagrail::Result::Ok(())
                })?;
            }
            Ok(())
        },
        |outcome| {
            assert_eq!(outcome.output.matches(": tcp: sent").count(), 6, "{}", outcome.output);
            assert_eq!(outcome.output.matches(": shm: sent").count(), 5, "{}", outcome.output);
            assert!(!outcome.output.contains("rail over"), "{}", outcome.output);
        },
    );
}
