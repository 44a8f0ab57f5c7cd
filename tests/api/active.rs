//! Active messages, and peers that are added and removed.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use tagrail::{ActiveMessages, AddedPeer, ErrorKind, Invitation, Peer, Result, World};

use crate::common::{Job, announce, ranks, sleep_until};
use crate::{SIZES, kind, memory_bytes, pattern};

#[path = "../../examples/meet.rs"]
mod meet;

fn wait_until(active: &mut ActiveMessages, is_done: impl Fn() -> bool) -> Result<()> {
    while !is_done() {
        active.wait()?;
    }
    Ok(())
}

/// Adds the other of two ranks as if it were a stranger.
fn add_other(world: &World, active: &mut ActiveMessages) -> Result<AddedPeer> {
    let (invitation, other) = (Invitation::new()?, 1 - world.rank());
    world.to(other).send(invitation.address().as_bytes())?;
    active.add_peer(invitation, &String::from_utf8(world.from(other).receive_vec()?.0).unwrap())
}

#[test]
fn each_of_256_handlers_has_its_own_state_and_can_reply() {
    Job::on_nodes(&[0, 0, 1]).run(|world| {
        let (me, size, replies) = (world.rank(), world.size(), RefCell::new(Vec::new()));
        let mut active = world.active_messages()?;
        active.register(0, |reply| {
            replies.borrow_mut().push((reply.sender, reply.payload.to_vec()));
            Ok(())
        })?;
        for id in 1..=255 {
            let mut calls = 0;
            active.register(id, move |message| {
                calls += 1;
                message.reply(0, &[id, calls, message.payload[0]])
            })?;
        }
        let next = (me + 1) % size;
        let calls = || [1, 2].into_iter().flat_map(|round| (1..=255).map(move |id| (id, round)));
        calls().try_for_each(|(id, _)| active.send(next, id, &[me as u8]))?;
        // Its own replies, and the calls of the rank before it.
        let mut handled = 0;
        while handled < 2 * calls().count() {
            handled += active.wait()?;
        }
        let expected: Vec<_> =
            calls().map(|(id, round)| (Peer::Rank(next), vec![id, round, me as u8])).collect();
        assert_eq!(*replies.borrow(), expected);
        Ok(())
    });
}

#[test]
fn ranks_that_send_each_other_any_size_at_once_do_not_deadlock() {
    for nodes in [[0, 0], [0, 1]] {
        Job::on_nodes(&nodes).run(|world| {
            let (count, other) = (Cell::new(0), 1 - world.rank());
            let mut active = world.active_messages()?;
            active.register(9, |message| {
                assert!(message.payload == pattern(other, SIZES[count.replace(count.get() + 1)]));
                Ok(())
            })?;
            SIZES.into_iter().try_for_each(|bytes| active.send(other, 9, &pattern(world.rank(), bytes)))?;
            wait_until(&mut active, || count.get() == SIZES.len())
        });
    }
}

#[test]
fn an_unregistered_id_is_an_error_that_names_it_and_harms_no_other_message() {
    ranks(2, |world| {
        let mut active = world.active_messages()?;
        active.register(1, |_| Ok(()))?;
        active.register(2, |_| Ok(()))?;
        assert_eq!(kind(active.register(1, |_| Ok(()))), ErrorKind::Argument);
        assert_eq!(kind(active.send(2, 1, &[])), ErrorKind::Rank);
        assert!(active.unregister(2) && !active.unregister(2));
        if world.rank() == 0 {
            active.send(1, 2, &pattern(0, 5 << 20))?;
            return active.send(1, 1, &[]);
        }
        let error = active.wait().unwrap_err();
        assert_eq!(error.to_string(), "rank 0 sent an active message to id 2, which has no handler");
        assert_eq!(active.wait()?, 1);
        Ok(())
    });
}

#[test]
fn two_processes_that_were_started_apart_pass_up_to_64_mib_on_each_link() {
    const ROLE: &str = "TEST_IS_ONE_OF_TWO";
    if std::env::var_os(ROLE).is_some() {
        return meet::main().unwrap();
    }
    for link in ["shm", "tcp"] {
        let mut pair = [(); 2].map(|()| {
            let mut command = Command::new("timeout");
            command.arg("120").arg(std::env::current_exe().unwrap());
            command.args([std::thread::current().name().unwrap(), "--exact", "--no-capture", "--quiet"]);
            command.envs([(ROLE, "1"), ("TAGRAIL_LINKS", link), ("TAGRAIL_STATS", "1")]);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        });
        for (from, to) in [(0, 1), (1, 0)] {
            let mut lines = BufReader::new(pair[from].stdout.as_mut().unwrap()).lines().map(Result::unwrap);
            let address = lines.find(|line| line.starts_with("tagrail:")).unwrap();
            writeln!(pair[to].stdin.as_ref().unwrap(), "{address}").unwrap();
        }
        for output in pair.map(|child| child.wait_with_output().unwrap()) {
            let log = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success() && log.contains("7 of 7 messages came intact"), "{log}");
            assert!(log.contains(&format!(": {link}: sent 8 messages")) && !log.contains("is down"), "{log}");
        }
    }
}

