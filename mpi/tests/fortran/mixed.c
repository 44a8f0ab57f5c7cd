/* The C half of objects.f90. */
#include <mpi.h>
#include <stddef.h>

MPI_Aint value_in_c_(MPI_Fint *comm, MPI_Fint *key) {
  MPI_Aint *value;
  int flag;
  MPI_Comm_get_attr(MPI_Comm_f2c(*comm), *key, &value, &flag);
  return flag ? *value : 0;
}

MPI_Aint set_in_c_(MPI_Fint *comm, MPI_Fint *key, MPI_Fint *value) {
  static MPI_Aint kept;
  kept = *value;
  MPI_Comm_set_attr(MPI_Comm_f2c(*comm), *key, &kept);
  return (MPI_Aint)&kept;
}

int c_knows_(MPI_Fint *world, MPI_Fint *fortran_status, MPI_Fint *tag, MPI_Fint *ignored) {
  MPI_Status status;
  MPI_Status_f2c(fortran_status, &status);
#ifndef MPI_ABI_VERSION
  if (ignored != MPI_F_STATUS_IGNORE) return 0;
#endif
  return ignored && MPI_Comm_c2f(MPI_COMM_WORLD) == *world && status.MPI_TAG == *tag;
}

void exchange_in_c_(void) {
  int sent = 0, got;
  MPI_Request requests[2];
  MPI_Irecv(&got, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, &requests[0]);
  MPI_Isend(&sent, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, &requests[1]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static _Thread_local int allocations;

void *malloc(size_t bytes) {
  extern void *__libc_malloc(size_t);
  allocations++;
  return __libc_malloc(bytes);
}

int allocations_so_far_(void) { return allocations; }
