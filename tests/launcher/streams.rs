//! Input and output on their way through the launcher.

use std::io::Write;

use crate::rig::{Running, ranks, shell};

#[test]
fn lines_from_many_ranks_arrive_whole_and_in_each_ranks_order() {
    // awk writes in blocks that end in the middle of lines.
    let job =
        ranks("-n 4", r#"awk -v r=$PMI_RANK 'BEGIN { for (i = 0; i < 50000; i++) print r, i, "end" }'"#);
    let mut counts = [0; 4];
    for line in job.stdout.lines() {
        let rank: usize = line[..1].parse().unwrap();
        assert_eq!(line, format!("{rank} {} end", counts[rank]));
        counts[rank] += 1;
    }
    assert_eq!(counts, [50000; 4]);
}

#[test]
fn lines_longer_than_any_buffer_stay_whole() {
    let job = ranks("-n 3", r"head -c 3000000 /dev/zero | tr '\0' $PMI_RANK; echo");
    assert!(job.lines() == ["0", "1", "2"].map(|digit| digit.repeat(3_000_000)));
}

#[test]
fn a_line_written_with_a_pause_is_not_interrupted() {
    let script = "if ((PMI_RANK == 0)); then printf sl; sleep 0.4; echo ow; else sleep 0.2; echo fast; fi";
    assert_eq!(ranks("-n 2", script).lines(), ["fast", "slow"]);
}

#[test]
fn last_lines_without_a_newline_are_kept_apart() {
    assert_eq!(shell("run -n 2 printf a").stdout, "a\na");
}

#[test]
fn a_prompt_appears_and_does_not_silence_other_ranks() {
    let script =
        r#"if ((PMI_RANK == 0)); then printf 'n? '; read n; echo "got $n"; else sleep 0.3; echo other; fi"#;
    let mut job = Running::script("-n 2", script);
    job.await_output("n? ", 1);
    job.await_output("other\n", 1);
    writeln!(job.launcher.stdin.take().unwrap(), "7").unwrap();
    job.end().failed(0, "got 7\n");
}

#[test]
fn errors_stay_apart_and_tags_name_the_rank() {
    let job = ranks("-n 1 --tag-output", "echo a; echo b >&2; printf 'c\nd'");
    assert_eq!((&*job.stdout, &*job.stderr), ("[0] a\n[0] c\n[0] d", "[0] b\n"));
    assert_eq!(shell("run -n 1 sh -c 'echo a; echo b >&2; echo c' 2>&1").stdout, "a\nb\nc\n");
}

#[test]
fn binary_input_goes_to_one_rank_and_comes_back_unchanged() {
    assert!(shell("head -c 5000000 /dev/urandom >f; cat f | run -n 3 cat | cmp - f").lines().is_empty());
    assert_eq!(shell("echo x | run -l -n 2 --stdin 1 cat").lines(), ["[1] x"]);
    assert!(shell("echo x | run -n 2 --stdin none cat").lines().is_empty());
}

#[test]
fn a_terminals_input_reaches_rank_zero() {
    let job = shell(r#"echo hello | script -qec "$TAGRAIL run -n 2 sed 's/^/got /;q'" /dev/null"#);
    assert!(job.status == 0 && job.stdout.contains("got hello"), "{job:?}");
    let job = shell(r#"script -qec "$TAGRAIL run -n 1 cat /dev/tty" /dev/null"#);
    assert!(job.status == 1 && job.stdout.contains("rank 0 tried to use the terminal"), "{job:?}");
}

#[test]
fn a_slow_reader_loses_nothing() {
    assert_eq!(shell("run -n 2 seq 15000 | (sleep 3; wc -l)").lines(), ["30000"]);
}

#[test]
fn output_of_a_process_that_outlives_its_rank_is_kept() {
    assert_eq!(ranks("-n 1", "exec > >(sleep 0.3; cat); echo late").lines(), ["late"]);
}

#[test]
fn a_reader_that_leaves_ends_the_job() {
    let job = shell("set -o pipefail; run -n 2 yes | head -1");
    job.failed(141, "Broken pipe");
    assert_eq!(job.stdout, "y\n");
}

#[test]
fn a_full_disk_fails_the_job() {
    shell("run -n 1 echo x >/dev/full").failed(1, "No space left");
}
