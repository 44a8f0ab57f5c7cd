//! The derived types of the module `mpi`: their declarations, and the symbols that programs need for them.

use super::bindings::{export, spellings};
use crate::parse::with_profiling_name;
use crate::{Abi, HANDLES};

/// Each operator's spelling in MPICH's symbols, in Fortran and in Rust.
const OPERATORS: [(&str, &str, &str); 2] = [("eq", "==", "=="), ("neq", "/=", "!=")];

/// The routines that copy a status, and their first two arguments.
fn conversions() -> impl Iterator<Item = (String, &'static str)> {
    let both = [("MPI_Status_f2f08", "f_status, f08_status"), ("MPI_Status_f082f", "f08_status, f_status")];
    both.into_iter().flat_map(|(name, list)| with_profiling_name(name).map(move |name| (name, list)))
}

fn handles() -> impl Iterator<Item = &'static str> {
    HANDLES.into_iter().chain(["File"])
}

/// Their part of `mpi.f90`.
pub fn declarations(abi: Abi) -> String {
    let fields = match abi {
        Abi::Standard => "MPI_SOURCE, MPI_TAG, MPI_ERROR, MPI_internal(5)",
        Abi::Mpich => "MPI_internal(2), MPI_SOURCE, MPI_TAG, MPI_ERROR",
    };
    let declare =
        |name, fields| format!("\ntype, bind(c) :: MPI_{name}\n  integer(c_int) :: {fields}\nend type\n");
    let mut text = declare("Status", fields);
    for handle in handles() {
        text += &declare(handle, "MPI_VAL");
        for (word, operator, _) in OPERATORS {
            let name = format!("tagrail_{handle}_{word}");
            text += &format!(
                "private :: {name}\ninterface operator({operator})\nelemental logical function {name}(one, other)\n  \
                 import\n  type(MPI_{handle}), intent(in) :: one, other\nend\nend interface\n"
            );
        }
    }
    for (name, list) in conversions() {
        text += &format!(
            "\ninterface\nsubroutine {name}({list}, ierror)\n  import\n  \
             integer :: f_status(MPI_STATUS_SIZE), ierror\n  type(MPI_Status) :: f08_status\nend\nend interface\n"
        );
    }
    text
}

/// Their part of the library. The MPICH ABI also has them under the names of MPICH's module `mpi_constants`.
pub fn entries(abi: Abi) -> String {
    let pointers = |names: &[&str]| Vec::from_iter(names.iter().map(|name| format!("{name}: Pointer")));
    let (mut text, is_mpich) = (String::new(), abi == Abi::Mpich);
    for handle in handles().chain(is_mpich.then_some("Stream")).map(str::to_lowercase) {
        for (word, _, operator) in OPERATORS {
            // As gfortran and Intel's compilers name them.
            let theirs =
                [format!("__mpi_constants_MOD_{handle}{word}"), format!("mpi_constants_mp_{handle}{word}_")];
            let symbols =
                spellings(&format!("tagrail_{handle}_{word}")).chain(theirs.into_iter().filter(|_| is_mpich));
            let body = format!("(read::<c_int>(one) {operator} read::<c_int>(other)).into()");
            text += &export(symbols, &pointers(&["one", "other"]), " -> c_int", &body);
        }
    }
    for (name, _) in conversions() {
        let body = "types::copy::<STATUS_BYTES>(from, to); write(ierror, MPI_SUCCESS)";
        text += &export(spellings(&name), &pointers(&["from", "to", "ierror"]), "", body);
    }
    let sizes = handles().map(|handle| (format!("Mpi_{}", handle.to_lowercase()), "4"));
    for (name, bytes) in sizes.chain([("Mpi_status".into(), "STATUS_BYTES")]) {
        text += &description("mpi", &name, bytes);
        text.extend(is_mpich.then(|| description("mpi_constants", &name, bytes)));
    }
    text.extend(is_mpich.then(|| description("mpi_constants", "Mpix_stream", "4")));
    text
}

/// What gfortran puts into a module's object file for a type, and a program needs to hold it in a `CLASS(*)`.
fn description(module: &str, name: &str, bytes: &str) -> String {
    let whole = format!("{module}_{name}");
    let hash = whole.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(65_599).wrapping_add(byte.into()))
        % 100_000_000;
    let [table, initial, copy] =
        ["vtab", "def_init", "copy"].map(|part| format!("__{module}_MOD___{part}_{whole}"));
    format!(
        "#[unsafe(no_mangle)]\nstatic {initial}: [c_int; {bytes} / 4] = [0; _];\n\
         #[unsafe(no_mangle)]\nunsafe extern \"C\" fn {copy}(from: Pointer, to: Pointer) {{ types::copy::<{bytes}>(from, to) }}\n\
         #[unsafe(no_mangle)]\nstatic {table}: types::Description = types::Description::new({hash}, &{initial}, {copy});\n"
    )
}
