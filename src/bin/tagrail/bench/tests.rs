//! Saved runs, read back, compared and drawn.

use super::comparison::Comparison;
use super::picture;
use super::saved::parse;
use super::scale::Scale;

const JSON: &str = r#"{
  "label": "old", "ranks": 2, "memory": "plain",
  "results": [
    { "bytes": 0, "window": 64, "latency_us": 0.25, "bandwidth_mb_per_s": 0.0 },
    { "bytes": 1024, "window": 64, "latency_us": 4.0, "bandwidth_mb_per_s": 1000.0 },
    { "bytes": 65536, "window": 64, "latency_us": 30.0, "bandwidth_mb_per_s": 8000.0 }
  ]
}"#;
const TABLE: &str =
    "bytes latency us bandwidth MB/s messages/s\n1024 1.000 500.00 7\n0 0.250 0.00 9\n8 0.5 - 9\n";

fn words(text: &str) -> Vec<String> {
    text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

/// The points of each curve, those of the legend included.
fn curves(svg: &str) -> Vec<Vec<[f64; 2]>> {
    let picture = roxmltree::Document::parse(svg).expect(svg);
    let point =
        |text: &str| <[&str; 2]>::from(text.split_once(',').unwrap()).map(|half| half.parse().unwrap());
    let lists = picture.descendants().filter_map(|node| node.attribute("points"));
    lists.map(|list| list.split_whitespace().map(point).collect()).collect()
}

#[test]
fn a_comparison_pairs_sizes_and_knows_which_way_is_faster() {
    let table = Comparison::new([JSON, TABLE].map(|text| parse(text).unwrap())).unwrap().table();
    let expected = "before: old, 2 ranks, plain memory\nafter:\n
        latency us\nbytes before after change
        0 0.250 0.250 same\n8 - 0.500 -\n1024 4.000 1.000 4.00x faster\n65536 30.000 - -\nmean 2.00x faster\n
        bandwidth MB/s\nbytes before after change
        0 0.00 0.00 -\n1024 1000.00 500.00 2.00x slower\n65536 8000.00 - -\nmean 2.00x slower\n
        messages/s\nbytes before after change\n0 - 9 -\n8 - 9 -\n1024 - 7 -";
    assert_eq!(words(&table), words(expected));
}

#[test]
fn a_size_that_was_measured_twice_is_compared_twice() {
    let runs = ["8 1\n8 2", "8 1\n8 6"].map(|rows| parse(&format!("bytes latency us\n{rows}")).unwrap());
    let table = words(&Comparison::new(runs).unwrap().table());
    assert_eq!(table[5..7], ["8 1.000 1.000 same", "8 2.000 6.000 3.00x slower"]);
}

#[test]
fn a_run_is_found_amid_a_batch_jobs_output() {
    let expected = parse(JSON).unwrap().table();
    for run in [JSON, &JSON.replace('\n', ""), &expected] {
        let log =
            format!("\u{feff}42 nodes\nbytes sent: 9\n{run}\ntagrail: rank 0 sent 7\n").replace('\n', "\r\n");
        assert_eq!(parse(&log).unwrap().table(), expected);
    }
}

#[test]
fn a_saved_figure_comes_back_to_the_last_bit() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut run = parse(JSON).unwrap();
        run.results[0].figures.values_mut().for_each(|value| *value = 100.0 * random.f64());
        assert_eq!(parse(&run.json()).unwrap().results[0].figures, run.results[0].figures);
    }
}

