//! Writes the standard ABI's headers for `scripts/install`, or prints the page of unbuilt functions.

use std::error::Error;

use tagrail_mpi_table::{Abi, Table, unbuilt_page};

fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [command, folder] if command == "headers" => {
            Table::new(Abi::Standard).write_headers(folder.as_ref())?;
        }
        [command] if command == "unbuilt" => print!("{}", unbuilt_page()),
        _ => return Err("usage: tagrail-mpi-table headers FOLDER | unbuilt".into()),
    }
    Ok(())
}
