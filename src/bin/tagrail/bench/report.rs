//! The results, as a table that grows row by row or as one JSON object.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::options::{Figure, Memory, Options};

/// The figures for one size.
#[derive(Debug, Serialize)]
pub struct Row {
    pub bytes: usize,
    pub window: usize,
    #[serde(flatten)]
    pub figures: BTreeMap<Figure, f64>,
}

/// A whole run.
#[derive(Debug, Serialize)]
pub struct Report {
    ranks: usize,
    memory: Memory,
    results: Vec<Row>,
    #[serde(skip)]
    json: bool,
}

impl Report {
    pub fn begin(options: &Options, ranks: usize) -> io::Result<Self> {
        if !options.json {
            print_line("bytes", options.figures().into_iter().map(|figure| column(figure).0))?;
        }
        Ok(Self { ranks, memory: options.memory, results: Vec::new(), json: options.json })
    }

    pub fn add(&mut self, row: Row) -> io::Result<()> {
        if !self.json {
            let cells = row.figures.iter().map(|(&figure, value)| format!("{value:.*}", column(figure).1));
            print_line(&row.bytes.to_string(), cells)?;
        }
        self.results.push(row);
        Ok(())
    }

    pub fn end(self) -> io::Result<()> {
        if self.json { writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&self)?) } else { Ok(()) }
    }
}

/// A figure's heading and decimals.
fn column(figure: Figure) -> (String, usize) {
    let (heading, decimals) = match figure {
        Figure::Latency => ("latency us", 3),
        Figure::Bandwidth => ("bandwidth MB/s", 2),
        Figure::TwoWay => ("two-way MB/s", 2),
        Figure::Rate => ("messages/s", 0),
        _ => return (format!("{figure:?} us").to_lowercase(), 3),
    };
    (heading.into(), decimals)
}

fn print_line(first: &str, cells: impl Iterator<Item = String>) -> io::Result<()> {
    let cells: String = cells.map(|cell| format!(" {cell:>16}")).collect();
    writeln!(io::stdout(), "{first:>10}{cells}")
}