#[test]
fn a_bad_run_is_refused_with_its_cause() {
    let cases = [
        (String::new(), "holds no run"),
        (JSON[..90].into(), "cut short"),
        (format!("{JSON}\n{JSON}"), "line 9: a second run"),
        (format!("{TABLE}{TABLE}"), "line 5: a second run"),
        (format!("a\nb\n{}", JSON.replace("0.25", "0,25")), "line 6"),
        (JSON.replace("latency_us", "delay"), "`delay`"),
        (JSON.replace("4.0", "-4.0"), "-4.0 cannot be the latency of 1024 bytes"),
        (r#"{"results": []}"#.into(), "no results"),
        (TABLE.replace("0.250", "0,250"), "line 3: `0,250`"),
        (TABLE.replace("0.250", "NaN"), "NaN cannot be"),
        (TABLE.replace(" 7\n", "\n"), "line 2: the table has 4 columns, but this row has 3"),
        (TABLE.replace("messages/s", "jitter"), "line 1: the column `jitter`"),
    ];
    for (text, cause) in cases {
        let problem = parse(&text).unwrap_err();
        assert!(problem.contains(cause), "{problem}");
    }
}

#[test]
fn curves_lie_where_their_axes_say() {
    let run = parse("bytes latency us messages/s\n4096 100 0\n1 1 600\n64 10 150").unwrap();
    let [_legend, latency, rate] = &curves(&picture::of_run(&run))[..] else { panic!("two charts") };
    let share = |points: &[[f64; 2]], axis: usize| {
        (points[1][axis] - points[0][axis]) / (points[2][axis] - points[0][axis])
    };
    assert!(latency[0][0] < latency[2][0] && latency[0][1] > latency[2][1] && rate[0][1] < rate[2][1]);
    for (found, expected) in [(share(latency, 0), 0.5), (share(latency, 1), 0.5), (share(rate, 1), 0.75)] {
        assert!((found - expected).abs() < 0.001, "{found}");
    }
}

#[test]
fn axes_are_marked_at_round_values() {
    let labels = |scale: Scale| Vec::from_iter(scale.marks.into_iter().map(|(_, label)| label)).join("|");
    assert_eq!(labels(Scale::of_sizes(1, 4 << 20)), "1 B|16 B|256 B|4 KiB|64 KiB|1 MiB");
    assert_eq!(labels(Scale::of_sizes(1000, 3000)), "1 KiB|2 KiB");
    assert_eq!(labels(Scale::of_sizes(100, 120)), "100 B|120 B");
    assert_eq!(labels(Scale::linear(0.45)), "0|0.1|0.2|0.3|0.4|0.5");
    assert_eq!(labels(Scale::logarithmic(0.3, 8.0)), "0.2|0.5|1|2|5|10");
    assert_eq!(labels(Scale::logarithmic(0.3, 800.0)), "0.1|1|10|100|1k");
}

#[test]
fn a_label_stays_text_and_none_of_it_is_lost() {
    let mut run = parse(JSON).unwrap();
    let label = "</text><script>&amp; \"é\" ]]> ".repeat(9);
    run.label = Some(format!("{label}\u{1b}\0"));
    let svg = picture::of_run(&run);
    let picture = roxmltree::Document::parse(&svg).unwrap();
    let shown = picture.descendants().filter(|node| node.has_tag_name("text")).filter_map(|node| node.text());
    assert!(String::from_iter(shown).contains(&label), "{svg}");
}

#[test]
fn whatever_is_read_can_be_compared_and_drawn_inside_its_chart() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = [
        "",
        "0",
        "9",
        "-",
        ".",
        "e29",
        "e-29",
        "e999",
        "18446744073709551",
        "\n",
        "\r",
        " ",
        "{",
        "}",
        "\"",
        ",",
        "é",
        "null",
        "bytes ",
        "scan us ",
    ];
    let mut read = 0;
    for _ in 0..5_000 {
        let mut letters = Vec::from_iter(random.choice([JSON, TABLE]).unwrap().chars());
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..letters.len() - 2);
            letters.splice(at..at + random.usize(..3), random.choice(pieces).unwrap().chars());
        }
        let text = String::from_iter(letters);
        let Ok(run) = parse(&text) else { continue };
        read += 1;
        assert_eq!(parse(&run.json()).unwrap().figures(), run.figures(), "{text}");
        let Ok(comparison) = Comparison::new([parse(JSON).unwrap(), run]) else { continue };
        assert!(!comparison.table().contains("NaN"), "{text}");
        let points = curves(&picture::of_comparison(&comparison)).split_off(2).concat();
        assert!(
            points.iter().all(|[x, y]| (50.0..=450.0).contains(x) && (48.0..=278.0).contains(y)),
            "{text}"
        );
    }
    assert!(read > 100, "{read}");
}
