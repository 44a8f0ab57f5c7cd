/* The last rank makes the mistake that the argument names, while the others wait for it. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
  int rank, size;
  if (!strcmp(argv[1], "early")) MPI_Barrier(MPI_COMM_WORLD);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (rank == size - 1) {
    printf("last words\n");
    if (!strcmp(argv[1], "rank")) MPI_Send(&rank, 1, MPI_INT, size, 0, MPI_COMM_WORLD);
    if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 42);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  if (rank == size - 1) MPI_Barrier(MPI_COMM_WORLD);
  return 0;
}
