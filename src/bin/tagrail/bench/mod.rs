//! `tagrail bench`: latency, bandwidth and message rate between pairs of ranks, one-sided accesses
//! and collectives, through the public API.

mod collective;
mod comparison;
mod figure;
mod options;
mod pair;
mod picture;
mod progress;
mod report;
mod results;
mod saved;
mod scale;
#[cfg(test)]
mod tests;
mod window;

use std::env;
use std::ops::DerefMut;
use std::path::Path;
use std::time::Duration;

use comparison::Comparison;
use figure::Figure;
pub use options::Options;
use options::{Memory, Review};
use pair::{Pair, Round};
use report::Report;
use results::Row;
use tagrail::boot::Origin;
use tagrail::{Error, ErrorKind, Result, World};

use crate::output;

/// Bounds the memory of a window, and with it the time of one round on a slow link.
const WINDOW_BYTES: usize = 16 << 20;
/// A measurement is the median of about this many batches.
const BATCHES: u32 = 10;

type Bytes = Box<dyn DerefMut<Target = [u8]>>;

/// Reviews saved runs, joins the job that started this process, or else starts one. Returns the exit status.
pub fn main(options: &Options) -> Result<u8> {
    if let Some(wish) = &options.review {
        review(wish, options.svg.as_deref())?;
    } else if Origin::find(|name| env::var(name).ok())? == Origin::Alone {
        require_pairs(options, options.ranks as usize)?;
        report::require_files(options)?;
        return crate::run::launch_self(options.ranks, env::args_os().skip(1));
    } else {
        tagrail::run(|world| sweep(world, options))?;
    }
    Ok(0)
}

fn review(wish: &Review, svg: Option<&Path>) -> Result<()> {
    let load = |file: &Path| report::require_apart(svg, file).and_then(|()| saved::load(file));
    let (table, picture) = match wish {
        Review::Show { run } => {
            let run = load(run)?;
            (run.table(), picture::of_run(&run))
        }
        Review::Compare { before, after } => {
            let comparison = Comparison::new([load(before)?, load(after)?])?;
            (comparison.table(), picture::of_comparison(&comparison))
        }
    };
    output::print(&table)?;
    svg.map_or(Ok(()), |file| output::save(file, &picture))
}

fn require_pairs(options: &Options, ranks: usize) -> Result<()> {
    if ranks.is_multiple_of(2) || options.figures().into_iter().all(Figure::is_collective) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Argument, format!("ranks work in pairs: start an even number, not {ranks}")))
}

fn sweep(world: &World, options: &Options) -> Result<()> {
    require_pairs(options, world.size())?;
    let mut report = (world.rank() == 0).then(|| Report::begin(options, world.size())).transpose()?;
    for &bytes in &options.sizes.0 {
        let row = measure(world, options, bytes, report.as_mut())?;
        report.as_mut().map_or(Ok(()), |report| report.add(row))?;
    }
    report.map_or(Ok(()), Report::end)
}

fn measure(world: &World, options: &Options, bytes: usize, mut report: Option<&mut Report>) -> Result<Row> {
    let window = (WINDOW_BYTES / bytes.max(1)).clamp(1, options.window as usize);
    let mut pair = Pair::new(world, bytes, window, options.memory)?;
    let mut seconds = |round| pair.measure(round, options.time);
    let (messages, megabytes) = ((window * world.size() / 2) as f64, bytes as f64 / 1e6);
    let mut row = Row { bytes, window: Some(window), figures: Default::default() };
    // Bandwidth and rate are two views of one measurement.
    let mut stream = None;
    for figure in options.figures() {
        if let Some(report) = &mut report {
            report.announce(figure, bytes);
        }
        let value = match figure {
            Figure::Latency => seconds(Round::PingPong)? / 2.0 * 1e6,
            Figure::Bandwidth => messages * megabytes / *stream.insert(seconds(Round::Stream)?),
            Figure::TwoWay => 2.0 * messages * megabytes / seconds(Round::Exchange)?,
            Figure::Rate => messages / stream.map_or_else(|| seconds(Round::Stream), Ok)?,
            _ if !figure.is_collective() => window::measure(world, figure, bytes, options.time)? * 1e6,
            _ => collective::measure(world, figure, bytes, options.memory, options.time)? * 1e6,
        };
        row.figures.insert(figure, value);
    }
    Ok(row)
}

fn room(world: &World, bytes: usize, memory: Memory) -> Result<Bytes> {
    Ok(match memory {
        Memory::Plain => Box::new(vec![0; bytes]),
        Memory::Shared => Box::new(world.buffer(bytes)?),
    })
}

/// The seconds that one round takes, given the `time` of a batch of rounds, which is the same on all ranks.
fn median_seconds(budget: Duration, mut time: impl FnMut(u64) -> Result<f64>) -> Result<f64> {
    let budget = budget.as_secs_f64();
    let batch = budget / f64::from(BATCHES);
    let (mut rounds, mut spent, mut samples) = (1, 0.0, Vec::new());
    while spent < budget || samples.is_empty() {
        let seconds = time(rounds)?;
        spent += seconds;
        if seconds < batch / 2.0 {
            rounds *= 2;
        } else {
            samples.push(seconds / rounds as f64);
        }
    }
    samples.sort_by(f64::total_cmp);
    Ok(samples[(samples.len() - 1) / 2])
}
