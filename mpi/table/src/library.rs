//! Writes the Rust half: the constants of one ABI, and the entry points that check pointers and call a body.

use crate::HANDLES;
use crate::parse::{Constant, Function, Table, Type, Value, Width, with_profiling_name};

/// The constants, the exported variables, the names of the datatypes, and the types of the callbacks that bodies take.
pub fn constants(table: &Table) -> String {
    let mut text: String = table.constants.iter().map(constant).collect();
    for Constant { name, .. } in table.constants.iter().filter(|row| matches!(row.value, Value::Symbol(_))) {
        // The library reads the constant, so that it binds none of its own symbols. Fortran's library writes some.
        text +=
            &format!("#[unsafe(export_name = \"{name}\")]\nstatic mut EXPORTED_{name}: usize = {name};\n");
    }
    let datatypes = table.constants.iter().filter(|constant| constant.kind.is("Datatype"));
    let datatypes: Vec<_> = datatypes.map(|constant| format!("({0}, \"{0}\")", constant.name)).collect();
    text += &format!("pub const DATATYPES: &[(DatatypeHandle, &str)] = &[{}];\n", datatypes.join(", "));
    let built = table.functions.iter().filter(|function| function.body.is_some());
    let taken: Vec<_> = built.flat_map(|function| &function.parameters).map(|(_, kind)| kind.base).collect();
    for callback in &table.callbacks {
        let base = callback.name.trim_start_matches("MPI_");
        if taken.contains(&base) {
            let signature = signature(callback, Width::Plain).replace("_: ...", "...");
            text += &format!("pub type {} = unsafe extern \"C-unwind\" fn{signature};\n", camel_case(base));
        }
    }
    text
}

/// The Rust constant for a row; nothing for the name of a function.
pub fn constant(constant: &Constant) -> String {
    let (name, kind) = (constant.name, constant.kind);
    match constant.value {
        Value::Function(_) => String::new(),
        Value::Number(number) if kind.is("int") || constant.enumerated => {
            format!("pub const {name}: c_int = {number};\n")
        }
        Value::Number(number) if kind.is("Offset") => format!("pub const {name}: i64 = {number};\n"),
        Value::Number(number) if HANDLES.iter().any(|handle| kind.is(handle)) => {
            format!("pub const {name}: {}Handle = Handle::new({number});\n", kind.base)
        }
        Value::Number(number) | Value::Symbol(number) => {
            format!("pub const {name}: usize = ({number}_isize).cast_unsigned();\n")
        }
    }
}

/// Every exported function. The `MPI_` and `PMPI_` names both call a private one, so that a tool
/// which replaces the first sees only the program's own calls.
pub fn entries(table: &Table) -> String {
    let mut text = String::new();
    for function in &table.functions {
        for (name, width) in function.forms() {
            let (abi, signature, call) = match (function.body, function.result) {
                (None, _) => unbuilt(function, &name),
                (Some(body), Some(_)) => ("C", signature(function, width), call(function, body, width)),
                (Some(body), None) => {
                    let names: Vec<_> = function.parameters.iter().map(|&(name, _)| name).collect();
                    let comm =
                        owner(function).map_or("MPI_COMM_NULL".into(), |name| format!("{name}.cast()"));
                    let signature = signature(function, width);
                    text += &format!(
                        "unsafe extern \"C-unwind\" fn own_{name}{} {{ guard(\"{name}\", {comm}, || {}) }}\n",
                        signature.replace(", _: ...", ""),
                        call(function, body, width),
                    );
                    ("C-unwind", signature, format!("own_{name}({})", names.join(", ")))
                }
            };
            for symbol in with_profiling_name(&name) {
                text += &format!(
                    "#[unsafe(no_mangle)]\nunsafe extern \"{abi}\" fn {symbol}{signature} {{ {call} }}\n"
                );
            }
        }
    }
    text
}

