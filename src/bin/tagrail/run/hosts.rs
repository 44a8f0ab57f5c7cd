//! Host lists and host files, and which of their names mean this machine.

use std::collections::BTreeSet;
use std::net::{IpAddr, UdpSocket};
use std::path::Path;

use super::flags::{Parsed, count};
use super::job::Host;

/// The most names that a list or a file may stand for.
const MOST_HOSTS: usize = 1 << 20;
const NAME_BYTES: usize = 255;

/// Reads `NAME[:SLOTS],...`, where a name may hold ranges.
pub fn from_list(list: &str) -> Parsed<Vec<Host>> {
    let mut hosts = Vec::new();
    read_list(list, None, &mut hosts)?;
    some(hosts)
}

/// Reads lines of Hydra's `NAME[:SLOTS]`, Open MPI's `NAME slots=N` or Grid Engine's `NAME N ...`.
pub fn from_file(path: &Path) -> Parsed<Vec<Host>> {
    let text = std::fs::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    let text = String::from_utf8_lossy(&text).replace("\r\n", "\n");
    let mut hosts = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').split(['\n', '\r'])) {
        read_line(line, &mut hosts).map_err(|problem| format!("{}:{number}: {problem}", path.display()))?;
    }
    some(hosts)
}

fn read_line(line: &str, hosts: &mut Vec<Host>) -> Parsed {
    let line = line.split('#').next().unwrap_or_default().replace('=', " = ");
    let words: Vec<&str> = split(&line, char::is_whitespace).collect();
    let [list, rest @ ..] = &words[..] else { return Ok(()) };
    let slots = match (rest.iter().position(|word| word.eq_ignore_ascii_case("slots")), rest) {
        (Some(at), _) => Some(count(rest[at + 1..].iter().find(|&&word| word != "=").unwrap_or(&""))?),
        (None, [] | [_, "=", ..]) => None,
        (None, [word, ..]) => {
            Some(count(word).map_err(|problem| format!("{problem}; write one NAME[:SLOTS] on each line"))?)
        }
    };
    read_list(list, slots, hosts)
}

fn read_list(list: &str, slots: Option<u32>, hosts: &mut Vec<Host>) -> Parsed {
    for item in items(list) {
        let (pattern, slots) = match item.split_once(':') {
            Some((name, own)) if item.parse::<IpAddr>().is_err() => (name, slots.or(Some(count(own)?))),
            _ => (item, slots),
        };
        for name in expand(pattern)? {
            let is_odd = |c: char| c.is_control() || "\"'\u{fffd}".contains(c);
            if name.contains(is_odd) || name.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(format!("{name:?} is no host's name; write NAME[:SLOTS] in plain UTF-8"));
            }
            append(hosts, Host { name, slots });
        }
        check_count(hosts.len())?;
    }
    Ok(())
}

/// A host that follows itself adds to its slots.
pub fn append(hosts: &mut Vec<Host>, host: Host) {
    match hosts.last_mut() {
        Some(last) if last.name == host.name => last.slots = Some(slots(&[last.clone(), host])),
        _ => hosts.push(host),
    }
}

fn some(hosts: Vec<Host>) -> Parsed<Vec<Host>> {
    if hosts.is_empty() { Err("it names no host".into()) } else { Ok(hosts) }
}

/// The items of a list in Slurm's form, such as `a[01-03,7],b`.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    split(list, |c| c == ',' || c == ';' || c.is_whitespace())
}

/// Splits only outside brackets.
fn split(text: &str, is_separator: fn(char) -> bool) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let parts = text.split(move |c| {
        is_inside = c == '[' || (is_inside && c != ']');
        !is_inside && is_separator(c)
    });
    parts.filter(|part| !part.is_empty())
}

/// The names that an item such as `r[1-2]n[01-03,7]` stands for.
pub fn expand(item: &str) -> Parsed<Vec<String>> {
    let mut names = Vec::new();
    expand_after("", item, &mut names).map_err(|problem| format!("{item}: {problem}"))?;
    Ok(names)
}

fn expand_after(start: &str, rest: &str, names: &mut Vec<String>) -> Parsed {
    let (plain, ranges) = rest.split_once('[').map_or((rest, None), |(plain, ranges)| (plain, Some(ranges)));
    let name = format!("{start}{plain}");
    if name.len() > NAME_BYTES {
        return Err(format!("a host's name has at most {NAME_BYTES} bytes"));
    }
    if plain.contains(']') {
        return Err("a `]` has no `[`".into());
    }
    let Some(ranges) = ranges else {
        names.push(name);
        return check_count(names.len());
    };
    let (ranges, rest) = ranges.split_once(']').ok_or("a `[` is not closed")?;
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let bounds = first.parse::<u32>().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
        let (from, to) = bounds.ok_or_else(|| format!("`{range}` is no range such as 01-16"))?;
        let digits = first.len().min(NAME_BYTES + 1);
        (from..=to).try_for_each(|number| expand_after(&format!("{name}{number:0digits$}"), rest, names))?;
    }
    Ok(())
}

/// Refuses more hosts than a list may have.
pub fn check_count(hosts: usize) -> Parsed {
    if hosts > MOST_HOSTS { Err(format!("a list has at most {MOST_HOSTS} hosts")) } else { Ok(()) }
}

/// How many different ones there are.
pub fn count_nodes(hosts: &[Host]) -> u32 {
    hosts.iter().map(|host| &host.name).collect::<BTreeSet<_>>().len() as u32
}

/// Who gets `size` ranks if the hosts take their slots, or `turn` ranks, again and again, as under Hydra.
pub fn deal(hosts: &[Host], size: u32, turn: Option<u32>) -> impl Iterator<Item = Host> {
    hosts.iter().cycle().scan(size, move |left, host| {
        let share = turn.or(host.slots).unwrap_or(1).min(*left);
        *left -= share;
        (share > 0).then(|| Host { name: host.name.clone(), slots: Some(share) })
    })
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
