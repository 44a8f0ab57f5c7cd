//! Jobs on simulated nodes, which talk over TCP on loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::time::Duration;

use tagrail::{Result, World};

use crate::common::{Job, announce, ranks, sleep_until};
use crate::{SIZES, pattern};

fn exchange_with_all(world: &World) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    SIZES.into_iter().try_for_each(|bytes| {
        let data = pattern(me, bytes);
        world.scope(|scope| {
            (0..size).try_for_each(|peer| world.to(peer).start(scope, &data).map(drop))?;
            for peer in 0..size {
                assert!(world.from(peer).receive_vec::<u8>()?.0 == pattern(peer, bytes));
            }
            Ok(())
        })
    })
}

/// This process's TCP sockets: the addresses on which it listens, and how many are connected.
fn sockets() -> (Vec<SocketAddrV4>, usize) {
    let files = std::fs::read_dir("/proc/self/fd").unwrap();
    let own: Vec<_> = files.filter_map(|file| std::fs::read_link(file.unwrap().path()).ok()).collect();
    let table =
        ["tcp", "tcp6"].map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let (mut listening, mut connected) = (Vec::new(), std::collections::HashSet::new());
    for row in table.concat().lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
        if !own.contains(&format!("socket:[{}]", row[9]).into()) {
            continue;
        } else if row[3] == "0A" {
            let (ip, port) = row[1].split_once(':').unwrap();
            let ip = Ipv4Addr::from(u32::from_str_radix(ip, 16).unwrap().to_ne_bytes());
            listening.push(SocketAddrV4::new(ip, u16::from_str_radix(port, 16).unwrap()));
        } else {
            connected.insert(row[9].to_owned());
        }
    }
    listening.dedup();
    (listening, connected.len())
}

#[test]
fn ranks_on_uneven_nodes_all_call_each_other_at_once() {
    Job::on_nodes(&[0, 1, 0, 2, 1, 0]).env("TAGRAIL_STATS", "1").run_and_judge(
        exchange_with_all,
        |outcome| {
            let count = |text| outcome.output.matches(text).count();
            let counts =
                [": tcp: sent", ": tcp over lo: sent", ": shm: sent", "rail over", "falling back"].map(count);
            assert_eq!(counts, [6, 6, 5, 0, 0], "{}", outcome.output);
        },
    );
}

#[test]
fn it_is_enough_that_some_ranks_name_their_node_under_any_launcher() {
    let odd_ones = ["sh", "-c", r#"[ $((PMI_RANK % 2)) = 0 ] || export TAGRAIL_NODE=odd; exec "$@""#, "sh"];
    Job::new(4).args(&odd_ones).run(exchange_with_all);
    Job::under(&["mpiexec.hydra", "-launcher", "fork", "-hosts", "localhost"], 4)
        .args(&odd_ones)
        .run(exchange_with_all);
}

#[test]
fn a_job_listens_only_if_it_needs_to_and_connects_on_demand() {
    ranks(2, |world| world.barrier().map(|()| assert_eq!(sockets(), (Vec::new(), 0))));
    Job::on_nodes(&[0, 1, 2]).run(|world| {
        let (me, (listening, _)) = (world.rank(), sockets());
        assert!(listening.len() == 1 && listening[0].ip().is_loopback(), "{listening:?}");
        match me {
            0 => world.to(1).mode(tagrail::Mode::Synchronous).send(&[0u8])?,
            1 => _ = world.from(0).receive_value::<u8>()?,
            _ => sleep_until("0"),
        }
        assert_eq!(sockets().1, usize::from(me < 2));
        announce(&me.to_string());
        ["0", "1", "2"].into_iter().for_each(sleep_until);
        Ok(())
    });
}

#[test]
fn strangers_who_babble_or_stay_silent_get_nothing_and_harm_nothing() {
    Job::on_nodes(&[0, 1]).run(|world| {
        let (own_port, mut random) = (sockets().0[0], fastrand::Rng::with_seed(1));
        assert!(own_port.ip().is_loopback());
        let mut call = |bytes: std::ops::Range<usize>| {
            let mut stranger = TcpStream::connect(own_port).unwrap();
            // The rank may hang up before it has all.
            let _ = stranger.write_all(&pattern(random.u64(..), random.usize(bytes)));
            stranger
        };
        for mut babbler in (0..100).map(|_| call(48..100_000)) {
            assert!(matches!(babbler.read(&mut [0]), Ok(0) | Err(_)), "a stranger got an answer");
        }
        let silent: Vec<_> = (0..300).map(|_| call(0..48)).collect();
        exchange_with_all(world)?;
        assert!(sockets().1 < silent.len() + 100, "the rank keeps all silent callers");
        Ok(())
    });
}

#[test]
fn a_burst_leaves_although_its_sender_then_stays_away() {
    Job::on_nodes(&[0, 1]).run(|world| {
        for round in ["first", "second"] {
            if world.rank() == 0 {
                (0..500u32).try_for_each(|number| world.to(1).send(&[number]))?;
                sleep_until(round);
            } else {
                for number in 0..500 {
                    assert_eq!(world.from(0).receive_value::<u32>()?.0, number);
                }
                announce(round);
            }
        }
        Ok(())
    });
}

#[test]
fn an_idle_rank_with_connections_never_wakes() {
    let wakes = || -> u64 {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
        let tables = tasks.map(|task| std::fs::read_to_string(task.join("status")).unwrap());
        let service = tables.into_iter().find(|table| table.starts_with("Name:\ttagrail\n")).unwrap();
        let counts = service.lines().filter(|line| line.contains("ctxt_switches"));
        counts.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()).sum()
    };
    Job::on_nodes(&[0, 1]).run(|world| {
        exchange_with_all(world)?;
        // It may take a few turns to acknowledge, and to see that nothing is under way.
        let is_quiet = |_| {
            let before = wakes();
            std::thread::sleep(Duration::from_millis(400));
            wakes() == before
        };
        assert!((0..50).any(is_quiet));
        Ok(())
    });
}

#[test]
fn a_message_longer_than_4_gib_arrives() {
    const BYTES: usize = (4 << 30) + 12_345;
    let marks = || (0..BYTES).step_by((16 << 20) - 1).chain([BYTES - 1]).zip((1..=255).cycle());
    Job::on_nodes(&[0, 1]).run(|world| {
        let mut data = vec![0u8; BYTES];
        if world.rank() == 0 {
            marks().for_each(|(place, mark)| data[place] = mark);
            return world.to(1).send(&data);
        }
        assert_eq!(world.from(0).receive(&mut data)?.bytes, BYTES);
        assert!(marks().all(|(place, mark)| data[place] == mark));
        Ok(())
    });
}

#[test]
fn a_rank_that_is_leaving_still_answers_one_that_it_never_called() {
    Job::on_nodes(&[0, 1, 2, 3]).run(|world| {
        if world.rank() == 1 {
            std::thread::sleep(std::time::Duration::from_millis(300));
            let send = world.to(2).mode(tagrail::Mode::Synchronous).start_owned(vec![0u8])?;
            assert_eq!(send.cancel()?.1, None);
        }
        Ok(())
    });
}
