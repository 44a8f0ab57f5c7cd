//! Writes `mpif.h`, and the source of the module `mpi`.

use super::{BLOCKS, Class, PREDEFINED_KEYS, SIZES, types};
use crate::parse::{Constant, Function, Table, Type, Value, with_profiling_name};
use crate::{Abi, HANDLES};

const NOTE: &str = "! Generated from Tagrail's table, mpi/table.\n";

/// `mpif.h`. Its lines lie between columns 7 and 72, so it is both fixed and free form.
pub fn header(table: &Table) -> String {
    let mut lines = declarations(table);
    for function in table.routines() {
        if let Some(result) = result(function) {
            for name in with_profiling_name(function.name) {
                lines.extend([format!("{result} {name}"), format!("external {name}")]);
            }
        }
    }
    NOTE.to_owned() + &lines.iter().map(|line| format!("      {line}\n")).collect::<String>()
}

/// `mpi.f90`. It holds no code, so a program needs only the module file.
pub fn module(table: &Table) -> String {
    let mut text = format!(
        "{NOTE}module mpi\nuse, intrinsic :: iso_c_binding, only: c_int, c_ptr\nimplicit none\nprivate :: c_int, c_ptr\n{}\n",
        declarations(table).join("\n")
    );
    text += &types::declarations(table.abi);
    for function in table.routines() {
        for name in with_profiling_name(function.name) {
            let plain = interface(table.abi, function, &name, false);
            text += &if function.has_pointer_form() {
                let pointer = interface(table.abi, function, &format!("{name}_cptr"), true);
                format!("\ninterface {name}\n{plain}{pointer}end interface\n")
            } else {
                format!("\ninterface\n{plain}end interface\n")
            };
        }
    }
    text += &format!("\ninterface\nsubroutine MPI_F_sync_reg(buf)\n{}end\nend interface\n", buffer("buf"));
    text += "\ninterface MPI_Sizeof\n";
    for (suffixes, kind, _) in SIZES {
        let suffix = suffixes[0];
        text += &format!(
            "subroutine MPI_Sizeof_{suffix}(x, size, ierror)\n  {kind} :: x(..)\n  integer :: size, ierror\nend\n"
        );
    }
    text + "end interface\nend module\n"
}

/// The constants, the common blocks and the predefined callbacks.
fn declarations(table: &Table) -> Vec<String> {
    let own = [
        ("integer", "MPI_INTEGER_KIND", "4"),
        ("integer", "MPI_ADDRESS_KIND", "8"),
        ("integer", "MPI_COUNT_KIND", "8"),
        ("integer", "MPI_OFFSET_KIND", "8"),
        ("logical", "MPI_SUBARRAYS_SUPPORTED", ".false."),
        ("logical", "MPI_ASYNC_PROTECTS_NONBLOCKING", ".false."),
    ];
    let own = own.map(|(kind, name, value)| (kind, name.to_owned(), value.to_owned()));
    let mut lines = Vec::new();
    for (kind, name, value) in
        own.into_iter().chain(table.constants.iter().filter_map(|row| number(table, row)))
    {
        lines.extend([format!("{kind} {name}"), format!("parameter ({name}={value})")]);
    }
    for (block, members) in BLOCKS {
        for (name, bounds) in members {
            let kind = if name.starts_with("MPI_ARGV") { "character" } else { "integer" };
            lines.extend([format!("{kind} {name}{bounds}"), format!("common /{block}/ {name}")]);
        }
        lines.push(format!("save /{block}/"));
    }
    lines.extend(table.procedures().map(|name| format!("external {name}")));
    lines
}

