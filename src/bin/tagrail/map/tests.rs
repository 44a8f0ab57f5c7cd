//! The readers, on files as people save them and on noise.

use proptest::prelude::*;
use tagrail::hardware::{Machine, Placement, Seat};
use tagrail::topology::mapper::Traffic;

use super::text::{Flows, Parsed};
use super::{cluster, market, metis};

fn traffic(read: Parsed<Flows>) -> Traffic {
    let Flows { ranks, flows } = read.unwrap();
    Traffic::new(ranks, flows.into_iter().map(|(from, to, size)| (from, to, size as u64)))
}

/// The same file as another editor or person would save it.
fn retyped(text: &str, seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let end = random.choice(["\n", "\r\n", "\r"]).unwrap();
    let mut copy = String::from(random.choice(["", "\u{feff}"]).unwrap());
    for line in text.lines() {
        copy += &random.choice(["", "", "\n", " \t\n", "% 1 2 3\n", "# é\n"]).unwrap().replace('\n', end);
        copy += random.choice(["", "  ", "\t"]).unwrap();
        copy += &line.replace(' ', random.choice([" ", "\t", "   "]).unwrap());
        copy += if line.starts_with('%') { "" } else { random.choice(["", " ", " % why"]).unwrap() };
        copy += end;
    }
    if random.bool() { copy.trim_end().into() } else { copy + end }
}

proptest! {
    #[test]
    fn a_graph_reads_the_same_however_it_is_saved(ranks in 1..9u32, pairs: Vec<(u8, u8, u8)>, few in 0..12usize, seed: u64) {
        let flows = pairs.iter().take(few).map(|&(a, b, weight)| (u32::from(a) % ranks, u32::from(b) % ranks, weight.into()));
        let graph = Traffic::new(ranks, flows);
        let edges = graph.pairs().count();
        for (format, start) in [("001", ""), ("111 2", "1 5 6 ")] {
            let list = |rank| graph.of(rank).iter().map(|edge| format!("{} {} ", edge.to + 1, edge.weight)).collect::<String>();
            let lists: String = (0..graph.ranks()).map(|rank| format!("{start}{}\n", list(rank))).collect();
            prop_assert_eq!(&traffic(metis::parse(&retyped(&format!("{ranks} {edges} {format}\n{lists}"), seed))), &graph);
        }
        let entries: String = graph.pairs().map(|(from, edge)| format!("{} {} {}\n", edge.to + 1, from + 1, edge.weight)).collect();
        let text = format!("%%MatrixMarket matrix coordinate integer general\n{ranks} {ranks} {edges}\n{entries}");
        prop_assert_eq!(&traffic(market::parse(&retyped(&text, seed))), &graph);
    }

    #[test]
    fn noise_is_read_or_refused_with_a_line(
        banner in "(coordinate|array) (real|complex|pattern) (general|symmetric|skew-symmetric)",
        text in "([0-3] ?|[0-3] [0-3]\n|11|\n|\r|%|-|1e999|18446744073709551615 |é){0,25}",
    ) {
        for read in [metis::parse(&text), market::parse(&format!("%%MatrixMarket matrix {banner}\n{text}"))] {
            match read {
                Ok(Flows { ranks, flows }) => prop_assert!(flows.iter().all(|&(a, b, size)| a.max(b) < ranks && size >= 0.0)),
                Err(problem) => prop_assert!(problem.starts_with("line ") || problem == "it holds no graph"),
            }
        }
    }

    #[test]
    fn a_placement_that_is_read_can_be_written_again(text in "(a|b1|#| |rank |cores |[0-2]|-|\n|\r|é|,){0,20}") {
        if let Ok(placement) = Placement::parse(&text) {
            let written = placement.to_string();
            prop_assert_eq!(Placement::parse(&written).unwrap(), placement);
        }
    }

    #[test]
    fn any_list_of_hosts_gives_names_that_a_placement_can_hold(list in "[ab01\\[\\],é -]{0,12}") {
        for host in cluster::hosts(&list).unwrap_or_default() {
            prop_assert_eq!(&Placement::parse(&host).unwrap().0, &[Seat { host: &host, cores: None }]);
        }
    }

    #[test]
    fn any_description_gives_a_machine_or_an_error(text in "(package:|core:|pu:|l3:|[0-3] ?|99999| |\\(|\\)|\\[numa\\]){0,7}") {
        prop_assert!(Machine::from_synthetic(&text).map_or(true, |machine| machine.allowed().weight() <= Some(4096)));
    }
}

