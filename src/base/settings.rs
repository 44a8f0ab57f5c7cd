//! The `TAGRAIL_` settings, each declared once with its default, help and parser.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use super::{Error, ErrorKind, Result};

/// What is wrong with a value, and what would be right.
type Parsed<T> = Result<T, String>;

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The environment variable.
    pub name: &'static str,
    /// The value that holds when the variable is unset or blank.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
    assign: fn(&mut Settings, &str) -> Parsed<()>,
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $field:ident: $type:ty = ($name:literal, $default:literal, $parse:expr),)+) => {
        /// Every setting's value.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct Settings {
            $($(#[doc = $help])+ pub $field: $type,)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $parse($default).expect("every default parses"),)+ }
            }
        }

        /// Every setting.
        pub const TABLE: &[Setting] = &[$(Setting {
            name: $name,
            default: $default,
            help: concat!($($help),+).trim_ascii(),
            assign: |settings, text| $parse(text).map(|value| settings.$field = value),
        },)+];
    };
}

settings! {
    /// The links allowed, from `shm`, `verbs` and `tcp`.
    links: Links = ("TAGRAIL_LINKS", "shm,verbs,tcp", links),
    /// The RDMA devices or ports allowed, such as `rxe0,mlx5_1:1`. Unset allows every active port.
    devices: Vec<DeviceChoice> = ("TAGRAIL_DEVICES", "", devices),
    /// A name for this rank's node, so that one machine can stand for several.
    /// Ranks with different names share no memory.
    node: Option<String> = ("TAGRAIL_NODE", "", name),
    /// Whether each rank prints its messages and bytes per link and device when it ends.
    stats: bool = ("TAGRAIL_STATS", "0", switch),
    /// A directory in which each rank records how much it sent to each other, for `tagrail map --traffic`.
    traffic: Option<PathBuf> = ("TAGRAIL_TRAFFIC", "", name),
    /// A file from `tagrail map`, by which each rank binds itself under a launcher other than `tagrail run`.
    placement: Option<PathBuf> = ("TAGRAIL_PLACEMENT", "", name),
    /// How much a rank stores of messages that it has not asked for yet, at least 8 MiB.
    /// Past it, sends wait for their receives.
    unexpected_bytes: usize = ("TAGRAIL_UNEXPECTED_BYTES", "64MiB", budget),
    /// How many work requests a queue pair may have in flight, from 4 to 16384.
    send_queue_depth: u32 = ("TAGRAIL_SEND_QUEUE_DEPTH", "64", count::<4, 16384>),
    /// How many queue pairs a lane keeps open before it closes idle ones, from 2 to 65536.
    max_queue_pairs: u32 = ("TAGRAIL_MAX_QUEUE_PAIRS", "256", count::<2, 65536>),
    /// The service level of RDMA traffic, from 0 to 15.
    service_level: u32 = ("TAGRAIL_SERVICE_LEVEL", "0", count::<0, 15>),
    /// The traffic class of RoCE, from 0 to 255: four times the DSCP, plus 2 for ECN.
    traffic_class: u32 = ("TAGRAIL_TRAFFIC_CLASS", "0", count::<0, 255>),
    /// Whether the program's buffers stay registered between transfers: `on`, `off`, or `auto` for wherever
    /// that is certain to be right. With `on`, the program promises not to use `MADV_GUARD_INSTALL` on them.
    registration_cache: Caching = ("TAGRAIL_REGISTRATION_CACHE", "auto", caching),
    /// How long a rank waits, once its last rail to a peer is down, before that is an error.
    peer_timeout: Duration = ("TAGRAIL_PEER_TIMEOUT", "120s", duration),
    /// The directory for checkpoints, which all ranks must see.
    checkpoint_directory: Option<PathBuf> = ("TAGRAIL_CHECKPOINT_DIR", "", name),
    /// How long after the last checkpoint the next is due, or `never`.
    checkpoint_interval: Duration = ("TAGRAIL_CHECKPOINT_INTERVAL", "30min", interval),
    /// The signal that makes a checkpoint due in a job with such a directory: `USR1`, `USR2`, `TERM` or `none`.
    checkpoint_signal: Option<i32> = ("TAGRAIL_CHECKPOINT_SIGNAL", "USR1", signal),
}

/// The links that a rank may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Links {
    /// Shared memory inside a node.
    pub shm: bool,
    /// RDMA verbs.
    pub verbs: bool,
    /// TCP.
    pub tcp: bool,
}

/// When registrations are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// Where the kernel reports every way in which memory can lose its pages.
    Auto,
    /// Also where it misses guard regions.
    On,
    /// Never.
    Off,
}

/// A device, or one of its ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceChoice {
    /// The name that verbs gives it, such as `mlx5_0`.
    pub name: String,
    /// The port, from 1; `None` allows each.
    pub port: Option<u8>,
}

