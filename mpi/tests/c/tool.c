/* A profiling tool as a library of its own. */
#include <mpi.h>
#include <stdio.h>

static int barriers;

int MPI_Barrier(MPI_Comm comm) { return barriers++, PMPI_Barrier(comm); }

int MPI_Finalize(void) {
  printf("the tool saw %d barrier\n", barriers);
  return PMPI_Finalize();
}
