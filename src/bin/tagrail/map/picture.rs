//! Draws a report as SVG: the ranks before and after, side by side, above a pair of bars for each level.

use std::collections::BTreeMap;
use std::fmt::Write;

use tagrail::Grid;
use tagrail::topology::mapper::LEVELS;

use super::report::{Report, amount};
use crate::svg::{HEADING, TITLE, document, text};

const MARGIN: f64 = 30.0;
const PANEL: f64 = 420.0;
const TOP: f64 = 84.0;
/// The most cells along a panel's side. Of a larger grid it shows a corner, and a larger matrix is binned.
const CELLS: usize = 128;
/// For the traffic across each level, and for that across none.
const COLOURS: [&str; LEVELS + 1] = ["#c0282d", "#e8801a", "#b59a00", "#2e9160", "#2f6fb7", "#7a7a7a"];

pub fn draw(report: &Report) -> String {
    let sheets = report.workload.grid.as_ref().and_then(Sheets::of);
    let (mut body, mut height) = (String::new(), 0.0);
    text(&mut body, [MARGIN, 38.0], TITLE, &report.title());
    for (when, name) in ["Before: rank order", "After: mapped"].into_iter().enumerate() {
        let left = MARGIN + (PANEL + MARGIN) * when as f64;
        text(&mut body, [left, TOP - 10.0], HEADING, name);
        let mut shapes = String::new();
        let [columns, rows] = match &sheets {
            Some(sheets) => sheets.draw(&mut shapes, report, when),
            None => matrix(&mut shapes, report, when),
        };
        let scale = PANEL / columns.max(rows);
        _ = writeln!(body, r#"<g transform="translate({left} {TOP}) scale({scale:.4})">{shapes}</g>"#);
        height = TOP + rows * scale + 24.0;
    }
    let caption = match &sheets {
        Some(sheets) => sheets.caption(),
        None => "Traffic between seats, sorted by node. The colour is the highest level crossed; squares are nodes.".into(),
    };
    text(&mut body, [MARGIN, height], r##"fill="#555""##, &caption);
    let (width, height) = (2.0 * PANEL + 3.0 * MARGIN, bars(&mut body, report, height + 38.0).ceil());
    document([width, height], &report.title(), &body)
}

/// Returns where the picture ends.
fn bars(svg: &mut String, report: &Report, mut y: f64) -> f64 {
    const LEFT: f64 = MARGIN + 160.0;
    text(svg, [MARGIN, y], HEADING, &report.heading());
    let most = report.rows.iter().flat_map(|row| row.amounts).fold(f64::MIN_POSITIVE, f64::max);
    for row in &report.rows {
        y += 12.0;
        text(svg, [MARGIN, y + 21.0], "", row.name);
        for (when, (name, opacity)) in [("before", 0.4), ("after", 1.0)].into_iter().enumerate() {
            let (length, colour) = (row.amounts[when] / most * 520.0, COLOURS[row.level]);
            _ = writeln!(
                svg,
                r#"<rect x="{LEFT}" y="{y:.1}" width="{length:.1}" height="15" fill="{colour}" opacity="{opacity}"/>"#
            );
            text(svg, [LEFT - 6.0, y + 12.0], r##"text-anchor="end" fill="#555""##, name);
            let change = if when == 1 { format!(" ({})", row.change()) } else { String::new() };
            text(svg, [LEFT + length + 6.0, y + 12.0], "", &(amount(row.amounts[when]) + &change));
            y += 17.0;
        }
    }
    y + MARGIN
}

/// A grid as sheets of its last two axes, laid out in rows.
struct Sheets {
    /// The rows and columns of a sheet, and how many of each are drawn.
    extents: [usize; 2],
    shown: [usize; 2],
    count: usize,
    drawn: usize,
}

impl Sheets {
    fn of(grid: &Grid) -> Option<Self> {
        let long: Vec<usize> =
            grid.axes().iter().map(|axis| axis.extent).filter(|&extent| extent > 1).collect();
        let extents = *long.last_chunk::<2>()?;
        let (shown, count) = (extents.map(|extent| extent.min(CELLS)), grid.size() / extents[0] / extents[1]);
        let fit = shown.map(|extent| (CELLS + 1) / (extent + 1));
        Some(Self { extents, shown, count, drawn: count.min(fit[0] * fit[1]) })
    }

    fn caption(&self) -> String {
        let mut caption =
            "Each cell is a rank, tinted by node. Lines have the colour of the level crossed.".to_string();
        if self.count > 1 {
            _ = write!(caption, " {} of {} slices.", self.drawn, self.count);
        }
        if self.shown != self.extents {
            _ = write!(caption, " A corner of {} x {}.", self.shown[0], self.shown[1]);
        }
        caption
    }

    /// Returns the width and the height, in cells.
    fn draw(&self, svg: &mut String, report: &Report, when: usize) -> [f64; 2] {
        let [rows, columns] = self.shown;
        let across = ((self.drawn * (rows + 1)) as f64 / (columns + 1) as f64).sqrt().round() as usize;
        let across = across.clamp(1, self.drawn);
        let size = [across * (columns + 1) - 1, self.drawn.div_ceil(across) * (rows + 1) - 1]
            .map(|cells| cells as f64);
        let (mut tints, mut borders) = (BTreeMap::<u64, String>::new(), [const { String::new() }; LEVELS]);
        for (sheet, row) in (0..self.drawn).flat_map(|sheet| (0..rows).map(move |row| (sheet, row))) {
            let at = |row, column| {
                report.location(when, (sheet * self.extents[0] + row) * self.extents[1] + column)
            };
            for column in 0..columns {
                let (x, y) = (sheet % across * (columns + 1) + column, sheet / across * (rows + 1) + row);
                let here = at(row, column);
                _ = write!(tints.entry(here.node).or_default(), "M{x} {y}h1v1h-1z");
                let before = [
                    (column.checked_sub(1).map(|left| at(row, left)), 'v'),
                    (row.checked_sub(1).map(|above| at(above, column)), 'h'),
                ];
                for (other, direction) in before {
                    if let Some(level) = other.and_then(|other| here.parting(&other)) {
                        _ = write!(borders[level], "M{x} {y}{direction}1");
                    }
                }
            }
        }
        for (node, path) in tints {
            _ = writeln!(svg, r#"<path d="{path}" fill="{}" shape-rendering="crispEdges"/>"#, tint(node));
        }
        let pixel = size[0].max(size[1]) / PANEL;
        for (level, path) in borders.iter().enumerate().rev().filter(|(_, path)| !path.is_empty()) {
            // Fine lines would hide small cells.
            let width = [2.5, 1.6, 1.2, 1.0, 0.4][level] * pixel.min(0.11);
            if level < 2 || width / pixel > 0.35 {
                let colour = COLOURS[level];
                _ = writeln!(
                    svg,
                    r#"<path d="{path}" stroke="{colour}" stroke-width="{width:.3}" stroke-linecap="square" fill="none"/>"#
                );
            }
        }
        size
    }
}

/// A pale colour. Steps of the golden angle keep neighbours apart.
fn tint(node: u64) -> String {
    let hue = 3.6 + node as f64 * 2.399_963;
    let channel = |third: f64| (218.0 + 32.0 * (hue + third * std::f64::consts::TAU / 3.0).cos()) as u8;
    format!("#{:02x}{:02x}{:02x}", channel(0.0), channel(1.0), channel(2.0))
}

/// Draws who sends to whom, and returns the width and the height in cells.
fn matrix(svg: &mut String, report: &Report, when: usize) -> [f64; 2] {
    let locations = &report.cluster.locations;
    let mut order = Vec::from_iter(0..locations.len());
    order.sort_by_key(|&seat| (locations[seat].node, locations[seat].parts));
    let per_cell = locations.len().div_ceil(CELLS);
    let mut cell_of = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &seat)| cell_of[seat] = place / per_cell);
    let bin = |when: usize| {
        let mut cells = BTreeMap::<_, [i64; LEVELS + 1]>::new();
        for (from, edge) in report.workload.traffic.pairs() {
            let [one, other] = [from, edge.to as usize].map(|rank| report.seats[when][rank] as usize);
            let level = locations[one].parting(&locations[other]).unwrap_or(LEVELS);
            let [one, other] = [one, other].map(|seat| cell_of[seat]);
            cells.entry((one.min(other), one.max(other))).or_default()[level] += edge.weight;
        }
        cells
    };
    // Both panels have one scale.
    let panels = [0, 1].map(bin);
    let most =
        panels.iter().flat_map(BTreeMap::values).map(|levels| levels.iter().sum::<i64>()).max().unwrap_or(1);
    let side = locations.len().div_ceil(per_cell) as f64;
    let line = side / PANEL;
    _ = writeln!(
        svg,
        r##"<rect width="{side}" height="{side}" fill="#fafafa" stroke="#bbb" stroke-width="{line:.3}"/>"##
    );
    for (&(x, y), levels) in &panels[when] {
        let heaviest = (0..=LEVELS).rev().max_by_key(|&level| levels[level]).unwrap_or_default();
        let opacity = 0.15 + 0.85 * (levels.iter().sum::<i64>() as f64 / most as f64).sqrt();
        let mirror = if x == y { String::new() } else { format!("M{y} {x}h1v1h-1z") };
        _ = writeln!(
            svg,
            r#"<path d="M{x} {y}h1v1h-1z{mirror}" fill="{}" opacity="{opacity:.2}"/>"#,
            COLOURS[heaviest]
        );
    }
    let mut corner = 0.0;
    for node in order.chunk_by(|&one, &next| locations[one].node == locations[next].node) {
        let side = node.len() as f64 / per_cell as f64;
        if side >= 1.0 {
            _ = writeln!(
                svg,
                r##"<path d="M{corner:.2} {corner:.2}h{side:.2}v{side:.2}h-{side:.2}z" fill="none" stroke="#333" stroke-width="{line:.3}"/>"##
            );
        }
        corner += side;
    }
    [side; 2]
}
