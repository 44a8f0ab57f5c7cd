//! Draws runs as SVG: a chart for each figure, with a curve for each run over the message sizes.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::comparison::{Comparison, SIDES};
use super::figure::Figure;
use super::results::Run;
use super::scale::Scale;
use crate::svg::{HEADING, TITLE, document, text};

const MARGIN: f64 = 30.0;
/// A chart with its labels, and the corner and the size of the part that holds its curves.
const CHART: [f64; 2] = [480.0, 330.0];
const CORNER: [f64; 2] = [50.0, 48.0];
const PLOT: [f64; 2] = [400.0, 230.0];
/// How many letters of the legend fit above one chart.
const LETTERS_PER_CHART: usize = 56;
/// The colour and dashes of each run, which differ in print too. The last is for the run that matters most.
const PENS: [(&str, &str); 2] = [("#e8801a", "6 3"), ("#2f6fb7", "none")];
const FAINT: &str = r##"fill="#555" font-size="12""##;

pub fn of_run(run: &Run) -> String {
    draw(&[(run.description(), run)], run.figures(), |_| None)
}

pub fn of_comparison(comparison: &Comparison) -> String {
    let named =
        SIDES.iter().zip(&comparison.0).map(|(side, run)| (format!("{side}: {}", run.description()), run));
    let remark = |figure| Some(format!("after: {} on average", comparison.summary(figure)?));
    draw(&Vec::from_iter(named), comparison.figures(), remark)
}

fn draw(
    runs: &[(String, &Run)],
    figures: BTreeSet<Figure>,
    remark: impl Fn(Figure) -> Option<String>,
) -> String {
    let columns = if figures.len() > 4 { 3 } else { figures.len().clamp(1, 2) };
    let pens = &PENS[PENS.len() - runs.len()..];
    let (mut svg, mut top) = (String::new(), 38.0);
    text(&mut svg, [MARGIN, top], TITLE, "Tagrail benchmark");
    top += 6.0;
    for ((name, _), &pen) in runs.iter().zip(pens) {
        curve(&mut svg, &[[MARGIN, top + 14.0], [MARGIN + 28.0, top + 14.0]], pen);
        for line in wrap(name, columns * LETTERS_PER_CHART) {
            top += 18.0;
            text(&mut svg, [MARGIN + 38.0, top], "", &line);
        }
    }
    top += 16.0;
    for (index, &figure) in figures.iter().enumerate() {
        let (x, y) =
            (MARGIN + CHART[0] * (index % columns) as f64, top + CHART[1] * (index / columns) as f64);
        _ = writeln!(svg, r#"<g transform="translate({x} {y})">"#);
        let points =
            |run: &Run| run.curve(figure).into_iter().map(|((bytes, _), value)| (bytes, value)).collect();
        chart(&mut svg, figure, &Vec::from_iter(runs.iter().map(|(_, run)| points(run))), pens);
        if let Some(remark) = remark(figure) {
            text(&mut svg, [CORNER[0] + PLOT[0], 20.0], r#"text-anchor="end""#, &remark);
        }
        svg += "</g>\n";
    }
    let size = [MARGIN + CHART[0] * columns as f64, top + CHART[1] * figures.len().div_ceil(columns) as f64];
    document(size, &Vec::from_iter(runs.iter().map(|(name, _)| name.as_str())).join("; "), &svg)
}

fn chart(svg: &mut String, figure: Figure, curves: &[Vec<(usize, f64)>], pens: &[(&str, &str)]) {
    let (sizes, values): (BTreeSet<usize>, Vec<f64>) = curves.iter().flatten().copied().unzip();
    let (Some(&smallest), Some(&largest)) = (sizes.first(), sizes.last()) else { return };
    let (least, most) =
        values.iter().fold((f64::MAX, 0.0), |(least, most), value| (value.min(least), value.max(most)));
    // Times matter at the small end too; throughput matters where it peaks.
    let is_logarithmic = figure.is_time() && least > 0.0 && most >= 10.0 * least;
    let across = Scale::of_sizes(smallest, largest);
    let up = if is_logarithmic { Scale::logarithmic(least, most) } else { Scale::linear(most) };
    let ([left, top], [right, bottom]) = (CORNER, [CORNER[0] + PLOT[0], CORNER[1] + PLOT[1]]);
    let x = |bytes: f64| left + PLOT[0] * across.place(bytes);
    let y = |value: f64| bottom - PLOT[1] * up.place(value);

    text(svg, [left, 20.0], HEADING, &figure.name());
    let (unit, better) = if figure.is_time() { ("µs", "lower") } else { (figure.unit(), "higher") };
    let scale = if is_logarithmic { ", log scale" } else { "" };
    text(svg, [left, 38.0], FAINT, &format!("{unit}{scale}; {better} is better"));
    let (centred, flush) =
        (format!(r#"{FAINT} text-anchor="middle""#), format!(r#"{FAINT} text-anchor="end""#));
    text(svg, [(left + right) / 2.0, bottom + 36.0], &centred, "message size");
    let mut grid = String::new();
    for (bytes, label) in &across.marks {
        _ = write!(grid, "M{:.1} {top}V{bottom}", x(*bytes));
        text(svg, [x(*bytes), bottom + 18.0], &centred, label);
    }
    for (value, label) in &up.marks {
        _ = write!(grid, "M{left} {:.1}H{right}", y(*value));
        text(svg, [left - 6.0, y(*value) + 4.0], &flush, label);
    }
    _ = writeln!(svg, r##"<path d="{grid}" stroke="#e2e2e2" fill="none"/>"##);
    _ = writeln!(svg, r##"<path d="M{left} {top}V{bottom}H{right}" stroke="#777" fill="none"/>"##);
    for (points, &pen) in curves.iter().zip(pens) {
        curve(svg, &Vec::from_iter(points.iter().map(|&(bytes, value)| [x(bytes as f64), y(value)])), pen);
    }
}

/// A line through the points, with a dot on each.
fn curve(svg: &mut String, points: &[[f64; 2]], (colour, dashes): (&str, &str)) {
    let corners = Vec::from_iter(points.iter().map(|[x, y]| format!("{x:.1},{y:.1}"))).join(" ");
    _ = writeln!(
        svg,
        r#"<polyline points="{corners}" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}" stroke-linejoin="round" fill="none"/>"#
    );
    for [x, y] in points {
        _ = writeln!(svg, r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.6" fill="{colour}"/>"#);
    }
}

/// Lines of up to `most` letters, broken at blanks where there are any.
fn wrap(mut text: &str, most: usize) -> Vec<String> {
    let mut lines = Vec::new();
    while let Some((limit, _)) = text.char_indices().nth(most) {
        let (line, rest) = text.split_at(text[..limit].rfind(' ').map_or(limit, |blank| blank + 1));
        lines.push(line.into());
        text = rest;
    }
    lines.push(text.into());
    lines
}
