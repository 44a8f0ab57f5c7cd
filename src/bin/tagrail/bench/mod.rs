//! `tagrail bench`: latency, bandwidth and message rate between pairs of ranks, through the public API.

mod options;
mod pair;
mod report;

use std::{env, io};

use options::Figure;
pub use options::Options;
use pair::{Pair, Round};
use report::{Report, Row};
use tagrail::boot::Origin;
use tagrail::{Error, ErrorKind, Result, World};

/// Bounds the memory of a window, and with it the time of one round on a slow link.
const WINDOW_BYTES: usize = 16 << 20;

/// Joins the job that started this process, or else starts one. Returns the exit status.
pub fn main(options: &Options) -> Result<u8> {
    if Origin::find(|name| env::var(name).ok())? == Origin::Alone {
        require_pairs(options.ranks as usize)?;
        return crate::run::launch_self(options.ranks, env::args_os().skip(1));
    }
    tagrail::run(|world| sweep(world, options))?;
    Ok(0)
}

fn require_pairs(ranks: usize) -> Result<()> {
    if ranks.is_multiple_of(2) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Argument, format!("ranks work in pairs: start an even number, not {ranks}")))
}

fn sweep(world: &World, options: &Options) -> Result<()> {
    require_pairs(world.size())?;
    let unprinted =
        |cause: io::Error| Error::new(ErrorKind::System, format!("cannot print the results: {cause}"));
    let report = (world.rank() == 0).then(|| Report::begin(options, world.size()));
    let mut report = report.transpose().map_err(unprinted)?;
    for &bytes in &options.sizes.0 {
        let row = measure(world, options, bytes)?;
        report.as_mut().map_or(Ok(()), |report| report.add(row)).map_err(unprinted)?;
    }
    report.map_or(Ok(()), Report::end).map_err(unprinted)
}

fn measure(world: &World, options: &Options, bytes: usize) -> Result<Row> {
    let window = (WINDOW_BYTES / bytes.max(1)).clamp(1, options.window as usize);
    let mut pair = Pair::new(world, bytes, window, options.memory)?;
    let mut seconds = |round| pair.measure(round, options.time);
    let (messages, megabytes) = ((window * world.size() / 2) as f64, bytes as f64 / 1e6);
    let mut row = Row { bytes, window, figures: Default::default() };
    // Bandwidth and rate are two views of one measurement.
    let mut stream = None;
    for figure in options.figures() {
        let value = match figure {
            Figure::Latency => seconds(Round::PingPong)? / 2.0 * 1e6,
            Figure::Bandwidth => messages * megabytes / *stream.insert(seconds(Round::Stream)?),
            Figure::TwoWay => 2.0 * messages * megabytes / seconds(Round::Exchange)?,
            Figure::Rate => messages / stream.map_or_else(|| seconds(Round::Stream), Ok)?,
        };
        row.figures.insert(figure, value);
    }
    Ok(row)
}