#[test]
fn levels_that_run_together_hide_no_processors_from_the_limit() {
    for text in ["5000pu:1", "core:5000pu:1", "2 5000core:1", "core:5000pu: 1"] {
        assert!(Machine::from_synthetic(text).is_err(), "{text}");
    }
    assert_eq!(Machine::from_synthetic("package:2 l3: 3 core:4").unwrap().allowed().weight(), Some(24));
}

#[test]
fn each_kind_of_matrix_gives_the_sizes_of_its_entries() {
    let expected = Traffic::new(3, [(0, 1, 10), (1, 2, 2)]);
    for text in [
        "coordinate real symmetric\n3 3 3\n2 1 -5.0\n3 2 1D0\n3 3 9",
        "Coordinate Complex Hermitian\n3 3 2\n2 1 3 -4\n3 2 0 1",
        "coordinate pattern symmetric\n3 3 6\n2 1\n2 1\n2 1\n2 1\n2 1\n3 2",
        "array integer general\n3 3\n7\n4\n0\n6\n7\n2\n0\n0\n7",
        "array real symmetric\n3 3\n7\n5\n0\n7\n1\n7",
        "array real skew-symmetric\n3 3\n5\n0\n1",
    ] {
        assert_eq!(traffic(market::parse(&format!("%%matrixmarket matrix {text}"))), expected, "{text}");
    }
}

#[test]
fn a_bad_file_gets_its_line_and_the_cause() {
    let matrix = |text| market::parse(&format!("%%MatrixMarket matrix coordinate real general\n{text}"));
    for (read, problem) in [
        (metis::parse("% big\n4000000000 1"), "line 2: a graph has from 1 to 1048576 vertices"),
        (metis::parse("9 99999999999"), "line 1: a graph has at most 67108864 edges"),
        (metis::parse("2 1\n2\n\n3"), "line 4: a neighbour is 3, but they count from 1 to 2"),
        (metis::parse("2 1 1\n2 -4\n1 4"), "line 2: the weight of an edge must be a whole number"),
        (metis::parse("2 1 1\n2 3\n1 4"), "line 2: vertex 1 lists vertex 2, which does not list it back"),
        (metis::parse("2 1\n2\n1 2"), "line 3: vertex 2 lists itself"),
        (metis::parse("3 2\n2\n1 3\n"), "line 3: only 2 of 3 vertices have a line"),
        (metis::parse("2 1\n2\n1\n1"), "line 4: the header promises only 2 vertices"),
        (metis::parse("2 2\n2\n1"), "line 1: the header promises 2 edges, but there are 1"),
        (metis::parse("3 2\n2 2\n1\n"), "line 2: vertex 1 lists vertex 2 twice"),
        (matrix("2 3 1"), "line 2: the matrix must be square"),
        (matrix("2 2 2\n1 2 1"), "line 3: the file ends after 1 of 2 entries"),
        (matrix("2 2 1\n1 2 1,5"), "line 3: the value must be a number"),
        (matrix("2 2 1\n1 2 nan"), "line 3: the value must be a number"),
        (matrix("2 2 1\n0 1 1"), "line 3: the row is 0"),
        (
            market::parse("%%MatrixMarket matrix array real general\n99999 99999"),
            "line 2: a graph has at most",
        ),
    ] {
        let message = read.err().unwrap_or_default();
        assert!(message.starts_with(problem), "{message}");
    }
}

#[test]
fn slurms_lists_of_hosts_expand() {
    assert_eq!(
        cluster::hosts("a[08-10,3]x, b r[1-2]n[0-1]").unwrap().join(" "),
        "a08x a09x a10x a3x b r1n0 r1n1 r2n0 r2n1"
    );
    assert!(cluster::hosts("a,a").is_err() && cluster::hosts("a[2-1]").is_err());
}