#[test]
fn memory_descriptors_and_threads_stay_flat_over_1000_additions_and_removals() {
    let count = |directory| std::fs::read_dir(directory).unwrap().count();
    let holdings = || {
        let mappings = std::fs::read_to_string("/proc/self/maps").unwrap().matches("memfd").count();
        (count("/proc/self/fd"), mappings)
    };
    for nodes in [[0, 0], [0, 1]] {
        Job::on_nodes(&nodes).run(|world| {
            let heard = Cell::new(0);
            let mut active = world.active_messages()?;
            active.register(0, |_| {
                heard.update(|count| count + 1);
                Ok(())
            })?;
            let mut before = None;
            for round in 1..=1000 {
                let peer = add_other(world, &mut active)?;
                active.send(peer, 0, b"hello")?;
                wait_until(&mut active, || heard.get() == round)?;
                active.remove_peer(peer)?;
                assert_eq!(kind(active.send(peer, 0, &[])), ErrorKind::Unreachable);
                if round == 50 {
                    before = Some((holdings(), count("/proc/self/task"), memory_bytes("VmRSS")));
                }
            }
            let (held, threads, memory) = before.unwrap();
            assert_eq!(holdings(), held);
            // A thread that has been joined may be listed for a moment more.
            assert!(count("/proc/self/task") <= threads + 1 && memory_bytes("VmRSS") < memory + (1 << 20));
            Ok(())
        });
    }
}

#[test]
fn what_a_peer_sent_before_it_left_is_handled_however_late() {
    for nodes in [[0, 0], [0, 1]] {
        Job::on_nodes(&nodes).env("TAGRAIL_PEER_TIMEOUT", "1ms").run_and_judge(
            |world| {
                let mut active = world.active_messages()?;
                active.register(0, |message| {
                    assert!(message.payload == pattern(1, 40_000));
                    Ok(())
                })?;
                let peer = add_other(world, &mut active)?;
                if world.rank() == 0 {
                    active.send(peer, 0, &pattern(1, 40_000))?;
                    drop(active);
                    announce("left");
                } else {
                    sleep_until("left");
                    std::thread::sleep(std::time::Duration::from_millis(300));
                    assert_eq!((active.wait()?, active.added_peers().count()), (1, 0));
                }
                Ok(())
            },
            |outcome| assert!(!outcome.output.contains("is down"), "{}", outcome.output),
        );
    }
}

#[test]
fn a_peer_that_is_gone_is_an_error_that_spares_the_job() {
    for link in ["shm", "tcp"] {
        Job::new(1).env("TAGRAIL_LINKS", link).env("TAGRAIL_PEER_TIMEOUT", "200ms").run(|world| {
            let mut active = world.active_messages()?;
            let (ours, theirs) = (Invitation::new()?, Invitation::new()?);
            let peer = active.add_peer(ours, &theirs.address())?;
            drop(theirs);
            assert_eq!(kind(active.send(peer, 0, &pattern(0, 1 << 20))), ErrorKind::Unreachable);
            assert!(active.poll().unwrap_err().to_string().starts_with(&format!("{peer} is lost: ")));
            active.register(0, |_| Ok(()))?;
            active.send(0, 0, &[])?;
            assert_eq!(active.wait()?, 1);
            Ok(())
        });
    }
}

#[test]
fn an_address_may_be_retyped_but_not_changed() {
    Job::new(1).env("TAGRAIL_LINKS", "shm").run(|world| {
        let (mut active, mut random) = (world.active_messages()?, fastrand::Rng::with_seed(5));
        let own = Invitation::new()?;
        let address = own.address();
        assert!(active.add_peer(own, &address).unwrap_err().to_string().contains("own address"));
        for _ in 0..100 {
            let mut changed = address.clone();
            let place = random.usize(..address.len());
            match random.u8(..3) {
                0 => changed.truncate(place),
                1 => _ = changed.remove(place),
                _ => changed.insert(place, random.choice(['0', 'f', 'é', '\0']).unwrap()),
            }
            assert_eq!(kind(active.add_peer(Invitation::new()?, &changed)), ErrorKind::Argument);
        }
        let (start, end) = address.split_at(30);
        active
            .add_peer(Invitation::new()?, &format!("\u{feff} \"{}\r\n{end}\"\r\n", start.to_uppercase()))?;
        Ok(())
    });
}
