//! The examples and `tagrail bench`, as users run them.

use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::common::{Job, Outcome, finish};

#[path = "../../examples/halo.rs"]
mod halo;
#[path = "../../examples/ring.rs"]
mod ring;
#[path = "../../examples/workers.rs"]
mod workers;

const TAGRAIL: &str = env!("CARGO_BIN_EXE_tagrail");

#[track_caller]
fn assert_prints(ranks: usize, main: impl FnOnce(), line: &str) {
    if let Some(outcome) = Job::new(ranks).launch(main) {
        let output = outcome.succeeded(ranks).output;
        assert!(output.contains(line), "{output}");
    }
}

#[test]
fn the_examples_print_the_right_answers() {
    assert_prints(1, || ring::main().unwrap(), "add up to 0\n");
    assert_prints(5, || ring::main().unwrap(), "add up to 10\n");
    assert_prints(4, || workers::main().unwrap(), "there are 9592 primes below 100000");
    // After n steps the first cell keeps C(2n, n) / 4^n of the heat.
    for ranks in [1, 2, 7] {
        assert_prints(ranks, || halo::main().unwrap(), "total heat 100.0000, of which 1.7839 is left");
    }
}

fn tagrail(words: &[&str]) -> Outcome {
    let mut command = Command::new(TAGRAIL);
    command.args(words);
    finish(command, Duration::from_secs(60))
}

#[test]
fn bench_starts_its_own_ranks_and_prints_a_row_for_each_size() {
    let outcome = tagrail(&["bench", "--time", "2ms"]);
    assert!(outcome.status.success(), "{}", outcome.output);
    let (heading, rows) = outcome.output.split_once('\n').unwrap();
    assert!(heading.contains("latency us") && heading.ends_with("messages/s"), "{heading}");
    assert_eq!(rows.lines().count(), 23);
    for (bits, row) in rows.lines().enumerate() {
        let cells: Vec<f64> = row.split_whitespace().map(|cell| cell.parse().unwrap()).collect();
        assert!(cells.len() == 5 && cells[0] == f64::from(1 << bits) && cells[1] > 0.0, "{row}");
    }
}

#[test]
fn bench_joins_a_launchers_job_and_prints_json() {
    let words = "bench Rate,BW --json --sizes 0,1000,3M --window 8 --memory shared --time 5ms";
    let outcome =
        tagrail(&["run", "-n", "4", TAGRAIL].into_iter().chain(words.split(' ')).collect::<Vec<_>>());
    let report: Value = serde_json::from_str(&outcome.output).expect(&outcome.output);
    assert!(outcome.status.success() && report["ranks"] == 4 && report["memory"] == "shared");
    for (index, (bytes, window)) in [(0.0, 8), (1000.0, 8), (3145728.0, 5)].into_iter().enumerate() {
        let row = &report["results"][index];
        let [rate, bandwidth] =
            ["messages_per_s", "bandwidth_mb_per_s"].map(|key| row[key].as_f64().unwrap());
        assert!(row["bytes"] == bytes && row["window"] == window && row["latency_us"].is_null(), "{row}");
        assert!(rate > 0.0 && (rate * bytes / 1e6 - bandwidth).abs() <= bandwidth / 1e9, "{row}");
    }
}

#[test]
fn bench_times_and_checks_every_collective_on_any_number_of_ranks() {
    let outcome =
        tagrail(&["bench", "-n", "3", "collectives", "--json", "--sizes", "0,100,20K", "--time", "1ms"]);
    let report: Value = serde_json::from_str(&outcome.output).expect(&outcome.output);
    for row in [0, 1, 2].map(|index| report["results"][index].as_object().unwrap()) {
        let times = row.iter().filter(|(key, time)| key.ends_with("_us") && time.as_f64() > Some(0.0));
        assert!(times.count() == 10 && row.contains_key("reduce_scatter_us"), "{row:?}");
    }
}

#[test]
fn bench_refuses_bad_arguments_and_says_why() {
    let cases: [(&[&str], &str); 5] = [
        (&["bench", "-n", "3"], "even number"),
        (&["run", "-n", "3", TAGRAIL, "bench"], "even number"),
        (&["bench", "--sizes", "2G"], "0 to 1GiB"),
        (&["bench", "--time", "0"], "above zero"),
        (&["bench", "latensy"], "latency"),
    ];
    for (words, cause) in cases {
        let outcome = tagrail(words);
        assert!(!outcome.status.success() && outcome.output.contains(cause), "{}", outcome.output);
    }
}
