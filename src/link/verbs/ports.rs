//! Which ports a rank can use and at which addresses, or why it cannot.

use std::fmt;
use std::net::Ipv6Addr;

use tagrail_sys::verbs::{Device, Driver, Gid, Limits, Port, System};

use super::wire::family;
use crate::base::{Error, ErrorKind, Result, Settings};
use crate::link::PACKET_BYTES;
use crate::memory::Watch;

/// The most addresses that a rank publishes for one port.
const ADDRESSES: usize = 8;

/// What this machine offers to the link.
#[derive(Debug)]
pub struct Survey {
    /// Every device, allowed or not.
    pub devices: Vec<DeviceSurvey>,
    /// How many bytes this process may pin, if there is a limit.
    pub pin_limit: Option<usize>,
    /// Why pinned registrations are not cached, if they are not.
    pub cache_obstacle: Option<&'static str>,
}

/// A device.
#[derive(Debug)]
pub struct DeviceSurvey {
    /// Its name in verbs.
    pub name: String,
    /// Its limits, or why it does not open.
    pub limits: Result<Limits, String>,
    /// Its ports.
    pub ports: Vec<PortSurvey>,
}

/// A port.
#[derive(Debug)]
pub struct PortSurvey {
    /// Its number, from 1.
    pub number: u8,
    /// Its state, link layer, MTU and addresses.
    pub port: Port,
    /// The GIDs that a rank publishes, best first.
    pub chosen: Vec<Gid>,
    /// Why no job will use it, and the remedy.
    pub obstacle: Option<String>,
}

/// Looks at every device, for `tagrail info`. It fails as the start of a rank would.
pub fn survey(settings: &Settings) -> Result<Survey> {
    let devices =
        names(&System, settings)?.into_iter().map(|name| examine(&System, settings, name).0).collect();
    Ok(Survey {
        devices,
        pin_limit: System.pin_limit(),
        cache_obstacle: Watch::get(settings.registration_cache).err(),
    })
}

/// Names every device, having checked that `TAGRAIL_DEVICES` names no others.
pub fn names(driver: &impl Driver, settings: &Settings) -> Result<Vec<String>> {
    let names = driver.names().map_err(|cause| Error::system("list the RDMA devices", cause))?;
    let Some(absent) =
        settings.devices.iter().find(|choice| !names.iter().any(|name| same(name, &choice.name)))
    else {
        return Ok(names);
    };
    let present =
        if names.is_empty() { "no RDMA device".into() } else { format!("only {}", names.join(", ")) };
    Err(Error::new(
        ErrorKind::Setting,
        format!("TAGRAIL_DEVICES names {}, but this node has {present}", absent.name),
    ))
}

fn same(name: &str, chosen: &str) -> bool {
    name.eq_ignore_ascii_case(chosen)
}

/// Whether `TAGRAIL_DEVICES` allows a port, or with `None` any port of the device.
pub fn is_allowed(settings: &Settings, name: &str, port: Option<u8>) -> bool {
    let mut choices = settings.devices.iter().filter(|choice| same(name, &choice.name));
    settings.devices.is_empty() || choices.any(|choice| choice.port.zip(port).is_none_or(|(a, b)| a == b))
}

/// Checks that `TAGRAIL_DEVICES` names no port that the device lacks.
pub fn check_ports(settings: &Settings, device: &DeviceSurvey) -> Result<()> {
    let Ok(Limits { ports, .. }) = device.limits else { return Ok(()) };
    let choices = settings.devices.iter().filter(|choice| same(&device.name, &choice.name));
    match choices.filter_map(|choice| choice.port).find(|&port| port > ports) {
        Some(port) => Err(Error::new(
            ErrorKind::Setting,
            format!("TAGRAIL_DEVICES names port {port} of {}, whose last port is {ports}", device.name),
        )),
        None => Ok(()),
    }
}

