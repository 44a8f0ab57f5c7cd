//! Works out what can come next on a command line, for every shell.

use std::ffi::OsString;

use tagrail::base::settings::TABLE;

use super::syntax::{Parameter, Syntax};

/// What the shell should add by itself, then whole words with their help.
type Answer = (&'static str, Vec<(String, String)>);

/// Answers for `words`, from the command's name to the unfinished word at the cursor. The first line is
/// `files`, `directories`, `programs` or `nothing`. Each other has a word, a tab and its help.
pub fn suggest(words: &[OsString]) -> String {
    let words = Vec::from_iter(words.iter().map(|word| word.to_string_lossy().into_owned()));
    let [name, finished @ .., current] = &words[..] else { return "nothing\n".into() };
    let whole = Syntax::whole();
    let syntax = whole.subcommand("run").filter(|_| crate::is_launcher(name)).unwrap_or(&whole);
    let mut cursor = Cursor { syntax, operands: 0, awaited: None };
    finished.iter().for_each(|word| cursor.pass(word));
    let (extra, offers) = cursor.offer(current);
    let fitting = offers.into_iter().filter(|(word, _)| word.starts_with(current));
    format!("{extra}\n{}", String::from_iter(fitting.map(|(word, help)| format!("{word}\t{help}\n"))))
}

/// A place in a command line.
struct Cursor<'s> {
    syntax: &'s Syntax,
    /// How many have gone by.
    operands: usize,
    /// The flag whose value comes next, and which of its values that is.
    awaited: Option<(&'s Parameter, usize)>,
}

impl<'s> Cursor<'s> {
    fn pass(&mut self, word: &str) {
        if self.syntax.is_launcher() && word == ":" {
            (self.operands, self.awaited) = (0, None);
        } else if let Some((flag, index)) = self.awaited.take().filter(|&(flag, _)| !skips_value(flag, word))
        {
            // One word can hold both a name and its value.
            self.awaited =
                (index + 1 < flag.values.len() && !word.contains('=')).then_some((flag, index + 1));
        } else if self.is_flag(word) {
            self.awaited = self.flag(word).filter(|flag| !flag.values.is_empty()).map(|flag| (flag, 0));
        } else if let Some(syntax) = self.syntax.subcommand(word).filter(|_| self.operands == 0) {
            self.syntax = syntax;
        } else {
            self.operands += 1;
        }
    }

    fn offer(&self, current: &str) -> Answer {
        if let Some((flag, index)) = self.awaited.filter(|&(flag, _)| !skips_value(flag, current)) {
            return values(flag, index, current);
        }
        if self.is_flag(current) {
            return match current.split_once('=') {
                Some((name, _)) => {
                    self.flag(name).map_or(("nothing", Vec::new()), |flag| values(flag, 0, current))
                }
                None => ("nothing", self.flags(current)),
            };
        }
        let operands = &self.syntax.operands;
        let operand = operands.get(self.operands).or(operands.last().filter(|operand| operand.repeats));
        let (extra, mut offers) =
            operand.map_or(("nothing", Vec::new()), |operand| values(operand, 0, current));
        let subcommands = self.syntax.subcommands.iter().filter(|_| self.operands == 0);
        offers.extend(subcommands.map(|syntax| (syntax.name.clone(), syntax.about.clone())));
        if extra == "nothing" && offers.is_empty() { (extra, self.flags(current)) } else { (extra, offers) }
    }

    fn is_flag(&self, word: &str) -> bool {
        word.starts_with('-') && !(self.syntax.is_launcher() && self.operands > 0)
    }

    fn flag(&self, word: &str) -> Option<&'s Parameter> {
        let is_named = |name: &String| name.trim_start_matches('-') == word.trim_start_matches('-');
        self.syntax.flags.iter().find(|flag| flag.names.iter().any(is_named))
    }

    /// The launcher's flags get as many dashes as the user has begun with.
    fn flags(&self, current: &str) -> Vec<(String, String)> {
        let stem = current.trim_start_matches('-');
        let spell = |name: &String| match self.syntax.is_launcher() && !stem.is_empty() {
            true => format!("{}{}", &current[..current.len() - stem.len()], name.trim_start_matches('-')),
            false => name.clone(),
        };
        let named = self.syntax.flags.iter().flat_map(|flag| flag.names.iter().map(move |name| (name, flag)));
        named.map(|(name, flag)| (spell(name), flag.help.clone())).collect()
    }
}

