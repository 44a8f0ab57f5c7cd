//! Reads the command line of `tagrail run`.
//!
//! clap cannot: job scripts hold long flags with one dash, flags with two values, and `:` between programs.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;

use tagrail::base::settings::nearest;

use super::flags::{Action, FLAGS, Flag, Parsed, dashed, split_assignment};
use super::job::{Job, Program};

const USAGE: &str = "tagrail run [FLAGS] PROGRAM [ARGUMENTS] [: [FLAGS] PROGRAM [ARGUMENTS]]...";

/// What a command line asks for.
pub enum Wish {
    Run(Box<Job>),
    Print(String),
}

/// Reads the words after `run` or `mpiexec`.
pub fn parse(words: &[OsString]) -> Parsed<Wish> {
    let mut job = Job::default();
    for part in words.split(|word| word == ":") {
        let directory = job.programs.last().and_then(|program| program.directory.clone());
        job.programs.push(Program { directory, ..Program::default() });
        let mapping = (job.placement, job.is_cyclic);
        let mut words = part.iter().map(OsString::as_os_str).peekable();
        while let Some(word) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-")) {
            if word == "--" {
                break;
            }
            let (action, attached) = look_up(word)?;
            match action {
                Action::Help => return Ok(Wish::Print(help())),
                Action::Version => {
                    return Ok(Wish::Print(format!("Tagrail {}\n", env!("CARGO_PKG_VERSION"))));
                }
                _ => apply(&mut job, action, attached, &mut words)
                    .map_err(|problem| format!("{}: {problem}", word.display()))?,
            }
        }
        if job.programs.len() > 1 && mapping != (job.placement, job.is_cyclic) {
            return Err(
                "binding and mapping hold for all programs; give those flags before the first one, or \
                        place each rank with --placement"
                    .into(),
            );
        }
        job.program().command = words.map(OsString::from).collect();
        if job.program().command.is_empty() {
            return Err(format!("no program is given; usage: {USAGE}"));
        }
    }
    super::layout::settle(&mut job)?;
    Ok(Wish::Run(Box::new(job)))
}

/// The flag that `word` names, and the value in the same word, as in `--np=4` or `-n4`.
fn look_up(word: &OsStr) -> Parsed<(Action, Option<&OsStr>)> {
    let find = |name: &str| {
        let name = name.trim_start_matches('-').replace('_', "-");
        FLAGS.iter().find(|flag| flag.0.split_whitespace().any(|known| known == name)).map(|flag| flag.1)
    };
    let (name, value) = split_assignment(word).map_or((word, None), |(name, value)| (name, Some(value)));
    let name = name.to_str().unwrap_or_default();
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match (find(name), find(stem)) {
        (Some(action), _) => Ok((action, value)),
        (None, Some(action)) if value.is_none() => Ok((action, Some(name[stem.len()..].as_ref()))),
        _ => {
            let known = FLAGS.iter().flat_map(|flag| flag.0.split_whitespace());
            let advice = match name.trim_start_matches('-') {
                "rankfile" | "rf" => "--placement takes a file from `tagrail map` instead".into(),
                "app" | "configfile" => "name the programs on the command line, parted by `:`".into(),
                name => format!("did you mean {}? --help lists them", dashed(nearest(name, known))),
            };
            Err(format!("unknown flag {}; {advice}", word.display()))
        }
    }
}

fn apply<'a>(
    job: &mut Job,
    action: Action,
    attached: Option<&'a OsStr>,
    words: impl Iterator<Item = &'a OsStr>,
) -> Parsed {
    let mut values = attached.into_iter().chain(words);
    let mut value = || values.next().ok_or_else(|| format!("it needs{}", placeholder(action)));
    match action {
        Action::Text(_, apply) => apply(job, value()?.to_string_lossy().trim()),
        Action::Bytes(_, apply) => apply(job, value()?),
        Action::Pair(apply) => {
            let first = value()?;
            match split_assignment(first) {
                Some((name, value)) => apply(job, name, value),
                None => apply(job, first, value()?),
            }
        }
        Action::Switch(apply) if attached.is_none() => {
            apply(job);
            Ok(())
        }
        _ => Err("it takes no value".into()),
    }
}

fn placeholder(action: Action) -> String {
    action.values().iter().flat_map(|value| [" ", value]).collect()
}

fn help() -> String {
    let mut text = format!(
        "Starts the ranks of a job on this node, or hands a job for other nodes to srun or Hydra.\n\
         `mpiexec` and `mpirun` do the same.\n\n\
         Usage: {USAGE}\n\nEach flag takes one dash or two.\n\n"
    );
    for &Flag(names, action, help) in FLAGS {
        let names: Vec<String> = names.split_whitespace().map(dashed).collect();
        let rows: Vec<String> = names.chunks(5).map(|row| row.join(", ")).collect();
        _ = writeln!(text, "  {}{}\n        {help}", rows.join(",\n  "), placeholder(action));
    }
    text
}
