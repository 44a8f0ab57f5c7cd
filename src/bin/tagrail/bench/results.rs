//! The results of one run, in the shape of their JSON, and their table.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::figure::Figure;
use super::options::Memory;
use crate::output::printable;

/// The figures for one size.
#[derive(Debug, Deserialize, Serialize)]
pub struct Row {
    pub bytes: usize,
    pub window: Option<usize>,
    #[serde(flatten)]
    pub figures: BTreeMap<Figure, f64>,
}

/// A whole run. One that was saved as a table has nothing but its figures.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Run {
    /// The file that it was read from.
    #[serde(skip)]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub ranks: Option<usize>,
    pub memory: Option<Memory>,
    pub results: Vec<Row>,
}

/// A size, and how often the run had measured it before.
pub type Place = (usize, usize);

impl Run {
    pub fn figures(&self) -> BTreeSet<Figure> {
        self.results.iter().flat_map(|row| row.figures.keys().copied()).collect()
    }

    /// The values of one figure, by rising size.
    pub fn curve(&self, figure: Figure) -> BTreeMap<Place, f64> {
        let mut repeats = BTreeMap::<usize, usize>::new();
        let point = |row: &Row| {
            let value = *row.figures.get(&figure)?;
            Some(((row.bytes, *repeats.entry(row.bytes).and_modify(|count| *count += 1).or_default()), value))
        };
        self.results.iter().filter_map(point).collect()
    }

    /// What tells this run from another, on one line.
    pub fn description(&self) -> String {
        let parts = [
            self.label.clone().filter(|label| !label.trim().is_empty()).or_else(|| self.file.clone()),
            self.ranks.map(|ranks| format!("{ranks} ranks")),
            self.memory.map(|memory| format!("{memory:?} memory").to_lowercase()),
        ];
        printable(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a name") + "\n"
    }

    pub fn table(&self) -> String {
        let figures = Vec::from_iter(self.figures());
        heading(&figures) + &String::from_iter(self.results.iter().map(|row| row.line(&figures)))
    }
}

impl Row {
    /// Its line in a table of `figures`.
    pub fn line(&self, figures: &[Figure]) -> String {
        line(self.bytes, figures.iter().map(|&figure| cell(figure, self.figures.get(&figure).copied())))
    }
}

/// The first line of a table of `figures`.
pub fn heading(figures: &[Figure]) -> String {
    line("bytes", figures.iter().map(|figure| figure.heading()))
}

pub fn cell(figure: Figure, value: Option<f64>) -> String {
    value.map_or("-".into(), |value| figure.cell(value))
}

pub fn line(first: impl std::fmt::Display, cells: impl IntoIterator<Item = String>) -> String {
    let cells: String = cells.into_iter().map(|cell| format!(" {cell:>17}")).collect();
    format!("{first:>10}{cells}\n")
}
