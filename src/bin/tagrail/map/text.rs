//! What the readers of graph files share: lines, numbers, limits, and errors that name a line.

use std::fmt::Display;
use std::path::Path;

use tagrail::base::{lines, read_text};

/// What is wrong with the input.
pub type Parsed<T> = Result<T, String>;

const MOST_BYTES: u64 = 1 << 30;
const MOST_RANKS: u64 = 1 << 20;
const MOST_EDGES: u64 = 1 << 26;

/// What a file says: a number of ranks, and how much goes from one to another.
#[derive(Debug, PartialEq)]
pub struct Flows {
    pub ranks: u32,
    pub flows: Vec<(u32, u32, f64)>,
}

/// Gives the text of a file to `parse`, and puts the file's name before its errors.
pub fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Parsed<T>) -> Parsed<T> {
    parse(&read_text(path, MOST_BYTES).map_err(|error| error.to_string())?)
        .map_err(|problem| format!("{}: {problem}", path.display()))
}

/// A line that holds more than blanks and a comment.
pub struct Line<'a> {
    pub number: usize,
    words: std::str::SplitWhitespace<'a>,
}

/// The lines of `text` that say something.
pub fn content(text: &str) -> impl Iterator<Item = Line<'_>> {
    lines(text).filter_map(|(number, line)| {
        let line = line.split(['%', '#']).next().filter(|line| !line.trim().is_empty())?;
        Some(Line { number, words: line.split_whitespace() })
    })
}

pub fn fault<T>(line: usize, cause: impl Display) -> Parsed<T> {
    Err(format!("line {line}: {cause}"))
}

impl Line<'_> {
    pub fn has_more(&self) -> bool {
        self.words.clone().next().is_some()
    }

    fn value<T>(&mut self, what: &str, kind: &str, parse: impl FnOnce(&str) -> Option<T>) -> Parsed<T> {
        let Some(word) = self.words.next() else { return fault(self.number, format!("{what} is missing")) };
        let shown = || word.chars().take(40).flat_map(char::escape_debug).collect::<String>();
        parse(word)
            .map_or_else(|| fault(self.number, format!("{what} must be {kind}, not `{}`", shown())), Ok)
    }

    pub fn whole(&mut self, what: &str) -> Parsed<u64> {
        self.value(what, "a whole number from 0 to 2^64 - 1", |word| word.parse().ok())
    }

    /// A number, perhaps with Fortran's exponent.
    pub fn real(&mut self, what: &str) -> Parsed<f64> {
        let parse = |word: &str| word.parse().or_else(|_| word.replace(['d', 'D'], "e").parse()).ok();
        self.value(what, "a number below 1e200, with a point for decimals", |word| {
            parse(word).filter(|value: &f64| value.abs() < 1e200)
        })
    }

    /// A rank, which files count from 1.
    pub fn rank(&mut self, what: &str, ranks: u32) -> Parsed<u32> {
        match self.whole(what)? {
            number if (1..=ranks.into()).contains(&number) => Ok(number as u32 - 1),
            number => fault(self.number, format!("{what} is {number}, but they count from 1 to {ranks}")),
        }
    }

    pub fn end(&mut self) -> Parsed<()> {
        if self.has_more() { fault(self.number, "it has too many values") } else { Ok(()) }
    }

    /// Checks what a header claims.
    pub fn claim(&self, ranks: u64, edges: u64) -> Parsed<u32> {
        if !(1..=MOST_RANKS).contains(&ranks) {
            return fault(self.number, format!("a graph has from 1 to {MOST_RANKS} vertices, not {ranks}"));
        }
        if edges > MOST_EDGES {
            return fault(self.number, format!("a graph has at most {MOST_EDGES} edges, not {edges}"));
        }
        Ok(ranks as u32)
    }
}
