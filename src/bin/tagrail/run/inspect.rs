//! Asks a job's ranks what is unfinished, and works out who waits for whom.

use std::fmt::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use tagrail::boot::Report;

use super::rank::Rank;
use super::server::{Server, Stage};

/// How long all ranks together have to answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// The ranks' dumps and then their waits; `None` if no rank is a Tagrail program.
pub fn describe(ranks: &[Rank], server: &Server) -> Option<String> {
    ranks.iter().any(|rank| rank.inspection.is_some()).then_some(())?;
    let sockets = ranks.iter().map(|rank| rank.inspection.as_ref().map(AsFd::as_fd));
    let asked: Vec<_> = sockets.map(|socket| socket.filter(|&socket| Report::ask(socket))).collect();
    let deadline = Instant::now() + PATIENCE;
    let reports: Vec<_> = asked.iter().map(|&socket| await_report(socket?, deadline)).collect();

    let mut text = String::from("tagrail: what is unfinished, with ranks numbered as in the whole job:\n");
    text.extend(reports.iter().flatten().map(|report| &*report.text));
    text += "tagrail: who waits for whom:\n";
    for (number, report) in reports.iter().enumerate() {
        let state = match (report, server.stage(number)) {
            _ if ranks[number].leader.is_none() => "has exited".into(),
            (_, Stage::Silent) => "has not initialized".into(),
            (_, Stage::Finalized) => "has finalized".into(),
            (Some(report), _) if !report.awaited.is_empty() => format!("waits for {}", list(report)),
            (Some(report), _) if report.is_finalizing => "waits for all ranks to finalize".into(),
            (_, Stage::InBarrier) => "waits for all ranks to initialize or to finalize".into(),
            (Some(_), _) => "waits for no message".into(),
            (None, _) => "does not answer; it may be stopped".to_owned(),
        };
        _ = writeln!(text, "rank {number} {state}");
    }
    if let Some(cycle) = find_cycle(&reports) {
        let names: Vec<_> = cycle.iter().map(usize::to_string).collect();
        _ = writeln!(text, "tagrail: ranks wait in a circle: {}", names.join(" -> "));
    }
    Some(text)
}

fn await_report(socket: BorrowedFd<'_>, deadline: Instant) -> Option<Report> {
    let left = deadline.saturating_duration_since(Instant::now()).try_into().ok()?;
    poll(&mut [PollFd::from_borrowed_fd(socket, PollFlags::IN)], Some(&left)).ok()?;
    Report::take(socket)
}

fn list(report: &Report) -> String {
    let name = |peer: &Option<usize>| peer.map_or("any rank".into(), |peer| format!("rank {peer}"));
    report.awaited.iter().map(name).collect::<Vec<_>>().join(", ")
}

/// Ranks of which each waits for the next, with the first again at the end.
fn find_cycle(reports: &[Option<Report>]) -> Option<Vec<usize>> {
    let awaited = |rank: usize| reports[rank].iter().flat_map(|report| &report.awaited).flatten().copied();
    let mut is_cleared = vec![false; reports.len()];
    for first in 0..reports.len() {
        let mut path = vec![first];
        while let Some(&last) = path.last() {
            let Some(next) = awaited(last).find(|&next| is_cleared.get(next) == Some(&false)) else {
                is_cleared[last] = true;
                path.pop();
                continue;
            };
            let earlier = path.iter().position(|&rank| rank == next);
            path.push(next);
            if let Some(start) = earlier {
                return Some(path.split_off(start));
            }
        }
    }
    None
}

#[test]
fn a_circle_is_found_exactly_where_waits_form_one() {
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..500 {
        let edges: Vec<_> = (0..random.usize(..9)).map(|_| (random.usize(..6), random.usize(..7))).collect();
        let awaited = |rank| edges.iter().filter(|edge| edge.0 == rank).map(|edge| Some(edge.1)).collect();
        let reports: Vec<_> =
            (0..6).map(|rank| Some(Report { awaited: awaited(rank), ..Report::default() })).collect();
        // Only a circle lets a walk go on for longer than there are ranks.
        let step = |from: Vec<usize>, _| {
            edges.iter().filter(|edge| from.contains(&edge.0)).map(|edge| edge.1).collect()
        };
        let cycle = find_cycle(&reports);
        assert_eq!(cycle.is_none(), (0..8).fold((0..6).collect(), step).is_empty(), "{edges:?}");
        if let Some(cycle) = cycle {
            assert!(
                cycle.first() == cycle.last()
                    && cycle.windows(2).all(|pair| edges.contains(&(pair[0], pair[1])))
            );
        }
    }
}
