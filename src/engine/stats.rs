//! The report that `TAGRAIL_STATS` asks for.

use std::collections::BTreeMap;
use std::io::Write;

use super::Core;
use crate::base::Traffic;
use crate::rails::Route;

impl Core {
    /// Prints this rank's traffic by link, and what the verbs link did for it, in one write.
    pub(super) fn print_stats(&self) {
        let mut by_route = BTreeMap::<Route, (Traffic, Traffic)>::new();
        let mut devices = Vec::new();
        for cell in &self.lanes {
            let tagged = &mut cell.lock().tagged;
            for (peer, sent, received) in tagged.traffic() {
                if let Some(route) = tagged.rails().route(peer) {
                    let total = by_route.entry(route).or_default();
                    total.0 += sent;
                    total.1 += received;
                }
            }
            devices.extend(
                tagged
                    .rails()
                    .link()
                    .into_iter()
                    .flat_map(|link| &link.verbs)
                    .flat_map(|verbs| verbs.report()),
            );
        }
        let links = by_route.into_iter().map(|(route, (sent, received))| {
            let link = match route {
                Route::Loopback => "self",
                Route::Shm => "shm",
                Route::Network if self.adapter.is_some() => "verbs",
                Route::Network => "tcp",
            };
            let show = |Traffic { messages, bytes }| format!("{messages} messages, {bytes} bytes");
            format!("{link}: sent {}; received {}", show(sent), show(received))
        });
        let me = self.boot.rank();
        let report: String = links.chain(devices).map(|line| format!("tagrail: {me}: {line}\n")).collect();
        // There is nowhere else to say that it failed.
        let _ = std::io::stderr().write_all(report.as_bytes());
    }
}
