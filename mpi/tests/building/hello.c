/* Says which library it runs on. It is also compiled as C++. */
#include <mpi.h>
#include <stdio.h>

int main(void) {
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int length, size;
  MPI_Init(NULL, NULL);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Get_library_version(version, &length);
  printf("%.7s %d\n", version, size);
  return MPI_Finalize();
}
