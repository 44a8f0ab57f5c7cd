//! Reads the table's two files, whose first lines give their formats. A bad row stops the build.

use crate::Abi;

type Text = &'static str;

/// The interface in one ABI.
#[derive(Debug)]
pub struct Table {
    pub(crate) abi: Abi,
    /// The constants, in the table's order.
    pub constants: Vec<Constant>,
    pub(crate) callbacks: Vec<Function>,
    /// The functions, in the table's order.
    pub functions: Vec<Function>,
}

/// A named constant.
#[derive(Debug)]
pub struct Constant {
    /// Its name in C.
    pub name: Text,
    pub(crate) kind: Type,
    /// Whether its type is a C enumeration of its own.
    pub(crate) enumerated: bool,
    /// Its value in this ABI.
    pub value: Value,
}

/// What a constant's name stands for.
#[derive(Debug)]
pub enum Value {
    /// A number, as C and Rust both write it.
    Number(Text),
    /// A variable that the library exports, and the number that it holds.
    Symbol(Text),
    /// A function that the library exports.
    Function(Text),
}

/// A function, or the type of a callback.
#[derive(Debug)]
pub struct Function {
    pub(crate) chapter: Text,
    pub(crate) name: Text,
    pub(crate) parameters: Vec<(Text, Type)>,
    pub(crate) variadic: bool,
    /// `None` for an error code.
    pub(crate) result: Option<Type>,
    pub(crate) body: Option<Text>,
}

/// A type such as `const count[]`, in its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub constant: bool,
    pub base: Text,
    /// The stars that follow the base.
    pub stars: Text,
    /// The brackets that follow the stars.
    pub brackets: Text,
    pub optional: bool,
}

/// Which of a function's two forms is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    Plain,
    Large,
}

macro_rules! chapters {
    ($($name:literal)*) => { concat!($(include_str!(concat!("../functions/", $name, ".txt"))),*) };
}

const FUNCTIONS: Text = chapters!(
    "callbacks" "environment" "messages" "requests" "partitioned" "datatypes" "collectives" "groups"
    "communicators" "attributes" "info" "errors" "sessions" "topologies" "windows" "processes" "files"
    "tools" "checkpoints" "integers" "mpich"
);

/// A row of this chapter replaces any other of its name.
pub(crate) const MPICH_ONLY: Text = "MPICH ABI only";

impl Table {
    /// The interface in `abi`.
    pub fn new(abi: Abi) -> Self {
        let constants = rows(include_str!("../constants.txt"));
        let (callbacks, mut functions): (_, Vec<_>) = rows(FUNCTIONS)
            .filter(|&(chapter, _)| abi == Abi::Mpich || chapter != MPICH_ONLY)
            .map(|(chapter, row)| Function::parse(chapter, row).unwrap_or_else(|| panic!("bad row: {row}")))
            .partition(|function| function.chapter == "Callbacks");
        let own: Vec<_> =
            functions.iter().filter(|row| row.chapter == MPICH_ONLY).map(|row| row.name).collect();
        functions.retain(|row| row.chapter == MPICH_ONLY || !own.contains(&row.name));
        let constants = constants.filter_map(|(kind, row)| Constant::parse(abi, kind, row)).collect();
        Self { abi, constants, callbacks, functions }
    }
}

/// Each row of `text` with the heading above it.
fn rows(text: Text) -> impl Iterator<Item = (Text, Text)> {
    let mut heading = "";
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).filter_map(move |line| {
        let Some(next) = line.strip_prefix('[') else { return Some((heading, line)) };
        heading = next.trim_end_matches(']');
        None
    })
}

impl Constant {
    fn parse(abi: Abi, heading: Text, row: Text) -> Option<Self> {
        let [name, standard, mpich] = row.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("bad row: {row}")
        };
        let value = match if abi == Abi::Standard { standard } else { mpich } {
            "-" => return None,
            text if let Some(number) = text.strip_prefix("symbol:") => Value::Symbol(number),
            text if text.starts_with("MPI") => Value::Function(text),
            text => Value::Number(text),
        };
        let enumeration = heading.strip_prefix("enum ");
        let kind = Type::parse(enumeration.unwrap_or(heading));
        Some(Self { name, kind, enumerated: enumeration.is_some(), value })
    }
}

impl Function {
    fn parse(chapter: Text, row: Text) -> Option<Self> {
        let (row, body) = row.split_once(" => ").map_or((row, None), |(row, body)| (row, Some(body)));
        let (name, rest) = row.split_once('(')?;
        let (list, result) = rest.split_once(')')?;
        let parameters = list
            .split_terminator(", ")
            .filter(|&parameter| parameter != "...")
            .map(|parameter| parameter.split_once(": ").map(|(name, kind)| (name, Type::parse(kind))))
            .collect::<Option<_>>()?;
        let result = result.strip_prefix(" -> ").map(Type::parse);
        Some(Self { chapter, name, parameters, variadic: list.ends_with("..."), result, body })
    }

    /// The name of each form: the plain one, and the `_c` one if a parameter widens.
    pub(crate) fn forms(&self) -> impl Iterator<Item = (String, Width)> {
        let widens = |kind: &Type| kind.base_in(Width::Plain) != kind.base_in(Width::Large);
        let large = self.parameters.iter().any(|(_, kind)| widens(kind));
        let large = large.then(|| (format!("{}_c", self.name), Width::Large));
        std::iter::once((self.name.to_owned(), Width::Plain)).chain(large)
    }

    /// Every symbol that the library exports for this function.
    pub fn symbols(&self) -> impl Iterator<Item = String> {
        self.forms().flat_map(|(name, _)| with_profiling_name(&name))
    }
}

/// `name`, and the name by which a tool that replaces it reaches the library.
pub(crate) fn with_profiling_name(name: &str) -> impl Iterator<Item = String> + use<> {
    std::iter::once(name.to_owned())
        .chain((!name.starts_with("MPIR_") && !name.starts_with("MPII_")).then(|| format!("P{name}")))
}

impl Type {
    fn parse(text: Text) -> Self {
        let bare = text.trim_start_matches("const ").trim_end_matches('?');
        let (pointer, brackets) = bare.split_at(bare.find('[').unwrap_or(bare.len()));
        let (base, stars) = pointer.split_at(pointer.find('*').unwrap_or(pointer.len()));
        Self { constant: text.starts_with("const "), base, stars, brackets, optional: text.ends_with('?') }
    }

    /// The base in one form of a function.
    pub fn base_in(&self, width: Width) -> Text {
        match (self.base, width) {
            ("count" | "displacement", Width::Plain) => "int",
            ("count" | "span", Width::Large) => "Count",
            ("span", Width::Plain) | ("displacement", Width::Large) => "Aint",
            (base, _) => base,
        }
    }

    /// Whether it is `base` itself, passed by value.
    pub fn is(&self, base: &str) -> bool {
        self.base == base && self.stars.is_empty() && self.brackets.is_empty()
    }
}
