//! The report that `TAGRAIL_STATS` asks for.

use std::collections::BTreeMap;
use std::io::Write;

use super::Core;
use crate::base::Traffic;
use crate::link::{Rating, Tier};
use crate::rails::{Carried, Route};

fn link_of(rail: &Rating) -> &'static str {
    if rail.tier == Tier::Rdma { "verbs" } else { "tcp" }
}

impl Core {
    /// Prints in one write this rank's messages by the best link to their peers, what each device has
    /// carried, and what the verbs link did for that.
    pub(super) fn print_stats(&self) {
        let mut links = BTreeMap::<_, [Traffic; 2]>::new();
        let mut devices = BTreeMap::<_, [Traffic; 4]>::new();
        let mut details = Vec::new();
        let add = |totals: &mut [Traffic], more: &[Traffic]| {
            totals.iter_mut().zip(more).for_each(|(a, b)| *a += *b)
        };
        for cell in &self.lanes {
            let tagged = &mut cell.lock().tagged;
            for (peer, sent, received) in tagged.traffic() {
                let rails = tagged.rails();
                let link = match (rails.route(peer), rails.carried(peer).next()) {
                    (Some(Route::Loopback), _) => "self",
                    (Some(Route::Shm), _) => "shm",
                    (_, Some((best, _))) => link_of(best),
                    _ => continue,
                };
                add(links.entry(link).or_default(), &[sent, received]);
                for (rail, Carried { sent, received, read, written }) in
                    rails.carried(peer).filter(|it| it.1 != Carried::default())
                {
                    add(
                        devices.entry((link_of(rail), rail.device.clone())).or_default(),
                        &[sent, received, read, written],
                    );
                }
            }
            let verbs = tagged.rails().link().and_then(|link| link.verbs.as_ref());
            details.extend(verbs.into_iter().flat_map(|verbs| verbs.report()));
        }
        let show = |Traffic { messages, bytes }, unit| format!("{messages} {unit}, {bytes} bytes");
        let links = links.into_iter().map(|(link, [sent, received])| {
            format!("{link}: sent {}; received {}", show(sent, "messages"), show(received, "messages"))
        });
        let devices = devices.into_iter().map(|((link, device), [sent, received, read, written])| {
            let (sent, received, read) =
                (show(sent, "packets"), show(received, "packets"), show(read, "stripes"));
            let written = if written.messages > 0 {
                format!("; wrote {}", show(written, "stripes"))
            } else {
                String::new()
            };
            format!("{link} over {device}: sent {sent}; received {received}; read {read}{written}")
        });
        let me = self.boot.rank();
        let mut lines: Vec<_> = links.chain(devices).chain(details).collect();
        if lines.is_empty() {
            lines.push("no messages".into());
        }
        let report: String = lines.iter().map(|line| format!("tagrail: {me}: {line}\n")).collect();
        // There is nowhere else to say that it failed.
        let _ = std::io::stderr().write_all(report.as_bytes());
    }
}
