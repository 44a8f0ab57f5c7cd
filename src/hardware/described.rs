//! Machines other than this one, from hwloc's XML or its synthetic descriptions.

use hwlocality::Topology;

use super::Machine;
use crate::base::{Error, ErrorKind, Result};

/// hwloc's time grows with the square of this.
const MOST_PROCESSORS: u64 = 4096;

impl Machine {
    /// The machine of a description such as `package:2 l3:4 core:8 pu:2`. The `pu` level may be left out.
    pub fn from_synthetic(description: &str) -> Result<Self> {
        // Attributes and memory stand in brackets, and add no processors.
        let mut depth = 0;
        let levels = description.replace(
            |c| {
                depth += i32::from("([".contains(c)) - i32::from(")]".contains(c));
                depth > 0 || ")]".contains(c)
            },
            " ",
        );
        let levels = levels.to_lowercase();
        // hwloc needs no blank between levels, so a word with more than one would hide processors from the limit.
        let count = |level: &str| match level.split_once(':') {
            Some((kind, _)) if !kind.starts_with(|c: char| c.is_ascii_alphabetic()) => None,
            Some((_, "")) => Some(1),
            parts => parts.map_or(level, |(_, count)| count).parse().ok().filter(|&count| count > 0),
        };
        let processors =
            levels.split_whitespace().try_fold(1, |all: u64, level| Some(all.saturating_mul(count(level)?)));
        let form = || mistake("write levels from the top, such as \"package:2 numa:2 l3:4 core:8 pu:2\"");
        if processors.ok_or_else(form)? > MOST_PROCESSORS {
            return Err(mistake(format!("a node has at most {MOST_PROCESSORS} hardware threads")));
        }
        let lacks_threads = levels.contains(':') && !levels.contains("pu:");
        let description =
            description.split_whitespace().chain(lacks_threads.then_some("pu:1")).collect::<Vec<_>>();
        let builder = Topology::builder().from_synthetic(&description.join(" ")).map_err(|_| form())?;
        builder.build().map(Self::whole).map_err(|_| form())
    }

    /// The machine in `text` from `lstopo FILE.xml`.
    pub fn from_xml(text: &str) -> Result<Self> {
        let refusal = || mistake("hwloc cannot read it; write it with `lstopo FILE.xml` from hwloc 2");
        let text = text.trim_start_matches('\u{feff}').trim_start().replace("\r\n", "\n");
        Topology::builder()
            .from_xml(&text)
            .map_err(|_| refusal())?
            .build()
            .map(Self::whole)
            .map_err(|_| refusal())
    }
}

fn mistake(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Argument, message)
}
