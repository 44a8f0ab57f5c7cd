//! What is to be mapped: a grid, a graph file, or recorded traffic.

use std::path::{Path, PathBuf};

use tagrail::base::ContextId;
use tagrail::base::settings::{items, switch};
use tagrail::topology::mapper::{Pattern, Traffic};
use tagrail::{Axis, Grid};

use super::text::{self, Flows, Parsed};
use super::{market, metis};
use crate::run::count;

/// The flags that name it.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("source").args(["grid", "graph", "traffic"]).required(true)))]
pub struct Source {
    /// A grid whose ranks talk to their neighbours along each axis, such as 16x16x8
    #[arg(long, value_name = "EXTENTS")]
    grid: Option<String>,
    /// The grid wraps around: along every axis, or as a list such as 1,1,0 says
    #[arg(long, value_name = "LIST", conflicts_with_all = ["graph", "traffic"], num_args = 0..=1, default_missing_value = "1")]
    periodic: Option<String>,
    /// A graph in METIS or Matrix Market format, with a vertex for each rank
    #[arg(long, value_name = "FILE")]
    graph: Option<PathBuf>,
    /// What a job recorded with TAGRAIL_TRAFFIC=DIRECTORY
    #[arg(long, value_name = "DIRECTORY")]
    traffic: Option<PathBuf>,
}

pub struct Workload {
    pub grid: Option<Grid>,
    pub traffic: Traffic,
    /// What the weights count.
    pub unit: &'static str,
    /// How much of that a weight of 1 stands for.
    pub scale: f64,
}

impl Workload {
    pub fn load(source: &Source) -> Parsed<Self> {
        match source {
            Source { graph: Some(file), .. } => {
                Ok(Self::weigh(text::read(file, |text| graph(file, text))?, "weight"))
            }
            Source { traffic: Some(directory), .. } => Ok(Self::weigh(recorded(directory)?, "bytes")),
            Source { grid: extents, periodic, .. } => {
                let grid = grid(extents.as_deref().unwrap_or_default(), periodic.as_deref().unwrap_or("0"))?;
                Ok(Self {
                    traffic: Pattern::Grid(&grid).traffic(),
                    grid: Some(grid),
                    unit: "links",
                    scale: 1.0,
                })
            }
        }
    }

    /// The mapper adds up whole numbers, so fractions and huge values are scaled by a power of two.
    fn weigh(Flows { ranks, mut flows }: Flows, unit: &'static str) -> Self {
        const MOST: f64 = (1u64 << 58) as f64;
        flows.retain(|(from, to, _)| from != to);
        let total: f64 = flows.iter().map(|&(.., size)| size).sum();
        let is_whole = total <= MOST && flows.iter().all(|(.., size)| size.fract() == 0.0);
        let scale = if is_whole { 1.0 } else { (total / MOST).max(f64::MIN_POSITIVE).log2().ceil().exp2() };
        let flows = flows.into_iter().map(|(from, to, size)| (from, to, (size / scale).round() as u64));
        Self { grid: None, traffic: Traffic::new(ranks, flows), unit, scale }
    }

    pub fn pattern(&self) -> Pattern<'_> {
        self.grid.as_ref().map_or(Pattern::Graph(&self.traffic), Pattern::Grid)
    }
}

fn grid(extents: &str, periodic: &str) -> Parsed<Grid> {
    let spaced = extents.replace(['x', 'X', '×', '*'], ",");
    let sizes = spaced.split(',').flat_map(|part| items(part).chain(part.trim().is_empty().then_some("")));
    let sizes = sizes
        .map(count)
        .collect::<Parsed<Vec<_>>>()
        .map_err(|problem| format!("--grid {extents}: {problem}"))?;
    let wraps = items(periodic).map(switch).collect::<Parsed<Vec<_>>>();
    let wraps = wraps.map_err(|problem| format!("--periodic {periodic}: {problem}"))?;
    if wraps.len() != 1 && wraps.len() != sizes.len() {
        return Err(format!("--periodic {periodic}: the grid has {} axes", sizes.len()));
    }
    let axis = |(&extent, &is_periodic)| Axis { extent: extent as usize, is_periodic };
    let grid = Grid::new(sizes.iter().zip(wraps.iter().cycle()).map(axis)).ok();
    grid.filter(|grid| grid.size() <= ContextId::MAX_RANKS as usize)
        .ok_or_else(|| format!("--grid {extents}: a job has at most {} ranks", ContextId::MAX_RANKS))
}

fn graph(file: &Path, text: &str) -> Parsed<Flows> {
    let is_named_so = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("mtx"));
    if is_named_so || market::banner(text).is_some() { market::parse(text) } else { metis::parse(text) }
}

/// Rank 0's file tells the job's size. Files beyond that are left from a larger job.
fn recorded(directory: &Path) -> Parsed<Flows> {
    let file = |rank| tagrail::engine::traffic_file(directory, rank);
    let mut all = text::read(&file(0), market::parse)?;
    for rank in 1..all.ranks {
        let Flows { ranks, flows } = text::read(&file(rank), market::parse)?;
        if ranks != all.ranks {
            return Err(format!(
                "{} is from a job of {ranks} ranks, not {}",
                file(rank).display(),
                all.ranks
            ));
        }
        all.flows.extend(flows);
    }
    Ok(all)
}
