//! The table as Fortran sees it: which rows have a binding, and which constants are variables.

pub mod bindings;
pub mod sources;
mod types;

use crate::parse::{Function, MPICH_ONLY, Table, Type, Width};
use crate::{Abi, HANDLES};

/// The constants that the library knows by their address, in MPICH's common blocks. Each has its bounds.
const BLOCKS: [(&str, &[(&str, &str)]); 6] = [
    ("mpipriv1", &[("MPI_BOTTOM", ""), ("MPI_IN_PLACE", ""), ("MPI_STATUS_IGNORE", "(MPI_STATUS_SIZE)")]),
    ("mpipriv2", &[("MPI_STATUSES_IGNORE", "(MPI_STATUS_SIZE,1)"), ("MPI_ERRCODES_IGNORE", "(1)")]),
    ("mpiprivc", &[("MPI_ARGVS_NULL", "(1,1)"), ("MPI_ARGV_NULL", "(1)")]),
    ("mpifcmb5", &[("MPI_UNWEIGHTED", "(1)")]),
    ("mpifcmb9", &[("MPI_WEIGHTS_EMPTY", "(1)")]),
    ("mpifcmba", &[("MPI_BUFFER_AUTOMATIC", "(1)")]),
];

const PREDEFINED_KEYS: [&str; 12] = [
    "MPI_TAG_UB",
    "MPI_IO",
    "MPI_HOST",
    "MPI_WTIME_IS_GLOBAL",
    "MPI_APPNUM",
    "MPI_LASTUSEDCODE",
    "MPI_UNIVERSE_SIZE",
    "MPI_WIN_BASE",
    "MPI_WIN_DISP_UNIT",
    "MPI_WIN_SIZE",
    "MPI_WIN_CREATE_FLAVOR",
    "MPI_WIN_MODEL",
];

/// The forms of `MPI_SIZEOF`: their suffixes in MPICH, the newer first; the type; and its bytes.
const SIZES: [(&[&str], &str, u32); 12] = [
    (&["i1"], "integer(1)", 1),
    (&["i2"], "integer(2)", 2),
    (&["i4", "i"], "integer(4)", 4),
    (&["i8"], "integer(8)", 8),
    (&["r4", "r"], "real(4)", 4),
    (&["r8", "d"], "real(8)", 8),
    (&["r16"], "real(16)", 16),
    (&["cx8", "cx"], "complex(4)", 8),
    (&["cx16"], "complex(8)", 16),
    (&["cx32"], "complex(16)", 32),
    (&["l4", "l"], "logical(4)", 4),
    (&["ch1", "ch"], "character", 1),
];

/// What a parameter is to Fortran.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// Only C has it.
    Absent,
    Buffer,
    Procedure,
    Text,
    Logical,
    Status,
    /// A default `INTEGER`.
    Integer,
    /// A default `INTEGER` where C has 64 bits.
    Narrowed,
    /// An `INTEGER` of 64 bits, with the name of its kind.
    Long(&'static str),
}

impl Table {
    /// The rows that have a binding.
    fn routines(&self) -> impl Iterator<Item = &Function> {
        let only_c = |name: &str| {
            ["MPI_T_", "MPIR_", "MPII_"].iter().any(|start| name.starts_with(start))
                || ["_c", "_c2f", "_f2c", "_toint", "_fromint"].iter().any(|end| name.ends_with(end))
                || name.contains("f08")
        };
        self.functions.iter().filter(move |function| !only_c(function.name) && !function.has("destructor_fn"))
    }

    /// The names of the predefined callbacks.
    fn procedures(&self) -> impl Iterator<Item = &'static str> {
        let callbacks = self.constants.iter().filter(|constant| constant.kind.base.ends_with("_function"));
        callbacks.map(|constant| constant.name)
    }

    /// What MPICH adds to a predefined key in Fortran.
    fn key_offset(&self) -> i64 {
        (self.abi == Abi::Mpich).into()
    }
}

impl Function {
    /// Whether it dates from MPI-1, which kept addresses and attributes in a default `INTEGER`.
    fn is_old(&self) -> bool {
        self.chapter == MPICH_ONLY || self.name.starts_with("MPI_Attr_") || self.name == "MPI_Keyval_create"
    }

    fn has(&self, name: &str) -> bool {
        self.parameters.iter().any(|parameter| parameter.0 == name)
    }

    fn has_ierror(&self) -> bool {
        self.result.is_none() && !self.variadic
    }

    /// Whether it has a second form, which gives a `TYPE(C_PTR)`.
    fn has_pointer_form(&self) -> bool {
        self.has("baseptr")
    }

    fn class(&self, abi: Abi, name: &str, kind: &Type) -> Class {
        match kind.base_in(Width::Plain) {
            _ if matches!(name, "argc" | "argv") && self.has("argc") => Class::Absent,
            "void" => Class::Buffer,
            "address" if name == "buffer_addr" => Class::Buffer,
            base if base.ends_with("_function") => Class::Procedure,
            "char" => Class::Text,
            "logical" => Class::Logical,
            "Status" => Class::Status,
            "int" | "index" => Class::Integer,
            "Aint" | "address" if self.is_old() => Class::Narrowed,
            "Aint" | "address" => Class::Long("MPI_ADDRESS_KIND"),
            // MPICH's library reads only these 4 bytes, so its programs may pass either kind.
            "Count" if abi == Abi::Mpich && self.has("partitions") => Class::Narrowed,
            "Count" => Class::Long("MPI_COUNT_KIND"),
            "Offset" => Class::Long("MPI_OFFSET_KIND"),
            base if HANDLES.contains(&base) && abi == Abi::Mpich => Class::Integer,
            base if HANDLES.contains(&base) || base == "File" => Class::Narrowed,
            base => panic!("{}: Fortran has no form of the type {base}", self.name),
        }
    }

    /// The parameters that Fortran passes before `ierror`.
    fn dummies(&self, abi: Abi) -> impl Iterator<Item = (&'static str, &Type, Class)> {
        let all = self.parameters.iter().map(move |(name, kind)| (*name, kind, self.class(abi, name, kind)));
        all.filter(|&(.., class)| class != Class::Absent)
    }
}
