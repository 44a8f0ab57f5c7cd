//! Writes the Rust half of the Fortran library: each routine converts its arguments and calls the C function.

use super::{BLOCKS, Class, PREDEFINED_KEYS, SIZES, types};
use crate::parse::{Function, Table, Type, with_profiling_name};
use crate::{Abi, library};

/// C's numbers and named addresses, and Fortran's number for each predefined key.
pub fn constants(table: &Table) -> String {
    let plain = table.constants.iter().filter(|row| row.kind.is("int") || !row.kind.stars.is_empty());
    let keys = PREDEFINED_KEYS.map(|key| format!("({key} + {}, {key})", table.key_offset()));
    plain.map(library::constant).collect::<String>()
        + &format!("pub const PREDEFINED_KEYS: &[(c_int, c_int)] = &[{}];\n", keys.join(", "))
}

/// The common blocks, and for each member a function that gives its address under every spelling of the block.
pub fn sentinels() -> String {
    let mut text = String::new();
    for (block, members) in BLOCKS {
        let spellings = [format!("{block}_"), block.into(), block.to_uppercase()];
        for symbol in &spellings {
            text += &format!("#[unsafe(no_mangle)]\nstatic mut {symbol}: Block = Block::EMPTY;\n");
        }
        let mut offset = String::from("0");
        for (name, bounds) in members {
            let places = spellings.each_ref().map(|symbol| format!("member(&raw mut {symbol}, {offset})"));
            text += &format!("#[inline]\npub fn {name}() -> [Pointer; 3] {{ [{}] }}\n", places.join(", "));
            offset += match *bounds {
                _ if name.starts_with("MPI_ARGV") => " + 1",
                bounds if bounds.contains("STATUS") => " + 4 * MPI_F_STATUS_SIZE",
                _ => " + 4",
            };
        }
    }
    text
}

/// Every exported routine. A `pmpi_` name calls the `PMPI_` function, so a tool in either language sees each call once.
pub fn entries(table: &Table) -> String {
    let mut text = String::new();
    for function in table.routines() {
        for name in with_profiling_name(function.name) {
            text += &binding(table.abi, function, &name);
        }
    }
    for name in table.procedures() {
        let (count, body) = match name {
            "MPI_DUP_FN" => (7, "attributes::dup::<c_int>"),
            _ if name.ends_with("_DUP_FN") => (7, "attributes::dup::<i64>"),
            _ if name.ends_with("_COPY_FN") => (7, "attributes::no_copy"),
            _ if name.ends_with("_DELETE_FN") => (5, "attributes::no_delete"),
            // Only its address means something.
            _ => (0, "(|[]: [Pointer; 0]| ())"),
        };
        let names: Vec<_> = (0..count).map(|index| format!("argument{index}")).collect();
        let parameters: Vec<_> = names.iter().map(|name| format!("{name}: Pointer")).collect();
        text += &export(spellings(name), &parameters, "", &format!("{body}([{}])", names.join(", ")));
    }
    for (suffixes, _, bytes) in SIZES {
        let of_module = suffixes
            .iter()
            .flat_map(|suffix| ["", "v"].map(|rank| format!("__mpi_sizeofs_MOD_mpi_sizeof_{suffix}{rank}")));
        let symbols = spellings(&format!("MPI_Sizeof_{}", suffixes[0]));
        let symbols = symbols.chain(of_module.filter(|_| table.abi == Abi::Mpich));
        let parameters = ["_", "size", "ierror"].map(|name| format!("{name}: Pointer"));
        text +=
            &export(symbols, &parameters, "", &format!("write(size, {bytes}); write(ierror, MPI_SUCCESS)"));
    }
    text += &types::entries(table.abi);
    text + &export(spellings("MPI_F_sync_reg"), &["_: Pointer".into()], "", "")
}

/// The symbols that Fortran compilers make of `name`.
pub(super) fn spellings(name: &str) -> impl Iterator<Item = String> + use<> {
    let lower = name.to_lowercase();
    [format!("{lower}_"), format!("{lower}__"), lower, name.to_uppercase()].into_iter()
}

pub(super) fn export(
    symbols: impl Iterator<Item = String>,
    parameters: &[String],
    result: &str,
    body: &str,
) -> String {
    let rest = format!("({}){result} {{ {body} }}", parameters.join(", "));
    symbols
        .map(|symbol| format!("#[unsafe(no_mangle)]\nunsafe extern \"C-unwind\" fn {symbol}{rest}\n"))
        .collect()
}

fn binding(abi: Abi, function: &Function, name: &str) -> String {
    let (types, arguments): (Vec<_>, Vec<_>) = (function.parameters.iter())
        .map(|(name, kind)| argument(function, name, kind, function.class(abi, name, kind)))
        .map(|(kind, argument)| (format!("_: {kind}"), argument))
        .unzip();
    let result = match function.result.map(|kind| kind.base) {
        Some("double") => " -> f64",
        Some("Aint") => " -> i64",
        _ => " -> c_int",
    };
    let variadic = if function.variadic { ", ..." } else { "" };
    let call = format!("{name}({})", arguments.join(", "));
    let (own_result, body) = match function.result {
        Some(_) => (result, call),
        None if function.has_ierror() => ("", format!("write(ierror, {call});")),
        None => ("", call + ";"),
    };

    // The length of each string follows all else. Older compilers pass an int, and newer ones a size_t.
    let texts = function.dummies(abi).filter(|&(.., class)| class == Class::Text);
    let (names, parameters): (Vec<_>, Vec<_>) = (function.dummies(abi).map(|(name, ..)| name))
        .chain(function.has_ierror().then_some("ierror"))
        .map(|name| (name.to_owned(), "Pointer"))
        .chain(texts.map(|(name, ..)| (format!("{name}_length"), "c_int")))
        .map(|(name, kind)| (name.clone(), format!("{name}: {kind}")))
        .unzip();
    let pointer_form = function.has_pointer_form().then(|| spellings(&format!("{name}_cptr")));
    let symbols = spellings(name).chain(pointer_form.into_iter().flatten());
    format!(
        "unsafe extern \"C-unwind\" {{ pub fn {name}({}{variadic}){result}; }}\n\
         unsafe extern \"C-unwind\" fn own_{name}({}){own_result} {{ {body} }}\n{}",
        types.join(", "),
        parameters.join(", "),
        export(symbols, &parameters, own_result, &format!("own_{name}({})", names.join(", ")))
    )
}