/// The type, name and value of a constant that is a number in Fortran.
fn number(table: &Table, constant: &Constant) -> Option<(&'static str, String, String)> {
    let Value::Number(text) = constant.value else { return None };
    let kind = match constant.kind {
        _ if constant.name.starts_with("MPI_T_") => return None,
        kind if kind.is("Offset") => "integer(MPI_OFFSET_KIND)",
        kind if ["int", "File"].iter().chain(&HANDLES).any(|base| kind.is(base)) => "integer",
        _ => return None,
    };
    let value = match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).map(|bits| i64::from(bits.cast_signed())),
        None => text.parse(),
    };
    let value = value.unwrap_or_else(|_| panic!("bad number: {text}"));
    let (name, value) = match constant.name {
        "MPI_F_STATUS_SIZE" => ("MPI_STATUS_SIZE".into(), value),
        // Positions count from 1, and strings need no final zero.
        name if let Some(field) = name.strip_prefix("MPI_F_") => (format!("MPI_{field}"), value + 1),
        name if name.starts_with("MPI_MAX_") => (name.into(), value - 1),
        name if PREDEFINED_KEYS.contains(&name) => (name.into(), value + table.key_offset()),
        name => (name.into(), value),
    };
    Some((kind, name, value.to_string()))
}

fn result(function: &Function) -> Option<&'static str> {
    function.result.map(|kind| match kind.base {
        // Unlike DOUBLE PRECISION, this keeps its size under -fdefault-real-8.
        "double" => "real(8)",
        "Aint" => "integer(MPI_ADDRESS_KIND)",
        _ => "integer",
    })
}

fn interface(abi: Abi, function: &Function, name: &str, gives_pointer: bool) -> String {
    let (mut names, mut body) = (Vec::new(), String::new());
    for (name, kind, class) in function.dummies(abi) {
        let name = names.push_mut(keyword(function, name, kind));
        body += &match class {
            _ if gives_pointer && name == "baseptr" => "  type(c_ptr) :: baseptr\n".into(),
            Class::Buffer => buffer(name),
            _ => declare(name, kind, class),
        };
    }
    if function.has_ierror() {
        names.push("ierror".into());
        body += "  integer :: ierror\n";
    }
    let lines: Vec<_> = names.chunks(4).map(|line| line.join(", ")).collect();
    let (start, result) = match result(function) {
        Some(result) => ("function", format!("  {result} :: {name}\n")),
        None => ("subroutine", String::new()),
    };
    format!("{start} {name}({})\n  import\n{body}{result}end\n", lines.join(", &\n    "))
}

/// The standard's name of a parameter, by which a call may pass it.
fn keyword(function: &Function, name: &str, kind: &Type) -> String {
    let chapters = ["Datatypes", "Requests", "Partitioned", "Dynamic", "MPICH"];
    let says_array = chapters.iter().any(|start| function.chapter.starts_with(start))
        && (function.name, name) != ("MPI_Comm_spawn", "argv");
    if says_array && !kind.brackets.is_empty() { format!("array_of_{name}") } else { name.into() }
}

/// Takes data of any type and rank. Without `target`, gfortran assumes that no later call reaches the data.
fn buffer(name: &str) -> String {
    format!("  !GCC$ attributes no_arg_check :: {name}\n  type(*), target :: {name}(*)\n")
}

fn declare(name: &str, kind: &Type, class: Class) -> String {
    let base = match class {
        Class::Procedure => return format!("  external :: {name}\n"),
        Class::Text => "character(*)".into(),
        Class::Logical => "logical".into(),
        Class::Long(kind) => format!("integer({kind})"),
        _ => "integer".into(),
    };
    let bounds = match (class, kind.stars, kind.brackets) {
        (Class::Status, _, "") => "(MPI_STATUS_SIZE)",
        (Class::Status, ..) => "(MPI_STATUS_SIZE, *)",
        (.., "") => "",
        (.., "[][3]") => "(3, *)",
        (_, "**", _) => "(count, *)",
        _ => "(*)",
    };
    let attribute = match name {
        "extra_state" => ", target",
        _ if kind.constant || kind.is(kind.base) => ", intent(in)",
        _ => "",
    };
    format!("  {base}{attribute} :: {name}{bounds}\n")
}