/// The parameter that leads to the handler of the function's errors.
fn owner(function: &Function) -> Option<&str> {
    let first = |base| function.parameters.iter().find(|(_, kind)| kind.is(base)).map(|&(name, _)| name);
    ["Comm", "Win", "Session", "Errhandler", "Group"].into_iter().find_map(first)
}

fn comm_position(function: &Function) -> Option<usize> {
    function.parameters.iter().position(|(_, kind)| kind.is("Comm"))
}

/// An unbuilt function reads only its communicator. Every parameter before that takes one word.
fn unbuilt(function: &Function, name: &str) -> (&'static str, String, String) {
    let (list, comm) = match comm_position(function) {
        Some(position) => ("_: usize, ".repeat(position) + "comm: CommHandle", "comm"),
        None => (String::new(), "MPI_COMM_NULL"),
    };
    ("C-unwind", format!("({list}) -> c_int"), format!("unbuilt(\"{name}\", {comm})"))
}

fn signature(function: &Function, width: Width) -> String {
    let list = function.parameters.iter().map(|(name, kind)| format!("{name}: {}", raw_type(kind, width)));
    let list: Vec<_> = list.chain(function.variadic.then(|| "_: ...".into())).collect();
    let result = match function.result {
        None => " -> c_int".into(),
        Some(kind) if kind.is("void") => String::new(),
        Some(kind) => format!(" -> {}", raw_type(&kind, width)),
    };
    format!("({}){result}", list.join(", "))
}

/// The Rust type with the layout of the C one.
fn raw_type(kind: &Type, width: Width) -> String {
    let element = match kind.base_in(width) {
        "void" => return "Buffer".into(),
        base if base.contains("_function") => return format!("Option<{}>", camel_case(base)),
        "int" | "logical" | "index" | "Fint" => "c_int".into(),
        "Aint" | "Count" | "Offset" => "i64".into(),
        "address" | "File" => "usize".into(),
        "double" => "f64".into(),
        "char" => "u8".into(),
        "Status" | "F_status" | "F08_status" => "Status".into(),
        base => format!("{base}Handle"),
    };
    match kind.brackets {
        "" => "*mut ".repeat(kind.stars.len()) + &element,
        "[][3]" => format!("*mut [{element}; 3]"),
        _ => "*mut ".repeat(kind.stars.len() + 1) + &element,
    }
}

/// The call of `body`, with each argument in the checked form that `argument.rs` describes.
fn call(function: &Function, body: &str, width: Width) -> String {
    let arguments = function.parameters.iter().map(|(name, kind)| {
        let check = |by: &str| format!("argument::{by}({name}, \"{name}\")?");
        match (kind.base, kind.stars, kind.brackets) {
            ("logical", "", "") => format!("{name} != 0"),
            ("count", "", "") if width == Width::Plain => format!("i64::from({name})"),
            (_, "", "") | ("void", ..) => name.to_string(),
            (base, ..) if base.contains("_function") => name.to_string(),
            ("Status", "*", "") if kind.optional => check("optional_status"),
            ("Status" | "F_status" | "F08_status", "*", "") => check("status"),
            ("char", "*", "") if kind.constant => check("text"),
            (_, _, "") if kind.optional => format!("argument::optional({name})"),
            (base, _, "") if base != "char" => check("place"),
            _ => format!("Array::new({name}, \"{name}\")"),
        }
    });
    let arguments: Vec<_> = arguments.collect();
    let body = body.replace("LARGE", &(width == Width::Large).to_string());
    match (body.split_once(" >> "), comm_position(function)) {
        (Some((plan, run)), Some(comm)) => {
            let (first, last) = (arguments[..=comm].join(", "), arguments[comm + 1..].join(", "));
            format!("calls::{run}({}.get()?, calls::{plan}({first})?, {last})", arguments[comm])
        }
        _ => format!("calls::{body}({})", arguments.join(", ")),
    }
}

fn camel_case(name: &str) -> String {
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}
