/* A tool that replaces MPI_ functions sees the program's calls, and only those. */
#include "check.h"

static int sends, waits;

int MPI_Send(const void *buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm) {
  return sends++, PMPI_Send(buf, count, type, dest, tag, comm);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) { return waits++, PMPI_Wait(request, status); }

static void run(void) {
  MPI_Message message;
  int in;
  MPI_Send(&rank, 1, MPI_INT, right, 0, WORLD);
  MPI_Mprobe(left, 0, WORLD, &message, MPI_STATUS_IGNORE);
  MPI_Mrecv(&in, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
  MPI_Rsend(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
  MPI_Barrier(WORLD);
  CHECK(in == left && sends == 1 && waits == 0);
}
