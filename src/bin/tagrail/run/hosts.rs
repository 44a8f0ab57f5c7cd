//! Host lists and host files, and which of their names mean this machine.

use std::net::{IpAddr, UdpSocket};
use std::path::Path;

use tagrail::base::settings::items;

use super::flags::{Parsed, count};
use super::job::Host;

/// Reads `NAME[:SLOTS],...`.
pub fn from_list(list: &str) -> Parsed<Vec<Host>> {
    some(items(list).map(host).collect::<Parsed<_>>()?)
}

/// Reads lines of Hydra's `NAME[:SLOTS]`, Open MPI's `NAME slots=N` or Grid Engine's `NAME N ...`.
pub fn from_file(path: &Path) -> Parsed<Vec<Host>> {
    let text = std::fs::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    let mut hosts = Vec::new();
    for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').split(['\n', '\r']) {
        let line = line.split('#').next().unwrap_or_default().to_lowercase().replace('=', " ");
        let words: Vec<&str> = line.split_whitespace().collect();
        let Some(name) = words.first() else { continue };
        let mut found = host(name)?;
        match words.iter().position(|&word| word == "slots") {
            Some(at) => found.slots = Some(count(words.get(at + 1).unwrap_or(&""))?),
            None => found.slots = found.slots.or_else(|| count(words.get(1)?).ok()),
        }
        hosts.push(found);
    }
    some(hosts)
}

fn some(hosts: Vec<Host>) -> Parsed<Vec<Host>> {
    if hosts.is_empty() { Err("it names no host".into()) } else { Ok(hosts) }
}

fn host(word: &str) -> Parsed<Host> {
    match word.split_once(':') {
        Some((name, slots)) if word.parse::<IpAddr>().is_err() => {
            Ok(Host { name: name.into(), slots: Some(count(slots)?) })
        }
        _ => Ok(Host { name: word.into(), slots: None }),
    }
}

/// The slots of all `hosts`.
pub fn slots(hosts: &[Host]) -> u32 {
    hosts.iter().map(|host| host.slots.unwrap_or(1)).fold(0, u32::saturating_add)
}

/// This machine's name without its domain, as Slurm has it.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().into()
}

/// Asks no name server, since that can take seconds.
pub fn is_this_machine(name: &str) -> bool {
    if let Ok(address) = name.parse::<IpAddr>() {
        return address.is_loopback() || UdpSocket::bind((address, 0)).is_ok();
    }
    let name = name.to_lowercase();
    let ours = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
    let shortens = |long: &str, short: &str| long == short || long.split('.').next() == Some(short);
    shortens(&name, "localhost") || shortens(&name, &ours) || shortens(&ours, &name)
}
