//! Reads a run back from its JSON or its table, alone in a file or amid a batch job's other output.

use std::path::Path;

use clap::ValueEnum;
use tagrail::base::{lines, read_text};
use tagrail::{Error, ErrorKind, Result};

use super::figure::Figure;
use super::results::{Row, Run};

const MOST_BYTES: u64 = 64 << 20;
/// Beyond any measurement, and far enough from the limits of `f64` for ratios and axes.
const VALUES: std::ops::Range<f64> = 1e-30..1e30;

pub fn load(file: &Path) -> Result<Run> {
    let refuse = |problem: String| Error::new(ErrorKind::Argument, problem);
    let text = read_text(file, MOST_BYTES).map_err(|error| refuse(error.to_string()))?;
    let run = parse(&text).map_err(|problem| refuse(format!("{}: {problem}", file.display())))?;
    Ok(Run { file: Some(file.display().to_string()), ..run })
}

pub fn parse(text: &str) -> Result<Run, String> {
    let lines: Vec<(usize, &str)> = lines(text).map(|(number, line)| (number, line.trim())).collect();
    let mut runs = Vec::new();
    let mut at = 0;
    while let Some(&(number, line)) = lines.get(at) {
        let (run, used) = match columns(line) {
            Some(figures) => {
                table(figures.map_err(|problem| format!("line {number}: {problem}"))?, &lines[at..])?
            }
            None if line.starts_with('{') => json(&lines[at..])?,
            None => {
                at += 1;
                continue;
            }
        };
        if !runs.is_empty() {
            return Err(format!("line {number}: a second run starts here; keep each in a file of its own"));
        }
        runs.push(run);
        at += used;
    }
    let run = runs.pop().ok_or("it holds no run; make one with `tagrail bench --save FILE`")?;
    for row in &run.results {
        let is_measured = |value: &f64| *value == 0.0 || VALUES.contains(value);
        if let Some((figure, value)) = row.figures.iter().find(|(_, value)| !is_measured(value)) {
            return Err(format!("{value:?} cannot be the {} of {} bytes", figure.name(), row.bytes));
        }
    }
    if run.figures().is_empty() { Err("its run has no results".into()) } else { Ok(run) }
}

/// The run that starts with the first of `lines`, and how many it takes.
fn json(lines: &[(usize, &str)]) -> Result<(Run, usize), String> {
    // The blank lines make an error count from the top of the file.
    let above = lines[0].0 - 1;
    let text = "\n".repeat(above) + &Vec::from_iter(lines.iter().map(|&(_, line)| line)).join("\n");
    let mut values = serde_json::Deserializer::from_str(&text).into_iter();
    match values.next().expect("the text is not blank") {
        Ok(run) => Ok((run, text[above..values.byte_offset()].lines().count())),
        Err(problem) if problem.is_eof() => Err("its JSON is cut short".into()),
        Err(problem) => Err(format!("it is not the JSON of `tagrail bench`: {problem}")),
    }
}

/// The figures that `line` names, if it is the heading of a table.
fn columns(line: &str) -> Option<Result<Vec<Figure>, String>> {
    let mut words = line.split_whitespace();
    words.next().filter(|word| word.eq_ignore_ascii_case("bytes"))?;
    let names: String = words.map(|word| word.to_lowercase() + " ").collect();
    let (mut rest, mut figures) = (&*names, Vec::new());
    while !rest.is_empty() {
        let unused = Figure::value_variants().iter().filter(|figure| !figures.contains(*figure));
        let mut found = unused.filter(|figure| !figure.is_family()).filter_map(|&figure| {
            Some((figure, rest.strip_prefix(&figure.heading().to_lowercase())?.strip_prefix(' ')?))
        });
        let Some((figure, after)) = found.next() else {
            let word = rest.split(' ').next().unwrap_or_default().escape_debug();
            return (!figures.is_empty()).then(|| Err(format!("the column `{word}` is unknown or repeated")));
        };
        figures.push(figure);
        rest = after;
    }
    (!figures.is_empty()).then_some(Ok(figures))
}

/// The run whose heading is the first of `lines`, and how many it takes.
fn table(figures: Vec<Figure>, lines: &[(usize, &str)]) -> Result<(Run, usize), String> {
    let is_part = |line: &str| columns(line).is_none() && !line.starts_with('{');
    let body = Vec::from_iter(lines[1..].iter().take_while(|(_, line)| is_part(line)));
    let rows = body.iter().filter(|(_, line)| line.starts_with(|first: char| first.is_ascii_digit()));
    let read =
        |&&(number, line): &&_| row(&figures, line).map_err(|problem| format!("line {number}: {problem}"));
    Ok((Run { results: rows.map(read).collect::<Result<_, _>>()?, ..Run::default() }, 1 + body.len()))
}

fn row(figures: &[Figure], line: &str) -> Result<Row, String> {
    let words = Vec::from_iter(line.split_whitespace());
    if words.len() != 1 + figures.len() {
        return Err(format!("the table has {} columns, but this row has {}", 1 + figures.len(), words.len()));
    }
    let unreadable =
        |word: &str| format!("`{}` is not a number as `tagrail bench` prints it", word.escape_debug());
    let cells = figures.iter().zip(&words[1..]).filter(|&(_, &word)| word != "-");
    let figures = cells.map(|(&figure, word)| Ok((figure, word.parse().map_err(|_| unreadable(word))?)));
    let bytes = words[0].parse().map_err(|_| unreadable(words[0]))?;
    Ok(Row { bytes, window: None, figures: figures.collect::<Result<_, String>>()? })
}
