//! Reads Matrix Market files, in which the size of entry (i, j) is the traffic from rank i - 1 to rank j - 1.

use tagrail::base::lines;

use super::text::{Flows, Parsed, content, fault};

/// The number of the banner's line and its other words, if the text has one before its content.
pub fn banner(text: &str) -> Option<(usize, String)> {
    let lines = lines(text).map(|(number, line)| (number, line.trim()));
    lines.take_while(|(_, line)| line.is_empty() || line.starts_with(['%', '#'])).find_map(
        |(number, line)| {
            Some((
                number,
                line.trim_start_matches('%').trim_start().to_lowercase().strip_prefix("matrixmarket")?.into(),
            ))
        },
    )
}

pub fn parse(text: &str) -> Parsed<Flows> {
    let (first, banner) = banner(text).ok_or("line 1: it must start with %%MatrixMarket")?;
    let mut words = banner.split_whitespace();
    let mut choose = |choices: &[&'static str]| match words.next() {
        Some(word) if let Some(&choice) = choices.iter().find(|&&choice| choice == word) => Ok(choice),
        word => fault(
            first,
            format!(
                "the banner needs {}, not `{}`",
                choices.join(" or "),
                word.unwrap_or_default().escape_debug()
            ),
        ),
    };
    choose(&["matrix"])?;
    let is_dense = choose(&["coordinate", "array"])? == "array";
    let field = choose(&["real", "double", "integer", "complex", "pattern"][..5 - usize::from(is_dense)])?;
    let symmetry = choose(&["general", "symmetric", "hermitian", "skew-symmetric"])?;

    let mut lines = content(text);
    let Some(mut header) = lines.next() else { return fault(first, "no line with the size follows") };
    let (rows, columns) = (header.whole("the number of rows")?, header.whole("the number of columns")?);
    if rows != columns {
        return fault(header.number, format!("the matrix must be square, not {rows} by {columns}"));
    }
    let ranks = header.claim(rows, 0)?;
    // A dense matrix runs down its columns, and leaves out what its symmetry tells.
    let top = |column| match symmetry {
        "general" => 0,
        "skew-symmetric" => column + 1,
        _ => column,
    };
    let mut places = (0..ranks).flat_map(|column| (top(column)..ranks).map(move |row| (row, column)));
    let count = match is_dense {
        true => (0..ranks).map(|column| u64::from(ranks - top(column))).sum(),
        false => header.whole("the number of entries")?,
    };
    header.claim(rows, count)?;
    header.end()?;

    let (mut flows, mut last) = (Vec::new(), header.number);
    for mut line in lines {
        last = line.number;
        if flows.len() as u64 == count {
            return fault(last, format!("the header promises only {count} entries"));
        }
        let (row, column) = match is_dense {
            true => places.next().expect("there is a place for each entry"),
            false => (line.rank("the row", ranks)?, line.rank("the column", ranks)?),
        };
        let size = match field {
            "pattern" => 1.0,
            "complex" => line.real("the real part")?.hypot(line.real("the imaginary part")?),
            _ => line.real("the value")?.abs(),
        };
        line.end()?;
        flows.push((row, column, if symmetry == "general" { size } else { 2.0 * size }));
    }
    if (flows.len() as u64) < count {
        return fault(last, format!("the file ends after {} of {count} entries", flows.len()));
    }
    Ok(Flows { ranks, flows })
}