fn skips_value(flag: &Parameter, word: &str) -> bool {
    flag.is_optional && word.starts_with('-')
}

fn values(parameter: &Parameter, index: usize, current: &str) -> Answer {
    let mut choices = parameter.choices.clone();
    let extra = match parameter.values.get(index).map_or("", String::as_str) {
        "PROGRAM" => "programs",
        "DIRECTORY" => "directories",
        value if value == "ARGUMENTS" || value.contains("FILE") => "files",
        value => {
            let settings =
                TABLE.iter().filter(|_| value.starts_with("NAME") && parameter.help.contains("variable"));
            choices.extend(settings.map(|setting| (setting.name.into(), setting.help.into())));
            "nothing"
        }
    };
    // What precedes the value in its word stays: a flag and `=`, or the earlier items of a list.
    let ends: &[char] = if current.starts_with('-') { &['=', ','] } else { &[','] };
    let head = &current[..current.rfind(ends).map_or(0, |at| at + 1)];
    (extra, choices.into_iter().map(|(word, help)| (format!("{head}{word}"), help)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(line: &str) -> String {
        let text = suggest(&Vec::from_iter(line.split(' ').map(OsString::from)));
        Vec::from_iter(text.lines().filter_map(|line| line.split('\t').next())).join(" ")
    }

    #[test]
    fn each_place_gets_what_can_stand_there() {
        let cases = [
            ("tagrail be", "nothing bench"),
            ("tagrail sug", "nothing"),
            ("tagrail help ru", "nothing run"),
            ("tagrail completions ", "nothing bash zsh fish"),
            ("tagrail bench comp", "nothing compare"),
            ("tagrail bench latency comp", "nothing"),
            ("tagrail bench rate latency,band", "nothing latency,bandwidth"),
            ("tagrail bench -m ", "nothing plain shared"),
            ("tagrail bench --json --memory=s", "nothing --memory=shared"),
            ("tagrail bench compare a.json ", "files"),
            ("tagrail bench compare a.json b.json --s", "nothing --svg"),
            ("tagrail map --traffic ", "directories"),
            ("tagrail run --hostf", "nothing --hostfile"),
            ("/opt/bin/mpiexec -hostf", "nothing -hostfile"),
            ("mpirun -np 4 -abi ", "nothing standard mpich"),
            ("mpirun -np ", "nothing"),
            ("mpirun -np 4 ", "programs"),
            ("mpiexec -genv A ", "nothing"),
            ("mpiexec -genv A 1 ", "programs"),
            ("mpiexec -genv A=1 ", "programs"),
            ("mpiexec -x TAGRAIL_LI", "nothing TAGRAIL_LINKS"),
            ("mpiexec -n2 solver --ab", "files"),
            ("mpiexec solver -v : --ab", "nothing --abi"),
        ];
        for (line, expected) in cases {
            assert_eq!(answer(line), expected, "{line}");
        }
    }

    #[test]
    fn any_line_gets_only_words_that_continue_its_last() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces =
            [" ", " ", " run ", " bench ", " map ", "-", "--", "=", ",", " : ", "é", "env", "abi", "m"];
        for _ in 0..2_000 {
            let line = String::from_iter((0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()));
            let last = line.rsplit(' ').next().unwrap();
            assert!(answer(&format!("tagrail {line}")).split(' ').skip(1).all(|word| word.starts_with(last)));
        }
    }
}
