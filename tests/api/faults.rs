//! Two ranks in network namespaces of the test's own, joined by two rails that fail.

use std::process::Command;
use std::time::{Duration, Instant};

use tagrail::{Result, World};

use crate::common::Job;
use crate::{SIZES, pattern};

/// Makes the nodes, inside a namespace that has no other network, and then runs its arguments.
const FABRIC: &str = r#"set -e; mount -t tmpfs none /run; ip netns add n0; ip netns add n1
for rail in 0 1; do
  ip link add name rail$rail netns n0 type veth peer name rail$rail netns n1
  for node in 0 1; do
    ip -n n$node address add 198.18.$rail.$((node + 1))/24 dev rail$rail; ip -n n$node link set rail$rail up
  done
done
until [ "$( (ip -n n0 link; ip -n n1 link) | grep -c 'state UP')" = 4 ]; do sleep 0.02; done; exec "$@""#;

fn job() -> Job {
    let launcher = ["unshare", "-rnm", "sh", "-c", FABRIC, "sh", env!("CARGO_BIN_EXE_tagrail"), "run"];
    let place = r#"exec nsenter --net=/run/netns/n$PMI_RANK env TAGRAIL_NODE=n$PMI_RANK "$@""#;
    Job::under(&launcher, 2).args(&["sh", "-c", place, "sh"]).env("TAGRAIL_LINKS", "tcp")
}

/// Changes rank 0's node.
fn ip(world: &World, words: &str) {
    assert!(world.rank() > 0 || Command::new("ip").args(words.split(' ')).status().unwrap().success());
}

/// Sends what rank 0 puts on a rail to an address that nobody has. The other direction still works.
fn silence(world: &World, rail: u8) {
    ip(world, &format!("neighbour replace 198.18.{rail}.2 lladdr 02:00:00:00:00:99 dev rail{rail}"));
}

/// Both ways at once, and checked.
fn exchange(world: &World, round: usize) -> Result<()> {
    let (me, other) = (world.rank(), 1 - world.rank());
    SIZES.into_iter().try_for_each(|bytes| {
        let mut into = vec![0u8; bytes];
        world.to(other).exchange(&pattern(2 * round + me, bytes), world.from(other), &mut into)?;
        assert!(into == pattern(2 * round + other, bytes));
        Ok(())
    })
}

/// Keeps up traffic until rank 0 has sent and received more than probes on `rail`.
fn exchange_until_used(world: &World, rail: u8) -> Result<()> {
    let carried = || -> [usize; 2] {
        let table = std::fs::read_to_string("/proc/self/net/dev").unwrap();
        let row = table.lines().find_map(|line| line.trim().strip_prefix(&format!("rail{rail}:"))).unwrap();
        [0, 8].map(|column| row.split_whitespace().nth(column).unwrap().parse().unwrap())
    };
    let before = carried();
    for round in 0.. {
        exchange(world, round)?;
        let mut is_used =
            [u8::from(carried().into_iter().zip(before).all(|(now, before)| now > before + (4 << 20)))];
        world.broadcast(0, &mut is_used)?;
        if is_used == [1] {
            break;
        }
    }
    Ok(())
}

#[test]
fn a_job_outlives_one_rail_falling_silent_and_then_the_other_going_down() {
    job().env("TAGRAIL_STATS", "1").run_and_judge(
        |world| {
            let pause = |what| {
                let start = Instant::now();
                exchange(world, 0)
                    .map(|()| println!("{what} cost rank {} {:?}", world.rank(), start.elapsed()))
            };
            (0..2).try_for_each(|rail| exchange_until_used(world, rail))?;
            silence(world, 0);
            pause("a silent rail")?;
            ip(world, "neighbour delete 198.18.0.2 dev rail0");
            exchange_until_used(world, 0)?;
            ip(world, "link set rail1 down");
            pause("a dead port")?;
            // Rail 1 carries only stripes, and may have had no share of the last round.
            (1..4).try_for_each(|round| exchange(world, round))?;
            ip(world, "link set rail1 up");
            exchange_until_used(world, 1)
        },
        |outcome| {
            println!("{}", outcome.output);
            let lines = outcome.output.lines().filter_map(|line| line.split_once("rank 0: the rail over "));
            let changes: Vec<_> = lines.map(|(_, change)| change.split(" (").next().unwrap()).collect();
            let both = ["rail0", "rail1"]
                .map(|rail| ["down", "back"].map(|it| format!("{rail} to rank 1 on n1 is {it}")));
            assert_eq!(changes, both.as_flattened());
            assert_eq!(outcome.output.matches(": tcp over rail").count(), 4);
        },
    );
}

#[test]
fn with_every_rail_silent_a_job_waits_and_then_names_rank_host_and_devices() {
    let program = |world: &World| {
        exchange(world, 0)?;
        (0..2).for_each(|rail| silence(world, rail));
        exchange(world, 1)
    };
    let job = job().env("TAGRAIL_PEER_TIMEOUT", "1s");
    if let Some(outcome) = job.launch(|| tagrail::run(program).unwrap()) {
        let error =
            outcome.output.lines().find(|line| line.contains("cannot reach rank ")).expect(&outcome.output);
        assert!(
            [" on n", "over rail0 (", " or rail1 (", " for 1s"].iter().all(|part| error.contains(part)),
            "{error}"
        );
        assert!(!outcome.status.success() && outcome.elapsed > Duration::from_secs(1));
    }
}
