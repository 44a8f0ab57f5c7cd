//! How many datatypes the `alltoallw` calls take. Only handles that are wider in C need to be counted.
#![cfg(not(mpich))]

use std::ffi::c_int;

use crate::constants::*;
use crate::entries::*;
use crate::{Handle, Pointer, address, read, sentinels};

/// The answer, or 0 for a bad communicator, which the call itself then refuses.
unsafe fn ask(query: unsafe extern "C-unwind" fn(Handle, Pointer) -> c_int, comm: Pointer) -> c_int {
    let mut answer = 0;
    // SAFETY: the caller's promise; each query stores one int.
    unsafe { query(read::<c_int>(comm).into(), address(&mut answer)) };
    answer
}

pub unsafe fn partners(comm: Pointer) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        ask(if ask(PMPI_Comm_test_inter, comm) != 0 { PMPI_Comm_remote_size } else { PMPI_Comm_size }, comm)
    }
}

pub unsafe fn sent(buffer: Pointer, comm: Pointer) -> c_int {
    // SAFETY: the caller's promise.
    if sentinels::buffer(buffer).addr() == MPI_IN_PLACE { 0 } else { unsafe { partners(comm) } }
}

/// The numbers of sources and destinations.
pub unsafe fn neighbours(comm: Pointer) -> (c_int, c_int) {
    let (mut sources, mut destinations) = (0, 0);
    // SAFETY: the caller's promise; each result is one int.
    unsafe {
        let handle = read::<c_int>(comm).into();
        match ask(PMPI_Topo_test, comm) {
            MPI_CART => sources = 2 * ask(PMPI_Cartdim_get, comm),
            MPI_GRAPH => {
                _ = PMPI_Graph_neighbors_count(handle, ask(PMPI_Comm_rank, comm), address(&mut sources))
            }
            MPI_DIST_GRAPH => {
                let weighted = &mut 0;
                PMPI_Dist_graph_neighbors_count(
                    handle,
                    address(&mut sources),
                    address(&mut destinations),
                    address(weighted),
                );
                return (sources, destinations);
            }
            _ => {}
        }
    }
    (sources, sources)
}
