/* A dump calls communicators by their names. */
#include <mpi-ext.h>

#include "check.h"

static void run(void) {
  MPI_Comm halo;
  MPI_Request request;
  MPI_Comm_dup(WORLD, &halo), MPI_Comm_set_name(halo, "halo");
  MPI_Irecv(&left, 1, MPI_INT, 0, 7, halo, &request);
  MPI_Send(&rank, 1, MPI_INT, 0, 8, WORLD);
  CHECK(!MPIX_Dump() && !MPI_Cancel(&request) && !MPI_Wait(&request, MPI_STATUS_IGNORE));
}
