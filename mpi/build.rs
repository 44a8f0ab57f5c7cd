//! Generates the constants and entry points of the ABI that the package stands for.

use std::{env, io};

use tagrail_mpi_table::{Abi, Table};

fn main() -> io::Result<()> {
    let abi = if env!("CARGO_PKG_NAME") == "tagrail-mpich" { Abi::Mpich } else { Abi::Standard };
    // Cargo reruns a build script that it has rebuilt, so no file needs watching.
    println!("cargo::rerun-if-changed=Cargo.toml");
    println!("cargo::rustc-check-cfg=cfg(mpich)");
    if abi == Abi::Mpich {
        println!("cargo::rustc-cfg=mpich");
    }
    // The service thread runs the library's code until the process ends, so dlclose must not unmap it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,{},-z,nodelete", abi.library());
    Table::new(abi).write_library(env::var_os("OUT_DIR").expect("cargo sets it").as_ref())
}
