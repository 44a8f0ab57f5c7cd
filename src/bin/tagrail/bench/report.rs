//! What rank 0 makes of a sweep: a table that grows row by row or one JSON object, progress, and files.

use std::io::{self, Write};
use std::path::Path;

use tagrail::{Error, ErrorKind, Result};

use super::figure::Figure;
use super::options::Options;
use super::picture;
use super::progress::Progress;
use super::results::{Row, Run, heading};
use super::scale::size_name;
use crate::output;

/// A run that is under way.
pub struct Report<'o> {
    options: &'o Options,
    run: Run,
    progress: Option<Progress>,
}

impl<'o> Report<'o> {
    pub fn begin(options: &'o Options, ranks: usize) -> Result<Self> {
        require_files(options)?;
        let steps = options.sizes.0.len() * options.figures().len();
        let progress =
            Progress::on_terminal(steps, options.time, !options.json).filter(|_| !options.no_progress);
        let label = options.label.clone();
        let run = Run { label, ranks: Some(ranks), memory: Some(options.memory), ..Run::default() };
        let mut report = Self { options, run, progress };
        report.extend_table(&heading(&options.figures()))?;
        Ok(report)
    }

    /// Says what is measured next.
    pub fn announce(&mut self, figure: Figure, bytes: usize) {
        if let Some(progress) = &mut self.progress {
            progress.step(&format!("{} of {}", figure.name(), size_name(bytes)));
        }
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        self.extend_table(&row.line(&self.options.figures()))?;
        self.run.results.push(row);
        Ok(())
    }

    /// One output that fails does not cost the others.
    pub fn end(self) -> Result<()> {
        let Self { options, run, progress } = self;
        drop(progress);
        let outcomes = [
            options.save.as_ref().map(|file| output::save(file, &run.json())),
            options.svg.as_ref().map(|file| output::save(file, &picture::of_run(&run))),
            options.json.then(|| output::print(&run.json())),
        ];
        outcomes.into_iter().flatten().collect()
    }

    fn extend_table(&mut self, line: &str) -> Result<()> {
        if self.options.json {
            return Ok(());
        }
        self.progress.iter_mut().for_each(Progress::erase);
        // Once nobody reads the table, only a file is a reason to go on.
        if self.options.save.is_some() || self.options.svg.is_some() {
            return output::print(line);
        }
        io::stdout().write_all(line.as_bytes()).map_err(|cause| Error::system("print the results", cause))
    }
}

/// Refuses, before anything is measured, files that could not keep the results.
pub fn require_files(options: &Options) -> Result<()> {
    options.save.iter().try_for_each(|file| require_apart(options.svg.as_deref(), file))?;
    options.save.iter().chain(&options.svg).try_for_each(|file| output::require_writable(file))
}

/// Refuses a picture that would replace a saved run.
pub fn require_apart(svg: Option<&Path>, run: &Path) -> Result<()> {
    if !svg.is_some_and(|svg| output::is_same_file(svg, run)) {
        return Ok(());
    }
    let message = format!("the picture would replace the run in {}; give --svg another file", run.display());
    Err(Error::new(ErrorKind::Argument, message))
}
