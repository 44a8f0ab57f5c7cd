//! Saving, drawing and comparing the results of `tagrail bench`, and its progress.

use crate::shell;

const QUICK: &str = "tagrail bench --sizes 0,8,4K --time 1ms";
const LONG: &str = "tagrail bench latency,rate --sizes 1,2 --time 300ms";

#[test]
fn a_saved_run_gives_back_its_table_and_its_picture() {
    let script = format!(
        "{QUICK} --label 'a < b' --save run.json --svg run.svg > table
        tagrail bench show run.json --svg again.svg | cmp - table; cmp run.svg again.svg
        tagrail bench show table | cmp - table; cat run.svg"
    );
    let ended = shell(&script);
    assert!(ended.status == 0 && ended.stderr.is_empty(), "{ended:?}");
    let picture = roxmltree::Document::parse(&ended.stdout).unwrap();
    let texts = Vec::from_iter(picture.descendants().filter_map(|node| node.text()));
    for text in ["a < b, 2 ranks, plain memory", "latency", "bandwidth", "two-way", "rate"] {
        assert!(texts.contains(&text), "no {text} in {texts:?}");
    }
}

#[test]
fn two_runs_are_compared_in_a_table_and_a_picture() {
    let script = format!(
        "{QUICK} latency --json > one; run -n 4 {QUICK} latency --memory shared > other
        tagrail bench compare one other --svg both.svg; grep -c '<polyline.*,.* .*,.* .*,' both.svg"
    );
    let ended = shell(&script);
    let lines = ended.lines();
    assert!(
        ["before: one, 2 ranks, plain memory", "after: other", "2"].iter().all(|line| lines.contains(line))
    );
    let verdicts =
        lines.iter().filter(|line| ["faster", "slower", "same"].iter().any(|end| line.ends_with(end)));
    assert_eq!(verdicts.count(), 4, "{ended:?}");
}

#[test]
fn files_that_would_lose_results_are_refused_before_the_sweep() {
    let cases = [
        ("tagrail bench --time 1h --svg missing/a.svg", 1, "cannot write missing/a.svg"),
        ("run -n 2 tagrail bench --time 1h --save .", 1, "cannot write .: Is a directory"),
        ("tagrail bench --time 1h --save a --svg ./a", 2, "would replace the run in a"),
        ("echo 'bytes scan us\n8 1' > a; ln -s a b; tagrail bench show a --svg b", 2, "would replace"),
        ("tagrail bench compare missing a", 2, "cannot read missing"),
        ("echo 'bytes scan us\n8 1' > a; sed s/8/9/ a > b; tagrail bench compare a b", 2, "same figures"),
    ];
    for (script, status, cause) in cases {
        shell(script).failed(status, cause);
    }
}

#[test]
fn an_output_that_fails_does_not_cost_the_others() {
    let ended = shell(&format!("{QUICK} --save /dev/full --svg a.svg --json || grep -c '</svg>' a.svg"));
    assert!(ended.stdout.contains("latency_us") && ended.stdout.ends_with("}\n1\n"), "{ended:?}");
    assert!(ended.stderr.contains("cannot write /dev/full"), "{ended:?}");
    assert_eq!(shell(&format!("{QUICK} --save a | true; tagrail bench show a")).lines().len(), 4);
}

#[test]
fn progress_shows_on_a_terminal_and_leaves_only_the_table() {
    for (command, rows) in [(LONG.into(), 3), (format!("tagrail run -n 2 {LONG} > file"), 0)] {
        let ended = shell(&format!("on_terminal '{command}'"));
        assert!(ended.status == 0 && ended.stdout.contains("75%"), "{ended:?}");
        let mut terminal = vt100::Parser::default();
        terminal.process(ended.stdout.as_bytes());
        let screen = terminal.screen().contents();
        assert!(screen.lines().count() == rows && !screen.contains("left"), "{screen}");
    }
}

#[test]
fn progress_stays_out_of_files_pipes_and_sweeps_that_do_not_want_it() {
    let commands = [
        format!("{LONG} 2> log; cat log"),
        format!("{LONG} | cat"),
        format!("{LONG} --no-progress"),
        format!("tagrail run --merge-stderr-to-stdout -n 2 {LONG} > log; cat log"),
    ];
    for command in commands {
        let ended = shell(&format!("on_terminal '{command}'"));
        assert!(ended.lines().len() == 3 && !ended.stdout.contains('\x1b'), "{command}: {ended:?}");
    }
}
