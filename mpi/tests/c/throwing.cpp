// The headers are C++ too, and an error handler may throw through the library.
#include <mpi.h>
#include <mpi-ext.h>

#include <iostream>

static void raise(MPI_Comm *, int *code, ...) { throw *code; }

int main() {
  MPI_Errhandler handler;
  int size;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_create_errhandler(raise, &handler);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  try {
    MPI_Send(nullptr, 0, MPI_INT, size, 0, MPI_COMM_WORLD);
  } catch (int code) {
    MPI_Error_class(code, &code);
    if (code == MPI_ERR_RANK && !MPIX_Query_cuda_support()) std::cout << "passed as one of " << size << std::endl;
  }
  return MPI_Finalize();
}