/// The C type of a parameter, and the expression that makes it of what Fortran passed. A temporary in it lasts
/// until the call has returned, and then hands its results to Fortran.
fn argument(function: &Function, name: &str, kind: &Type, class: Class) -> (&'static str, String) {
    let value = if function.is_old() { "c_int" } else { "i64" };
    let parameter = |end: &str| function.parameters.iter().map(|row| row.0).find(|name| name.ends_with(end));
    let (is_value, is_generalized) = (kind.is(kind.base), function.has("query_fn"));
    let pointer = match (class, name) {
        (Class::Absent, _) if is_value => return ("c_int", "0".into()),
        (Class::Absent, _) => "null_mut()".into(),

        (_, "attribute_val") if is_value => format!("attributes::keep::<{value}>({name})"),
        (_, "attribute_val") if let Some(key) = parameter("keyval") => {
            format!("attributes::Found::<{value}>::new({name}, {key}, flag).pointer()")
        }
        _ if is_value && name.ends_with("keyval") => return ("c_int", format!("attributes::key({name})")),
        (Class::Procedure, _) if kind.base.to_lowercase().contains("copy") => {
            format!("attributes::copy::<{value}> as Pointer")
        }
        (Class::Procedure, _) if kind.base.to_lowercase().contains("delete") => {
            format!("attributes::delete::<{value}> as Pointer")
        }
        (Class::Procedure, _) if is_generalized => format!("generalized::{name} as Pointer"),
        (_, "extra_state") if is_generalized => {
            "generalized::state(query_fn, free_fn, cancel_fn, extra_state)".into()
        }
        (_, "extra_state") if parameter("keyval").is_some() => {
            let [copy, delete] = [0, 1].map(|position| function.parameters[position].0);
            format!("attributes::state::<{value}>({copy}, {delete}, extra_state)")
        }
        // C passes it on by value, so a Fortran function gets its variable.
        (_, "extra_state") => name.into(),

        (Class::Integer | Class::Logical, _) if is_value => return ("c_int", format!("read({name})")),
        (Class::Long(_), _) if is_value => return ("i64", format!("read({name})")),
        (Class::Narrowed, _) if is_value => return ("i64", format!("read::<c_int>({name}).into()")),
        (Class::Narrowed, _) if kind.brackets.is_empty() => format!("Widened::<1>::new({name}, 1).pointer()"),
        (Class::Narrowed, _) => format!("Widened::<256>::new({name}, {}).pointer()", length(function, name)),
        (Class::Integer, _) if kind.base == "index" && kind.brackets.is_empty() => {
            format!("Indices::one({name}).pointer()")
        }
        (Class::Integer, _) if kind.base == "index" => format!("Indices::some({name}, outcount).pointer()"),
        (Class::Integer, "buflen" | "pset_len") => format!("text::Room::new({name}).pointer()"),
        (Class::Integer, _) if name.ends_with("weights") => format!("sentinels::weights({name})"),

        // Fortran has no use for the address of a detached buffer.
        (Class::Buffer, "buffer_addr") => "address(&mut 0_usize)".into(),
        (Class::Buffer, _) => format!("sentinels::buffer({name})"),
        (Class::Status, _) => format!("sentinels::status({name})"),

        (Class::Text, _) if !kind.brackets.is_empty() => {
            assert!(function.body.is_none(), "{}: Fortran cannot pass a list of strings", function.name);
            "null_mut()".into()
        }
        (Class::Text, _) if kind.constant => {
            let keeps_indent = name == "string" || function.name.ends_with("_set_name");
            format!("text::given({name}, {name}_length, {keeps_indent}).as_mut_ptr().cast()")
        }
        (Class::Text, _) => format!("text::Answer::new({name}, {name}_length).pointer()"),
        _ => name.into(),
    };
    ("Pointer", pointer)
}

/// The expression for the length of an array of handles or addresses.
fn length(function: &Function, name: &str) -> String {
    match (name, function.name.contains("eighbor")) {
        ("sendtypes", true) => "lengths::neighbours(comm).1".into(),
        ("recvtypes", true) => "lengths::neighbours(comm).0".into(),
        ("sendtypes", false) => "lengths::sent(sendbuf, comm)".into(),
        ("recvtypes", false) => "lengths::partners(comm)".into(),
        _ => {
            let count = ["count", "incount", "max_datatypes"].into_iter().find(|count| function.has(count));
            format!("read({})", count.unwrap_or_else(|| panic!("{}: `{name}` has no length", function.name)))
        }
    }
}