impl Settings {
    /// Reads the process's environment.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(std::env::vars_os())
    }

    /// Reads the variables whose names start with `TAGRAIL_`. Of two with one name, the later counts.
    pub fn from_variables(
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in variables {
            if name.as_ref().as_encoded_bytes().starts_with(b"TAGRAIL_") {
                settings
                    .assign(&name.as_ref().to_string_lossy(), &value.as_ref().to_string_lossy())
                    .map_err(|message| Error::new(ErrorKind::Setting, message))?;
            }
        }
        Ok(settings)
    }

    fn assign(&mut self, name: &str, value: &str) -> Parsed<()> {
        let Some(setting) = TABLE.iter().find(|setting| setting.name == name) else {
            let good = nearest(name, TABLE.iter().map(|setting| setting.name));
            return Err(format!("{name} is not a setting; did you mean {good}? `tagrail info` lists them"));
        };
        // `docker --env-file` and its like keep the quotes that a shell would remove.
        let value = value.trim().trim_matches(['"', '\'']).trim();
        (setting.assign)(self, if value.is_empty() { setting.default } else { value })
            .map_err(|problem| format!("{name}={value}: {problem}"))
    }
}

/// The one of `choices` that `word` most resembles, whatever its case.
pub fn nearest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> &'a str {
    let likeness = |choice: &str| strsim::jaro(&word.to_lowercase(), &choice.to_lowercase());
    choices.into_iter().min_by(|a, b| likeness(b).total_cmp(&likeness(a))).unwrap_or_default()
}

/// The items of a list, parted by commas, semicolons or blanks.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c == ';' || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// A positive time: seconds, or a number with its unit, such as `500ms` or `2 min`.
pub fn duration(text: &str) -> Parsed<Duration> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    // The cap keeps a deadline from overflowing the clock.
    time.filter(|time| !time.is_zero())
        .map(|time| time.min(Duration::from_secs(u32::MAX.into())))
        .ok_or_else(|| "give a time above zero, such as 90, 500ms or 2min".into())
}

fn interval(text: &str) -> Parsed<Duration> {
    match text.to_lowercase().as_str() {
        "never" | "none" | "off" => Ok(Duration::MAX),
        _ => duration(text).map_err(|advice| advice + ", or never"),
    }
}

fn signal(text: &str) -> Parsed<Option<i32>> {
    let known = [("USR1", libc::SIGUSR1), ("USR2", libc::SIGUSR2), ("TERM", libc::SIGTERM)];
    let name = text.to_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    match known.into_iter().find(|&(known, number)| name == known || name.parse() == Ok(number)) {
        Some((_, number)) => Ok(Some(number)),
        None if matches!(name, "NONE" | "OFF" | "NEVER") => Ok(None),
        None => Err("give USR1, USR2, TERM or none".into()),
    }
}

fn links(list: &str) -> Parsed<Links> {
    let mut links = Links { shm: false, verbs: false, tcp: false };
    for item in items(list) {
        match item.to_lowercase().as_str() {
            "shm" => links.shm = true,
            "verbs" => links.verbs = true,
            "tcp" => links.tcp = true,
            _ => {
                let good = nearest(item, ["shm", "verbs", "tcp"]);
                return Err(format!(
                    "`{item}` is none of the links shm, verbs and tcp; did you mean {good}?"
                ));
            }
        }
    }
    if !links.shm && !links.verbs && !links.tcp {
        return Err("no link is left; allow shm, verbs or tcp".into());
    }
    Ok(links)
}

fn devices(list: &str) -> Parsed<Vec<DeviceChoice>> {
    let device = |item: &str| match item.split_once(':').map(|(name, port)| (name, port.parse())) {
        None => Ok(DeviceChoice { name: item.into(), port: None }),
        Some((name, Ok(port @ 1..))) if !name.is_empty() => {
            Ok(DeviceChoice { name: name.into(), port: Some(port) })
        }
        _ => Err(format!("`{item}` is no device or port; write mlx5_0 or mlx5_0:1, with ports from 1")),
    };
    items(list).map(device).collect()
}

fn name<T: for<'a> From<&'a str>>(text: &str) -> Parsed<Option<T>> {
    Ok((!text.is_empty()).then(|| text.into()))
}

/// Yes or no, in any of the usual spellings.
pub fn switch(text: &str) -> Parsed<bool> {
    match text.to_lowercase().as_str() {
        "1" | "y" | "yes" | "on" | "true" => Ok(true),
        "0" | "n" | "no" | "off" | "false" => Ok(false),
        _ => Err("give 1 or 0 (or yes, no, on, off, true, false)".into()),
    }
}

fn caching(text: &str) -> Parsed<Caching> {
    match switch(text) {
        Ok(is_on) => Ok(if is_on { Caching::On } else { Caching::Off }),
        Err(_) if text.eq_ignore_ascii_case("auto") => Ok(Caching::Auto),
        Err(_) => Err("give auto, on or off".into()),
    }
}

fn budget(text: &str) -> Parsed<usize> {
    match parse_size::Config::new().with_binary().parse_size(text).map(isize::try_from) {
        Ok(Ok(bytes)) if bytes >= 8 << 20 => Ok(bytes.unsigned_abs()),
        Ok(Ok(_)) => Err("the least is 8MiB".into()),
        _ => Err("give a size, such as 64M, 1GiB or 16777216".into()),
    }
}

fn count<const LEAST: u32, const MOST: u32>(text: &str) -> Parsed<u32> {
    let number = text.parse().ok().filter(|number| (LEAST..=MOST).contains(number));
    number.ok_or_else(|| format!("give a whole number from {LEAST} to {MOST}"))
}
