//! A rank's IP addresses, and the choice of the pairs that make rails.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use if_addrs::IfAddr;

use super::FIRST_RAIL;
use crate::base::{Error, Result};
use crate::link::{RAILS, Rail, Rating, Tier};

/// Bounds a card.
const MOST_ADDRESSES: usize = 32;
/// For a port that does not say.
const USUAL_MEGABITS: u32 = 10_000;
/// A port that is so many times slower than the best is taken for a management network.
const MUCH_SLOWER: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    /// IPv4 in its mapped form, and the subnet's bits in that form.
    pub ip: [u8; 16],
    pub prefix: u16,
    /// Equal for the addresses of one interface.
    pub interface: u16,
    pub megabits: u32,
}

impl Address {
    fn ip(&self) -> IpAddr {
        Ipv6Addr::from(self.ip).to_canonical()
    }

    fn shares_subnet(&self, other: &Self) -> bool {
        let differing = u128::from_be_bytes(self.ip) ^ u128::from_be_bytes(other.ip);
        differing.leading_zeros() >= self.prefix.max(other.prefix).into()
    }
}

/// One address of this node that other nodes may reach.
#[derive(Clone, Debug)]
pub struct Interface {
    pub(super) name: String,
    pub(super) address: Address,
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ip, Address { prefix, megabits, .. }) = (self.address.ip(), self.address);
        let prefix = if ip.is_ipv4() { prefix - 96 } else { prefix };
        write!(f, "{}: {ip}/{prefix}, taken as {megabits} Mbit/s", self.name)
    }
}

/// The addresses of the interfaces that are up, but for loopback and link-local ones. The fastest come first.
pub fn interfaces() -> Result<Vec<Interface>> {
    let mut all =
        if_addrs::get_if_addrs().map_err(|cause| Error::system("list the network interfaces", cause))?;
    all.retain(|found| !found.is_loopback() && (found.ip().is_ipv4() || !found.is_link_local()));
    // If none has a carrier, the job can still wait for one.
    let has_carrier = all.iter().any(if_addrs::Interface::is_oper_up);
    let mut interfaces: Vec<_> = all
        .into_iter()
        .filter(|found| found.is_oper_up() || !has_carrier)
        .map(|found| {
            let (ip, prefix) = match found.addr {
                IfAddr::V4(four) => (four.ip.to_ipv6_mapped(), 96 + four.prefixlen),
                IfAddr::V6(six) => (six.ip, six.prefixlen),
            };
            let speed = std::fs::read_to_string(format!("/sys/class/net/{}/speed", found.name));
            let address = Address {
                ip: ip.octets(),
                prefix: prefix.into(),
                interface: found.index.unwrap_or(0) as u16,
                megabits: speed.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(USUAL_MEGABITS),
            };
            Interface { name: found.name, address }
        })
        .collect();
    interfaces.sort_by_key(|found| (std::cmp::Reverse(found.address.megabits), found.address.ip().is_ipv6()));
    interfaces.truncate(MOST_ADDRESSES);
    Ok(interfaces)
}

/// Where a rank listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// Equal for ranks that have the same loopback.
    pub machine: u64,
    pub port: u16,
    pub addresses: Vec<Address>,
}

impl Listing {
    pub fn encode(&self) -> Vec<u8> {
        [&self.machine.to_le_bytes()[..], &self.port.to_le_bytes(), bytemuck::cast_slice(&self.addresses)]
            .concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (machine, rest) = bytes.split_first_chunk()?;
        let (port, rest) = rest.split_first_chunk()?;
        let (addresses, []) = rest.as_chunks::<{ size_of::<Address>() }>() else { return None };
        (addresses.len() <= MOST_ADDRESSES).then(|| Self {
            machine: u64::from_le_bytes(*machine),
            port: u16::from_le_bytes(*port),
            addresses: addresses.iter().map(|address| bytemuck::pod_read_unaligned(address)).collect(),
        })
    }

    /// The rails to `theirs`, and the address to call on each. `names` go with our addresses. The two ends
    /// list the same rails if just one of them `is_first`.
    pub fn rails(&self, names: &[String], theirs: &Self, is_first: bool) -> Vec<(Rating, SocketAddr)> {
        let rail = |number: usize, device: &str, tier, megabits_per_second, ip| {
            let (rail, latency) = (Rail(FIRST_RAIL.0 + number as u8), Duration::from_micros(10));
            let rating = Rating { rail, device: device.into(), tier, latency, megabits_per_second };
            (rating, SocketAddr::new(ip, theirs.port))
        };
        if self.machine == theirs.machine {
            return vec![rail(0, "lo", Tier::Tcp, USUAL_MEGABITS, Ipv4Addr::LOCALHOST.into())];
        }
        let mut pairs = Vec::new();
        for (here, local) in self.unlike(theirs) {
            for (there, remote) in theirs.unlike(self) {
                if local.ip().is_ipv4() == remote.ip().is_ipv4() {
                    let places = if is_first { (here, there) } else { (there, here) };
                    let megabits = local.megabits.min(remote.megabits);
                    // Ports in like places pair first, so that two rails on one subnet share no port.
                    let order = (!local.shares_subnet(remote), !megabits, here.abs_diff(there), places);
                    pairs.push((order, here, local, remote, megabits));
                }
            }
        }
        pairs.sort_by_key(|&(order, _, local, ..)| (order.0, order.1, local.ip().is_ipv6(), order));
        let best = pairs.first().map_or(0, |&(.., megabits)| megabits);
        let (mut used, mut rails) = (Vec::<(u16, u16)>::new(), Vec::new());
        for ((is_routed, ..), here, local, remote, megabits) in pairs {
            let is_new = used.iter().all(|used| used.0 != local.interface)
                || used.iter().all(|used| used.1 != remote.interface);
            if is_new && rails.len() < RAILS {
                used.push((local.interface, remote.interface));
                let tier =
                    if is_routed || megabits < best / MUCH_SLOWER { Tier::DistantTcp } else { Tier::Tcp };
                rails.push(rail(rails.len(), &names[here], tier, megabits, remote.ip()));
            }
        }
        rails
    }

    /// An address that both nodes have, as with a bridge for containers, leads from neither to the other.
    fn unlike<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (usize, &'a Address)> {
        let is_shared = |ours: &Address| other.addresses.iter().any(|theirs| theirs.ip == ours.ip);
        self.addresses.iter().enumerate().filter(move |(_, ours)| !is_shared(ours))
    }
}
