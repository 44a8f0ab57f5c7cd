//! Two runs side by side, and how much faster or slower the second is.

use std::collections::BTreeSet;

use tagrail::{Error, ErrorKind, Result};

use super::figure::Figure;
use super::results::{Run, cell, line};

pub const SIDES: [&str; 2] = ["before", "after"];

/// The runs, in the order of [`SIDES`].
pub struct Comparison(pub [Run; 2]);

impl Comparison {
    pub fn new(runs: [Run; 2]) -> Result<Self> {
        let comparison = Self(runs);
        let is_shared = |(_, values): &(usize, [Option<f64>; 2])| values.iter().all(Option::is_some);
        if comparison.figures().into_iter().any(|figure| comparison.pairs(figure).iter().any(is_shared)) {
            return Ok(comparison);
        }
        let message =
            "the runs have no figure at the same size; measure both with the same figures and --sizes";
        Err(Error::new(ErrorKind::Argument, message))
    }

    /// Those of either run.
    pub fn figures(&self) -> BTreeSet<Figure> {
        self.0.iter().flat_map(Run::figures).collect()
    }

    /// The geometric mean of the changes, over the sizes that both runs have.
    pub fn summary(&self, figure: Figure) -> Option<String> {
        let pairs = self.pairs(figure).into_iter();
        let logarithms = Vec::from_iter(pairs.filter_map(|(_, values)| speedup(figure, values)).map(f64::ln));
        let mean = || logarithms.iter().sum::<f64>() / logarithms.len() as f64;
        (!logarithms.is_empty()).then(|| verdict(mean().exp()))
    }

    pub fn table(&self) -> String {
        let mut text = String::new();
        for (side, run) in SIDES.iter().zip(&self.0) {
            text += &format!("{side}: {}\n", run.description());
        }
        for figure in self.figures() {
            text += &format!("\n{}\n", figure.heading());
            text += &line("bytes", [SIDES[0], SIDES[1], "change"].map(String::from));
            for (bytes, values) in self.pairs(figure) {
                let change = speedup(figure, values).map_or("-".into(), verdict);
                text += &line(bytes, [cell(figure, values[0]), cell(figure, values[1]), change]);
            }
            text.extend(self.summary(figure).map(|mean| line("mean", [String::new(), String::new(), mean])));
        }
        text
    }

    /// Each size of either run, with what both measured there.
    fn pairs(&self, figure: Figure) -> Vec<(usize, [Option<f64>; 2])> {
        let curves = self.0.each_ref().map(|run| run.curve(figure));
        let places = BTreeSet::from_iter(curves.iter().flat_map(|curve| curve.keys()));
        places
            .into_iter()
            .map(|place| (place.0, curves.each_ref().map(|curve| curve.get(place).copied())))
            .collect()
    }
}

/// How many times as fast the second is. Empty messages have no bandwidth, and so no ratio.
fn speedup(figure: Figure, values: [Option<f64>; 2]) -> Option<f64> {
    let [before, after] = values.map(|value| value.filter(|&value| value > 0.0));
    Some(if figure.is_time() { before? / after? } else { after? / before? })
}

fn verdict(speedup: f64) -> String {
    match format!("{:.2}", speedup.max(speedup.recip())) {
        factor if factor == "1.00" => "same".into(),
        factor => format!("{factor}x {}", if speedup > 1.0 { "faster" } else { "slower" }),
    }
}
