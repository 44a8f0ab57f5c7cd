//! The nodes to map onto, and the seats that ranks would take there in the order given.

use std::path::Path;

use tagrail::base::ContextId;
use tagrail::base::settings::items;
use tagrail::hardware::{Level, Machine, Parts, Policy, Seat, union};
use tagrail::topology::mapper::Location;

use super::text::{self, Parsed};
use crate::run::{count, hosts};

/// The flags that describe it.
#[derive(clap::Args)]
pub struct Description {
    /// Each node: a file from `lstopo FILE.xml`, or a description such as "package:2 l3:4 core:8 pu:2".
    /// By default this machine
    #[arg(long, value_name = "FILE|DESCRIPTION", aliases = ["xml", "synthetic"])]
    machine: Option<String>,
    /// Spread the ranks evenly over N nodes; by default fill as few as will do
    #[arg(long, short = 'N', value_name = "N", value_parser = count)]
    nodes: Option<u32>,
    /// The same for named nodes, such as "a,b" or "$SLURM_JOB_NODELIST"
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// The ranks on every node, or on each in turn, such as 64,64,48
    #[arg(long, value_name = "LIST", alias = "ppn")]
    ranks_per_node: Option<String>,
    /// The cores of each rank, for its threads
    #[arg(long, value_name = "N", default_value = "1", value_parser = count)]
    cores_per_rank: u32,
    /// Compare with ranks dealt to the nodes in turn, rather than in blocks
    #[arg(long)]
    cyclic: bool,
}

pub struct Cluster {
    pub hosts: Vec<String>,
    /// Of each seat; its node is an index into `hosts`.
    pub locations: Vec<Location>,
    /// Each seat's first core.
    cores: Vec<u32>,
    width: u32,
}

impl Cluster {
    pub fn new(description: &Description, ranks: u32) -> Parsed<Self> {
        let (machine, width) = (machine(description.machine.as_deref())?, description.cores_per_rank);
        let (cores, parts) = (machine.parts(Level::Core), Parts::of(&machine));
        let shares = cores.chunks_exact(width as usize);
        let places: Vec<_> = shares.map(|share| parts.holding(&union(share))).collect();
        if places.is_empty() {
            return Err(format!("a rank cannot have {width} cores: the machine has {}", cores.len()));
        }

        let named = description.hosts.as_deref().map(hosts).transpose()?;
        let nodes = match (description.nodes, named.as_ref().map(|names| names.len() as u32)) {
            (Some(nodes), Some(names)) if nodes != names => {
                return Err(format!("--hosts names {names} nodes, not {nodes}"));
            }
            (nodes, names) => nodes.or(names),
        };
        let sizes = sizes(description.ranks_per_node.as_deref(), nodes, places.len() as u32, ranks)?;
        let mut seats: Vec<_> =
            (0..).zip(&sizes).flat_map(|(node, &size)| (0..size).map(move |seat| (seat, node))).collect();
        if description.cyclic {
            seats.sort_unstable();
        }
        let place = |seat: u32| seat as usize % places.len();
        Ok(Self {
            hosts: match named {
                Some(names) => names.into_iter().take(sizes.len()).collect(),
                None if sizes.len() == 1 => vec![hosts::host_name()],
                None => (0..sizes.len()).map(|node| format!("node{node}")).collect(),
            },
            locations: seats
                .iter()
                .map(|&(seat, node)| Location { node, parts: places[place(seat)] })
                .collect(),
            cores: seats.iter().map(|&(seat, _)| place(seat) as u32 * width).collect(),
            width,
        })
    }

    pub fn seat(&self, seat: usize) -> Seat<'_> {
        let first = self.cores[seat];
        Seat {
            host: &self.hosts[self.locations[seat].node as usize],
            cores: Some((first, first + self.width - 1)),
        }
    }
}

fn machine(text: Option<&str>) -> Parsed<Machine> {
    let Some(text) = text else {
        return Machine::this(&Policy { map_by: Some(Level::L2), ..Policy::default() })
            .map_err(|error| error.to_string());
    };
    let is_description =
        text.contains(':') || text.split_whitespace().all(|word| word.parse::<u32>().is_ok());
    if is_description && !Path::new(text).exists() {
        return Machine::from_synthetic(text).map_err(|error| format!("--machine {text}: {error}"));
    }
    text::read(text.as_ref(), |xml| Machine::from_xml(xml).map_err(|error| error.to_string()))
}

/// Expands Slurm's form of a list, such as `a[01-03,7],b`.
pub fn hosts(list: &str) -> Parsed<Vec<String>> {
    let mut names = Vec::new();
    for item in hosts::items(list) {
        names.extend(hosts::expand(item).map_err(|problem| format!("--hosts {problem}"))?);
        hosts::check_count(names.len())?;
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if let Some(name) = names.iter().find(|name| !name.chars().all(is_plain)) {
        return Err(format!(
            "--hosts {name}: a host's name has letters, digits, dots and dashes; give counts with --ranks-per-node"
        ));
    }
    let mut sorted: Vec<_> = names.iter().collect();
    sorted.sort_unstable();
    match sorted.array_windows().find(|[one, next]| one == next) {
        Some([twice, _]) => Err(format!("--hosts names {twice} twice")),
        None if names.is_empty() => Err("--hosts names no host".into()),
        None => Ok(names),
    }
}

/// The ranks on each node that gets any.
fn sizes(per_node: Option<&str>, nodes: Option<u32>, capacity: u32, ranks: u32) -> Parsed<Vec<u32>> {
    let given = per_node.map(|list| items(list).map(count).collect::<Parsed<Vec<_>>>()).transpose();
    let given = given.map_err(|problem| format!("--ranks-per-node: {problem}"))?;
    let used = |nodes: u32| nodes.min(ContextId::MAX_RANKS);
    let rooms = match (given.as_deref(), nodes) {
        (None, Some(nodes)) if ranks.div_ceil(nodes) > capacity => {
            let most = ranks.div_ceil(nodes);
            return Err(format!(
                "{ranks} ranks do not fit on {nodes} nodes with cores for {capacity} each; \
                 to let them share cores, add --ranks-per-node {most}"
            ));
        }
        (None, Some(nodes)) => {
            (0..used(nodes)).map(|node| ranks / nodes + u32::from(node < ranks % nodes)).collect()
        }
        (None, None) => vec![capacity; ranks.div_ceil(capacity) as usize],
        (Some(&[each]), _) => vec![each; used(nodes.unwrap_or(ranks.div_ceil(each))) as usize],
        (Some(list), Some(nodes)) if list.len() != nodes as usize => {
            return Err(format!("--ranks-per-node lists {} nodes, not {nodes}", list.len()));
        }
        (Some(list), _) => list.to_vec(),
    };
    let mut left = ranks;
    let take = |room: u32| {
        let taken = room.min(left);
        left -= taken;
        (taken > 0).then_some(taken)
    };
    let sizes = rooms.into_iter().map_while(take).collect();
    if left > 0 {
        Err(format!("the nodes have room for {} of {ranks} ranks", ranks - left))
    } else {
        Ok(sizes)
    }
}
