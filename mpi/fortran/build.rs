//! Generates the bindings of the ABI that the package stands for, and links them to that ABI's C library.

use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use tagrail_mpi_table::{Abi, Table};

fn main() -> io::Result<()> {
    let (abi, soname) = match env!("CARGO_PKG_NAME") {
        "tagrail-mpich-fortran" => (Abi::Mpich, "libmpifort.so.12"),
        _ => (Abi::Standard, "libtagrail_fortran.so.1"),
    };
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    println!("cargo::rerun-if-changed=Cargo.toml");
    println!("cargo::rustc-check-cfg=cfg(mpich)");
    if abi == Abi::Mpich {
        println!("cargo::rustc-cfg=mpich");
    }

    // Cargo cannot link one cdylib to another, so an empty library lends its name.
    let empty = folder.join("empty.so");
    let mut linker = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
    linker.args(["-shared", "-nostdlib", "-xc", "/dev/null", &format!("-Wl,-soname,{}", abi.library())]);
    if !linker.arg("-o").arg(&empty).status()?.success() {
        return Err(io::Error::other(format!("{linker:?} failed")));
    }
    // The C library keeps pointers to callbacks in this one, so dlclose must not unmap it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,{soname},-z,nodelete,-rpath,$ORIGIN,--no-as-needed");
    println!("cargo::rustc-link-arg-cdylib={}", empty.display());
    Table::new(abi).write_fortran_library(&folder)
}