/// Opens a device and judges its ports.
pub fn examine<R: Driver>(
    driver: &R,
    settings: &Settings,
    name: String,
) -> (DeviceSurvey, Option<R::Device>) {
    let opened = driver.open(&name).and_then(|device| {
        let ports = (1..=device.limits().ports).map(|number| {
            let port = device.port(number)?;
            let chosen = choose_gids(&port);
            let obstacle = obstacle(device.limits(), &port, &chosen).or_else(|| {
                (!is_allowed(settings, &name, Some(number))).then(|| "TAGRAIL_DEVICES leaves it out".into())
            });
            Ok(PortSurvey { number, port, chosen, obstacle })
        });
        Ok((ports.collect::<std::io::Result<_>>()?, device))
    });
    match opened {
        Ok((ports, device)) => (DeviceSurvey { name, limits: Ok(*device.limits()), ports }, Some(device)),
        Err(cause) => {
            let why = format!("it does not open ({cause}); check the permissions in /dev/infiniband");
            (DeviceSurvey { name, limits: Err(why), ports: Vec::new() }, None)
        }
    }
}

fn obstacle(limits: &Limits, port: &Port, chosen: &[Gid]) -> Option<String> {
    Some(if !limits.infiniband_transport {
        "it is neither InfiniBand nor RoCE".into()
    } else if limits.shared_receives < 2 {
        "it has no shared receive queues".into()
    } else if limits.queue_depth < 4
        || limits.completions < 32
        || (port.message_bytes as usize) < PACKET_BYTES
    {
        "its queues or messages are too short".into()
    } else if port.state != Port::ACTIVE {
        let remedy =
            if port.ethernet { "bring its interface up" } else { "check its cable and the subnet manager" };
        format!("it is {}; {remedy}", port.state)
    } else if chosen.is_empty() {
        "it has no GID; give its interface an IP address".into()
    } else {
        return None;
    })
}

/// The kind of an address.
pub fn family(port: &Port, gid: &Gid) -> u8 {
    let address = Ipv6Addr::from(gid.bytes);
    match address.to_ipv4_mapped() {
        _ if !port.ethernet => family::INFINIBAND,
        _ if !gid.roce_v2 => family::ROCE_V1,
        Some(_) => family::ROCE_IPV4,
        None if address.is_unicast_link_local() => family::ROCE_LINK_LOCAL,
        None => family::ROCE_IPV6,
    }
}

/// A RoCE port has a GID for each IP address, and only a peer can tell which of them it reaches.
fn choose_gids(port: &Port) -> Vec<Gid> {
    let has_v2 = port.gids.iter().any(|gid| gid.roce_v2);
    let mut gids: Vec<Gid> = port.gids.iter().copied().filter(|gid| gid.roce_v2 == has_v2).collect();
    gids.sort_by_key(|gid| family(port, gid));
    gids.truncate(if port.ethernet { ADDRESSES } else { 1 });
    gids
}

impl DeviceSurvey {
    /// Why each unusable port is so, each with its name.
    pub fn obstacles(&self) -> impl Iterator<Item = String> {
        let whole = self.limits.as_ref().err().map(|why| format!("{}: {why}", self.name));
        let of_port =
            |port: &PortSurvey| Some(format!("{}:{}: {}", self.name, port.number, port.obstacle.as_ref()?));
        whole.into_iter().chain(self.ports.iter().filter_map(of_port))
    }
}

/// A line for the device, and an indented one for each port.
impl fmt::Display for DeviceSurvey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.limits {
            Ok(Limits {
                queue_pairs,
                queue_depth,
                completions,
                shared_receives,
                reads_started,
                pages_on_demand,
                ..
            }) => {
                let paging = if *pages_on_demand { ", on-demand paging" } else { "" };
                write!(
                    f,
                    "{}: {queue_pairs} queue pairs of depth {queue_depth}, {completions} completions, \
                 {shared_receives} shared receives, {reads_started} reads in flight{paging}",
                    self.name
                )?
            }
            Err(why) => write!(f, "{}: unusable: {why}", self.name)?,
        }
        self.ports.iter().try_for_each(|port| write!(f, "\n  {port}"))
    }
}

impl fmt::Display for PortSurvey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Port { state, mtu_bytes, lid, .. } = self.port;
        write!(f, "port {}: {state}, MTU {mtu_bytes}, ", self.number)?;
        match self.chosen.first() {
            _ if !self.port.ethernet => write!(f, "InfiniBand, LID {lid}")?,
            Some(Gid { roce_v2: false, .. }) => f.write_str("RoCE v1")?,
            _ => f.write_str("RoCE v2")?,
        }
        for gid in &self.chosen {
            write!(f, ", GID {} ({})", gid.index, Ipv6Addr::from(gid.bytes).to_canonical())?;
        }
        self.obstacle.iter().try_for_each(|why| write!(f, "; unusable: {why}"))
    }
}
