//! The whole command line as one tree, from clap's definitions and the table of `tagrail run`.

use clap::builder::StyledStr;
use clap::{Arg, CommandFactory};

use crate::run::{FLAGS, Flag, dashed};

/// The command, or a subcommand.
pub struct Syntax {
    pub name: String,
    pub about: String,
    pub flags: Vec<Parameter>,
    pub operands: Vec<Parameter>,
    pub subcommands: Vec<Syntax>,
}

/// A flag or an operand.
#[derive(Default)]
pub struct Parameter {
    /// With their dashes.
    pub names: Vec<String>,
    /// What stands for each of its values, such as `FILE`.
    pub values: Vec<String>,
    pub help: String,
    /// The words that a value can be, with their help.
    pub choices: Vec<(String, String)>,
    pub default: Option<String>,
    pub is_optional: bool,
    pub repeats: bool,
}

impl Syntax {
    pub fn whole() -> Self {
        let mut command = crate::Command::command();
        command.build();
        Self::of(&command)
    }

    /// Whether this is `run`, where each flag takes one dash or two, and the flags end at a program.
    pub fn is_launcher(&self) -> bool {
        self.name == "run"
    }

    pub fn subcommand(&self, name: &str) -> Option<&Self> {
        self.subcommands.iter().find(|syntax| syntax.name == name)
    }

    fn of(command: &clap::Command) -> Self {
        let shown = command.get_arguments().filter(|argument| !argument.is_hide_set());
        let (operands, flags) = shown.map(Parameter::of).partition(|parameter| parameter.names.is_empty());
        let subcommands =
            command.get_subcommands().filter(|command| !command.is_hide_set()).map(Self::of).collect();
        let (name, about) = (command.get_name().into(), plain(command.get_about()));
        let mut syntax = Self { name, about, flags, operands, subcommands };
        // Under `help`, `run` is only a name.
        if syntax.is_launcher() && !syntax.operands.is_empty() {
            let operand = |value: &str, help: &str, repeats| {
                let (values, help) = (vec![value.into()], help.into());
                Parameter { values, help, is_optional: repeats, repeats, ..Parameter::default() }
            };
            syntax.flags = FLAGS.iter().map(Parameter::of_run).collect();
            syntax.operands = vec![
                operand("PROGRAM", "What each rank runs, from PATH or else the working directory", false),
                operand(
                    "ARGUMENTS",
                    "Go to the program, up to a lone `:`, which starts the job's next program",
                    true,
                ),
            ];
        }
        syntax
    }
}

impl Parameter {
    fn of(argument: &Arg) -> Self {
        let short = argument.get_short().map(|letter| format!("-{letter}"));
        let names = short.into_iter().chain(argument.get_long().map(|name| format!("--{name}"))).collect();
        let count = argument.get_num_args().unwrap_or_default();
        let mut parameter = Self { names, help: plain(argument.get_help()), ..Self::default() };
        if count.takes_values() {
            let choices = argument.get_possible_values().into_iter();
            parameter.choices =
                choices.map(|value| (value.get_name().into(), plain(value.get_help()))).collect();
            parameter.values =
                argument.get_value_names().into_iter().flatten().map(ToString::to_string).collect();
            parameter.default =
                argument.get_default_values().first().map(|value| value.display().to_string());
            parameter.is_optional =
                if argument.is_positional() { !argument.is_required_set() } else { count.min_values() == 0 };
            parameter.repeats = count.max_values() > 1;
        }
        parameter
    }

    fn of_run(&Flag(names, action, help): &Flag) -> Self {
        let values: Vec<String> = action.values().into_iter().map(String::from).collect();
        // In `RANK|none`, the small letters stand for themselves.
        let literals = values.iter().flat_map(|value| value.split('|'));
        let literals = literals.filter(|word| !word.contains(char::is_uppercase));
        let choices = literals.map(|word| (word.into(), String::new())).collect();
        let names = names.split_whitespace().map(dashed);
        Self { names: names.collect(), values, help: help.into(), choices, ..Self::default() }
    }
}

fn plain(text: Option<&StyledStr>) -> String {
    text.map(ToString::to_string).unwrap_or_default()
}
