//! Seeing inside a job.

use rustix::process::{Signal, getppid, kill_process};
use tagrail::{Mode, Unfinished, World};

use crate::common::{Job, announce, ranks, sleep_until};

#[test]
fn a_dump_lists_exactly_what_is_unfinished() {
    ranks(1, |world| {
        let other = world.dup()?;
        assert_eq!(world.dump().to_string(), "rank 0: nothing is unfinished\n");
        let _posted = other.from_any().any_tag().start_owned(vec![0u8; 5])?;
        let _send = world.to(0).tag(1).mode(Mode::Synchronous).start_owned(vec![0u8; 1 << 20])?;
        (0..30).try_for_each(|step| world.to(0).tag(2 + step / 2).mode(Mode::Buffered).send(b"abc"))?;
        let _claimed = world.from(0).tag(16).claim()?;
        let dump = world.dump();
        let count = |kind| dump.entries.iter().filter(|entry| entry.kind == kind).count();
        let kinds = [Unfinished::Posted, Unfinished::Send, Unfinished::Unexpected, Unfinished::Claimed];
        assert_eq!((kinds.map(count), dump.entries.len()), ([1, 1, 30, 1], 33));
        for lines in [
            ":\n  posted receive from any rank, any tag, 5 bytes\nrank 0, on the world:\n",
            "  unfinished send to rank 0, tag 1, 1048576 bytes\n",
            "  unexpected message from rank 0, tag 8, 3 bytes (2 times)\n  and 15 more of that kind\n",
        ] {
            assert!(dump.to_string().contains(lines), "{dump}");
        }
        Ok(())
    });
}

/// Ranks 0 to 2 wait in a circle, rank 3 computes, and rank 4 is at its end.
fn hang(world: &World, when_stuck: impl FnOnce()) -> tagrail::Result<()> {
    world.barrier()?;
    match world.rank() {
        0 => world
            .to(3)
            .tag(9)
            .send(b"unread")
            .and_then(|()| world.from(1).tag(5).receive(&mut [0u32]).map(drop)),
        1 => world.to(2).mode(Mode::Synchronous).send(b"x"),
        2 => world.from(0).tag(6).probe().map(drop),
        3 => {
            when_stuck();
            sleep_until("never");
            Ok(())
        }
        _ => Ok(()),
    }
}

const HUNG: [&str; 9] = [
    "rank 0, on the world:\n  posted receive from rank 1, tag 5, 4 bytes\n",
    "rank 1, on the world:\n  unfinished send to rank 2, tag 0, 1 bytes\n",
    "  probe for rank 0, tag 6\n  unexpected message from rank 1, tag 0, 1 bytes\n",
    "rank 3, on the world:\n  unexpected message from rank 0, tag 9, 6 bytes\n",
    "rank 0 waits for rank 1\nrank 1 waits for rank 2\nrank 2 waits for rank 0\n",
    "rank 3 waits for no message\n",
    "rank 4 waits for all ranks",
    "ranks wait in a circle: 0 -> 1 -> 2 -> 0\n",
    "the job was ended by",
];

#[test]
fn a_hung_job_shows_who_waits_for_whom_at_its_timeout_and_on_quit() {
    let quit = || {
        std::thread::sleep(std::time::Duration::from_secs(3));
        kill_process(getppid().unwrap(), Signal::QUIT).unwrap();
    };
    let by_timeout =
        Job::new(5).args(&["--timeout", "6"]).launch(|| tagrail::run(|world| hang(world, || ())).unwrap());
    let by_signal = Job::new(5)
        .args(&["prlimit", "--core=0"])
        .launch(|| tagrail::run(|world| hang(world, quit)).unwrap());
    for (outcome, status) in [(by_timeout.unwrap(), 124), (by_signal.unwrap(), 131)] {
        assert_eq!(outcome.status.code(), Some(status), "{}", outcome.output);
        HUNG.iter().for_each(|words| {
            assert!(outcome.output.contains(words), "no {words:?} in:\n{}", outcome.output)
        });
    }
}

#[test]
fn a_rank_that_finalizes_on_another_node_is_in_no_circle() {
    let stuck = |world: &World| match world.rank() {
        0 => world.from(1).receive(&mut [0u8]).map(drop),
        _ => Ok(()),
    };
    let job = Job::on_nodes(&[0, 1]).args(&["--timeout", "3"]);
    let output = job.launch(|| tagrail::run(stuck).unwrap()).unwrap().output;
    let waits = "rank 0 waits for rank 1\nrank 1 waits for all ranks to finalize\n";
    assert!(output.contains(waits) && !output.contains("wait in a circle"), "{output}");
}

#[test]
fn a_job_goes_on_after_the_dump_that_a_signal_asks_for() {
    let program = |world: &World| {
        if world.rank() == 0 {
            let request = world.from(1).tag(4).start_owned(vec![0u8])?;
            announce("posted");
            return request.wait().map(drop);
        }
        sleep_until("posted");
        kill_process(getppid().unwrap(), Signal::URG).unwrap();
        // The launcher writes to a file.
        let log = format!("/proc/{}/fd/2", getppid().unwrap().as_raw_pid());
        while !std::fs::read_to_string(&log).unwrap().contains("who waits for whom") {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        world.to(0).tag(4).send(b"x")
    };
    Job::new(2).run_and_judge(program, |outcome| {
        assert!(
            outcome.output.contains("rank 0 waits for rank 1\nrank 1 waits for no message\n"),
            "{outcome:?}"
        );
    });
}
