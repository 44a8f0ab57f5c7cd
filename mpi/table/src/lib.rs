//! The MPI interface as data. Reads `functions/` and `constants.txt`, and writes what follows from them:
//! C and Fortran headers, Rust entry points, and the list of functions that are not built.
#![forbid(unsafe_code)]

mod fortran;
mod header;
mod library;
mod parse;

use std::path::Path;
use std::{fs, io};

pub use parse::{Constant, Function, Table, Value};

/// A binary interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// The ABI of the MPI-5 standard.
    Standard,
    /// The ABI that MPICH, Intel MPI, MVAPICH and Cray MPICH share.
    Mpich,
}

impl Abi {
    /// The name by which programs ask for the C library.
    pub fn library(self) -> &'static str {
        match self {
            Self::Standard => "libmpi_abi.so.1",
            Self::Mpich => "libmpi.so.12",
        }
    }
}

/// The kinds of handle that are 32-bit indices. Files are pointers in both ABIs.
const HANDLES: [&str; 10] =
    ["Comm", "Datatype", "Errhandler", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

impl Table {
    /// Writes `mpi.h`, `mpi-ext.h`, `mpif.h` and `mpi.f90` into `folder`.
    pub fn write_headers(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("mpi.h"), header::main(self))?;
        fs::write(folder.join("mpi-ext.h"), header::extensions(self))?;
        fs::write(folder.join("mpif.h"), fortran::sources::header(self))?;
        fs::write(folder.join("mpi.f90"), fortran::sources::module(self))
    }

    /// Writes `constants.rs` and `entries.rs`, which the library includes, into `folder`.
    pub fn write_library(&self, folder: &Path) -> io::Result<()> {
        fs::write(folder.join("constants.rs"), library::constants(self))?;
        fs::write(folder.join("entries.rs"), library::entries(self))
    }

    /// Writes `constants.rs`, `sentinels.rs` and `entries.rs`, which the Fortran library includes, into `folder`.
    pub fn write_fortran_library(&self, folder: &Path) -> io::Result<()> {
        fs::write(folder.join("constants.rs"), fortran::bindings::constants(self))?;
        fs::write(folder.join("sentinels.rs"), fortran::bindings::sentinels())?;
        fs::write(folder.join("entries.rs"), fortran::bindings::entries(self))
    }
}

/// The text of `docs/mpi-unbuilt.md`.
pub fn unbuilt_page() -> String {
    let mut page = String::from(
        "# MPI functions that are not built\n\n\
         Each of these exists in the library, with its `PMPI_` and `_c` forms, so that programs link and load.\n\
         A call raises `MPI_ERR_UNSUPPORTED_OPERATION` with the function's name; an `MPI_T_` call only returns it.\n\
         `cargo run -p tagrail-mpi-table unbuilt > docs/mpi-unbuilt.md` rewrites this page.\n",
    );
    let table = Table::new(Abi::Mpich);
    let unbuilt: Vec<_> = table.functions.iter().filter(|function| function.body.is_none()).collect();
    for chapter in unbuilt.chunk_by(|one, other| one.chapter == other.chapter) {
        let names: Vec<_> = chapter.iter().map(|function| format!("`{}`", function.name)).collect();
        let lines: Vec<_> = names.chunks(4).map(|line| line.join(", ")).collect();
        page += &format!("\n## {}\n\n{}\n", chapter[0].chapter, lines.join(",\n"));
    }
    page
}

#[test]
fn the_docs_list_exactly_the_unbuilt_functions() {
    let page = include_str!("../../../docs/mpi-unbuilt.md");
    assert!(page == unbuilt_page(), "run: cargo run -p tagrail-mpi-table unbuilt > docs/mpi-unbuilt.md");
}
