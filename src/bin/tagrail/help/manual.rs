//! The manual page, tagrail(1).

use roff::{Inline, Roff, bold, italic, roman};
use tagrail::base::settings::TABLE;

use super::syntax::{Parameter, Syntax};

const DESCRIPTION: &str = "Tagrail moves tagged messages between the processes of an HPC job: over RDMA verbs or \
    TCP between nodes, and through shared memory inside one. MPI programs use it as their MPI library, and Rust \
    programs as a crate. Under the names `mpiexec` and `mpirun` this command is `tagrail run`, whose flags each \
    take one dash or two.";

const STATUSES: [(&str, &str); 4] = [
    ("0", "Success."),
    ("2", "The command line, or a file that it names, is wrong."),
    ("124", "A job ran out of time."),
    (
        "other",
        "A failure. A job ends with the status of the rank that failed, or 128 plus its signal's number.",
    ),
];

const EXAMPLES: [(&str, &str); 4] = [
    ("mpiexec -n 4 ./solver", "Start four ranks on this node."),
    ("mpiexec --abi mpich -n 4 ./prebuilt", "Run a program that was built for MPICH or Intel MPI."),
    ("tagrail bench --save before.json --svg curves.svg", "Measure, keep the results and draw them."),
    ("tagrail bench compare before.json after.json", "See what has become faster or slower."),
];

/// The page, in roff.
pub fn manual() -> String {
    let whole = Syntax::whole();
    let mut commands = Vec::new();
    gather(&whole, &whole.name, &mut commands);

    let mut page = Roff::new();
    page.control("TH", ["TAGRAIL", "1", "\"\"", concat!("Tagrail ", env!("CARGO_PKG_VERSION"))]);
    // Hyphenation would break flags, and their long lines do not justify.
    page.control("nh", []).control("ad", ["l"]);
    page.control("SH", ["NAME"]).text([roman(format!("{} - {}", whole.name, whole.about))]);
    page.control("SH", ["SYNOPSIS"]);
    for (name, syntax) in &commands {
        page.text(usage(name, syntax)).control("br", []);
    }
    page.control("SH", ["DESCRIPTION"]).text(prose(DESCRIPTION));
    whole.flags.iter().for_each(|flag| describe(&mut page, flag));
    page.control("SH", ["COMMANDS"]);
    for (name, syntax) in &commands {
        page.control("SS", [name.as_str()]).text(prose(&syntax.about));
        let flags = syntax.flags.iter().filter(|flag| !is_help(flag));
        syntax.operands.iter().chain(flags).for_each(|parameter| describe(&mut page, parameter));
    }
    page.control("SH", ["ENVIRONMENT"]);
    page.text(prose("No job needs a setting. An unknown `TAGRAIL_` name or a bad value is an error."));
    for setting in TABLE {
        let default = Some(setting.default).filter(|default| !default.is_empty());
        entry(&mut page, vec![bold(setting.name)], setting.help, default);
    }
    for (section, rows) in [("EXIT STATUS", STATUSES), ("EXAMPLES", EXAMPLES)] {
        page.control("SH", [section]);
        rows.into_iter().for_each(|(term, help)| entry(&mut page, vec![bold(term)], help, None));
    }
    page.render()
}

/// Lists the subcommands at every depth, by their whole names.
fn gather<'s>(parent: &'s Syntax, path: &str, commands: &mut Vec<(String, &'s Syntax)>) {
    for syntax in parent.subcommands.iter().filter(|syntax| syntax.name != "help") {
        let name = format!("{path} {}", syntax.name);
        commands.push((name.clone(), syntax));
        gather(syntax, &name, commands);
    }
}

fn is_help(flag: &Parameter) -> bool {
    flag.names.iter().any(|name| name == "--help")
}

fn usage(name: &str, syntax: &Syntax) -> Vec<Inline> {
    let flags = (!syntax.flags.iter().all(is_help)).then(|| roman(" [FLAGS]"));
    [bold(name)].into_iter().chain(flags).chain(syntax.operands.iter().flat_map(placeholders)).collect()
}

fn placeholders(parameter: &Parameter) -> [Inline; 3] {
    let (open, close) = if parameter.is_optional { (" [", "]") } else { (" ", "") };
    let dots = if parameter.repeats { "..." } else { "" };
    [roman(open), italic(parameter.values.join(" ")), roman(format!("{close}{dots}"))]
}

fn describe(page: &mut Roff, parameter: &Parameter) {
    let mut term = vec![bold(parameter.names.join(", "))];
    match (parameter.names.is_empty(), parameter.values.is_empty()) {
        (true, _) => term = vec![italic(parameter.values.join(" "))],
        (false, false) => term.extend(placeholders(parameter)),
        (false, true) => {}
    }
    entry(page, term, &parameter.help, parameter.default.as_deref());
    // A placeholder such as `standard|mpich` has named its choices already.
    let unnamed = parameter.choices.iter().filter(|(word, _)| !parameter.values.concat().contains(word));
    for (word, help) in unnamed {
        let colon = roman(if help.is_empty() { "" } else { ": " });
        page.control("br", []).text([vec![bold(word), colon], prose(help)].concat());
    }
}

fn entry(page: &mut Roff, term: Vec<Inline>, help: &str, default: Option<&str>) {
    let default = default.map(|value| format!(" [default: `{value}`]")).unwrap_or_default();
    page.control("TP", []).text(term).text(prose(&format!("{help}{default}")));
}

/// What stands in backticks becomes bold.
fn prose(text: &str) -> Vec<Inline> {
    text.split('`')
        .enumerate()
        .map(|(index, part)| if index % 2 == 1 { bold(part) } else { roman(part) })
        .collect()
}
