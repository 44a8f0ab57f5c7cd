//! `tagrail info`: what this node offers to a job, and what would stop one.

use rustix::process::{Resource, getrlimit};
use tagrail::base::settings::TABLE;
use tagrail::base::{Error, Result, Settings};
use tagrail::boot::{Origin, pmix_version};
use tagrail::engine::Engine;
use tagrail::hardware::{Level, Machine, Policy, cpu_list};
use tagrail::link::tcp::interfaces;
use tagrail::link::verbs::{Survey, survey};

use crate::{output, run};

/// With less memory to pin, the verbs link cannot start.
const LEAST_PINNED_BYTES: usize = 32 << 10;
/// With less, it copies large messages.
const AMPLE_PINNED_BYTES: usize = 2 << 20;

/// Prints the report. The status is 1 if no job at all would start.
pub fn main() -> Result<u8> {
    let settings = Settings::from_env();
    let in_force = settings.clone().unwrap_or_default();
    let machine = Machine::this(&Policy::default());
    // A mistake in TAGRAIL_DEVICES must not hide the names that it could have held.
    let (network, refusal) = match survey(&in_force) {
        Ok(network) => (Some(network), None),
        Err(refusal) => (survey(&Settings::default()).ok(), Some(refusal)),
    };

    let failures = [settings.and_then(|_| try_a_job()).err(), machine.as_ref().err().cloned()];
    let stops_all: Vec<String> = failures.iter().flatten().map(Error::to_string).collect();
    let mut stops_rdma = Vec::from_iter(refusal.map(|refusal| refusal.to_string()));
    stops_rdma.extend(network.iter().flat_map(|network| rdma_obstacles(network, &in_force)));
    let devices = network.iter().flat_map(|network| &network.devices).map(ToString::to_string).collect();
    let addresses = interfaces()
        .map_or_else(|error| vec![error.to_string()], |all| all.iter().map(ToString::to_string).collect());
    let no_tcp = match in_force.links.tcp {
        true => addresses
            .is_empty()
            .then_some("no interface but loopback has an address, so TCP reaches only this machine"),
        false => Some("TAGRAIL_LINKS leaves out tcp; add it"),
    };
    let status = u8::from(!stops_all.is_empty());

    let sections = [
        ("Processors", machine.iter().map(describe).collect()),
        ("RDMA devices", devices),
        ("TCP addresses", addresses),
        ("Launchers", launchers()),
        ("Limits", limits(network.as_ref())),
        ("Settings", settings_in_force()),
        ("Obstacles to any job", stops_all),
        ("Obstacles to RDMA between nodes", stops_rdma),
        ("Obstacles to TCP between nodes", Vec::from_iter(no_tcp.map(String::from))),
    ];
    let mut text = format!("Tagrail {}\n", env!("CARGO_PKG_VERSION"));
    for (title, lines) in sections {
        let body = if lines.is_empty() { "none".into() } else { lines.join("\n") };
        text += &format!("\n{title}\n  {}\n", body.replace('\n', "\n  "));
    }
    output::print(&text).map(|()| status)
}

/// Starts a job of one rank, unless that would join the job of a launcher.
fn try_a_job() -> Result<()> {
    match Origin::find(|name| std::env::var(name).ok())? {
        Origin::Alone => Engine::start().map(drop),
        _ => Ok(()),
    }
}

fn describe(machine: &Machine) -> String {
    let [threads, cores, numa, packages] =
        [Level::Thread, Level::Core, Level::Numa, Level::Package].map(|level| machine.parts(level).len());
    let cpus = cpu_list(machine.allowed());
    format!(
        "cpuset: {cpus}\npackages: {packages}, NUMA nodes: {numa}, cores: {cores}, hardware threads: {threads}"
    )
}

fn launchers() -> Vec<String> {
    let place =
        |name| run::find_launcher(name).map_or("not on PATH".into(), |path| path.display().to_string());
    let programs = ["srun", "mpiexec.hydra", "prterun"].map(|name| format!("{name}: {}", place(name)));
    let pmix = pmix_version().unwrap_or_else(|error| error.to_string());
    programs.into_iter().chain([format!("libpmix: {pmix}")]).collect()
}

fn limits(network: Option<&Survey>) -> Vec<String> {
    let number = |limit: Option<u64>| limit.map_or("unlimited".into(), |limit| limit.to_string());
    let locked = getrlimit(Resource::Memlock).current.map(|bytes| bytes >> 10);
    let effect = match network.and_then(|network| network.pin_limit) {
        None if locked.is_some() => ", which does not bind this user",
        Some(..AMPLE_PINNED_BYTES) => "; RDMA will copy large messages until you raise it",
        _ => "",
    };
    let cache =
        network.and_then(|network| network.cache_obstacle).map_or("on".into(), |why| format!("off: {why}"));
    let files = getrlimit(Resource::Nofile);
    let (soft, hard, ranks) = (number(files.current), number(files.maximum), run::most_ranks());
    vec![
        format!("memlock in KiB (ulimit -l): {}{effect}", number(locked)),
        format!("registration cache: {cache}"),
        format!(
            "open files (ulimit -n): {soft}; the hard limit of {hard} lets `tagrail run` start {ranks} ranks"
        ),
        format!("processes and threads (ulimit -u): {}", number(getrlimit(Resource::Nproc).current)),
    ]
}

fn settings_in_force() -> Vec<String> {
    let row = |name, default: &str, help: &str| {
        let default = if default.is_empty() { "unset" } else { default };
        let value = match std::env::var_os(name) {
            Some(value) => format!("{} (default: {default})", value.display()),
            None => default.into(),
        };
        format!("{name}: {value}\n    {}", help.replace(". ", ".\n    "))
    };
    TABLE.iter().map(|setting| row(setting.name, setting.default, setting.help)).collect()
}

fn rdma_obstacles(network: &Survey, settings: &Settings) -> Vec<String> {
    let mut obstacles = Vec::new();
    if !settings.links.verbs {
        obstacles.push("TAGRAIL_LINKS leaves out verbs; add it".into());
    }
    if network.devices.is_empty() {
        obstacles.push(
            "there is no RDMA device; install rdma-core's libibverbs and its providers, and without an \
             adapter add SoftRoCE:\n    rdma link add rxe0 type rxe netdev INTERFACE"
                .into(),
        );
    }
    if network.devices.iter().flat_map(|device| &device.ports).all(|port| port.obstacle.is_some()) {
        obstacles.extend(network.devices.iter().flat_map(|device| device.obstacles()));
    }
    if network.pin_limit.is_some_and(|bytes| bytes < LEAST_PINNED_BYTES) {
        let least = LEAST_PINNED_BYTES >> 10;
        obstacles
            .push(format!("verbs must pin at least {least} KiB; raise the memlock limit with ulimit -l"));
    }
    obstacles
}
