//! Writes the C and C++ headers.

use crate::parse::{Function, Table, Type, Value, Width, with_profiling_name};
use crate::{Abi, HANDLES};

const TOOL_HANDLES: [&str; 6] = [
    "T_enum",
    "T_cvar_handle",
    "T_pvar_handle",
    "T_pvar_session",
    "T_event_registration",
    "T_event_instance",
];

const STANDARD_TYPES: &str = "\
typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset;
typedef int64_t MPI_Count;
typedef struct { int MPI_SOURCE, MPI_TAG, MPI_ERROR, MPI_internal[5]; } MPI_Status;
";

const STATUS_CONVERSIONS: &str = "\
static __inline__ int MPI_internal_copy_status(const void *from, void *to) {
  if (!from || !to) return MPI_ERR_ARG;
  __builtin_memmove(to, from, sizeof(MPI_Status));
  return MPI_SUCCESS;
}
#define MPI_Status_c2f MPI_internal_copy_status
#define MPI_Status_f2c MPI_internal_copy_status
#define PMPI_Status_c2f MPI_internal_copy_status
#define PMPI_Status_f2c MPI_internal_copy_status
";

const MPICH_TYPES: &str = "\
typedef long MPI_Aint;
typedef long long MPI_Offset;
typedef long long MPI_Count;
typedef int MPI_Fint;
typedef struct MPI_Status { int MPI_internal[2], MPI_SOURCE, MPI_TAG, MPI_ERROR; } MPI_Status;
typedef struct { MPI_Fint MPI_internal[2], MPI_SOURCE, MPI_TAG, MPI_ERROR; } MPI_F08_status;
";

/// `mpi.h`.
pub fn main(table: &Table) -> String {
    let mut text = String::from(if table.abi == Abi::Standard { STANDARD_TYPES } else { MPICH_TYPES });
    for kind in HANDLES.iter().chain(&["File"]).chain(&TOOL_HANDLES) {
        text += &match table.abi {
            Abi::Mpich if HANDLES.contains(kind) => format!("typedef int MPI_{kind};\n"),
            _ => format!("typedef struct MPI_ABI_{kind} *MPI_{kind};\n"),
        };
    }
    for group in table.constants.chunk_by(|one, other| one.kind == other.kind) {
        let kind = declare(&group[0].kind, "", Width::Plain);
        let rows = group.iter().map(|constant| match (constant.name, &constant.value) {
            (name, Value::Number(number)) if constant.enumerated => format!("  {name} = {number}"),
            (name, Value::Number(number)) if kind == "int" && number.starts_with('-') => {
                format!("#define {name} ({number})")
            }
            (name, Value::Number(number)) if kind == "int" => format!("#define {name} {number}"),
            (name, Value::Number(value) | Value::Function(value)) => {
                format!("#define {name} (({kind}){value})")
            }
            (name, Value::Symbol(_)) => format!("extern {kind} const {name};"),
        });
        let rows: Vec<_> = rows.collect();
        text += &match group[0].enumerated {
            true => format!("\ntypedef enum {kind} {{\n{}\n}} {kind};\n", rows.join(",\n")),
            false => format!("\n{}\n", rows.join("\n")),
        };
    }
    text += "\n";
    for callback in &table.callbacks {
        text += &format!("typedef {}", prototype(callback, callback.name, Width::Plain));
        // The name that MPI-2.0 gave these types.
        if let Some(kind) = callback.name.strip_suffix("_errhandler_function") {
            text += &format!("typedef {} {kind}_errhandler_fn;\n", callback.name);
        }
    }
    text += &prototypes(table, |name| !name.starts_with("MPIX_"));
    if table.abi == Abi::Standard {
        text += &conversions();
    }
    frame("The MPI-5 interface", "TAGRAIL_MPI_H", "<stdint.h>", &text)
}

/// The standard ABI has no symbols for these, but programs that mix C and Fortran are written with them.
fn conversions() -> String {
    let mut text = String::from("\n/* Conversions to and from Fortran */\ntypedef int MPI_Fint;\n");
    for kind in HANDLES.iter().chain(&["File"]) {
        for start in with_profiling_name(&format!("MPI_{}", kind.replace("Datatype", "Type"))) {
            text += &format!("#define {start}_c2f {start}_toint\n#define {start}_f2c {start}_fromint\n");
        }
    }
    text + STATUS_CONVERSIONS
}

/// `mpi-ext.h`.
pub fn extensions(table: &Table) -> String {
    let text = prototypes(table, |name| name.starts_with("MPIX_"));
    frame("Extensions to MPI", "TAGRAIL_MPI_EXT_H", "\"mpi.h\"", &text)
}

fn frame(title: &str, guard: &str, include: &str, text: &str) -> String {
    format!(
        "/* {title}. Generated from Tagrail's table, mpi/table. */\n\
         #ifndef {guard}\n#define {guard}\n\n#include {include}\n\n\
         #ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{text}\n#ifdef __cplusplus\n}}\n#endif\n#endif\n"
    )
}

fn prototypes(table: &Table, wanted: impl Fn(&str) -> bool) -> String {
    let functions: Vec<_> = table.functions.iter().filter(|function| wanted(function.name)).collect();
    let mut text = String::new();
    for chapter in functions.chunk_by(|one, other| one.chapter == other.chapter) {
        text += &format!("\n/* {} */\n", chapter[0].chapter);
        for function in chapter {
            for (name, width) in function.forms() {
                text.extend(with_profiling_name(&name).map(|name| prototype(function, &name, width)));
            }
        }
    }
    text
}

fn prototype(function: &Function, name: &str, width: Width) -> String {
    let mut list: Vec<_> =
        function.parameters.iter().map(|(name, kind)| declare(kind, name, width)).collect();
    if function.variadic {
        list.push("...".into());
    } else if list.is_empty() {
        list.push("void".into());
    }
    let result = function.result.map_or("int".into(), |kind| declare(&kind, "", width));
    format!("{result} {name}({});\n", list.join(", "))
}

/// The C declaration of `name`; with an empty name, the type alone.
fn declare(kind: &Type, name: &str, width: Width) -> String {
    let (base, stars) = match kind.base_in(width) {
        "logical" | "index" => ("int".into(), kind.stars),
        "F_status" => ("MPI_Fint".into(), kind.stars),
        // MPI spells the address of a pointer `void *` too.
        "address" => ("void".into(), "*"),
        base if base.starts_with(char::is_uppercase) && !base.starts_with("MPIX_") => {
            (format!("MPI_{base}"), kind.stars)
        }
        base => (base.into(), kind.stars),
    };
    // gcc would warn that `MPI_UNWEIGHTED` and MPICH's `MPI_STATUSES_IGNORE`, which are not null, are too short.
    let takes_constant = kind.base == "Status" || name.ends_with("weights");
    let (stars, brackets) =
        if takes_constant && kind.brackets == "[]" { ("*", "") } else { (stars, kind.brackets) };
    let constant = if kind.constant { "const " } else { "" };
    format!("{constant}{base} {stars}{name}{brackets}").trim_end().into()
}
