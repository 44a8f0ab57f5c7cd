/* Each rank starts a collective, and makes no call until it sees the result arrive. */
#include <unistd.h>

#include "check.h"

enum { MOST = 1 << 20 };

static void compute_until(const volatile int *values, int count, int expected, MPI_Request *request) {
  for (int i = 0; i < count; i++)
    while (values[i] != expected) usleep(1000);
  MPI_Wait(request, MPI_STATUS_IGNORE);
}

static void run(void) {
  static int data[MOST], sums[MOST];
  MPI_Request request;
  for (int count = 1; count <= MOST; count <<= 10) {
    for (int i = 0; i < count; i++) data[i] = 1 << rank, sums[i] = 0;
    MPI_Iallreduce(data, sums, count, MPI_INT, MPI_SUM, WORLD, &request);
    compute_until(sums, count, (1 << size) - 1, &request);
    MPI_Ibcast(data, count, MPI_INT, 1, WORLD, &request);
    compute_until(data, count, 2, &request);
  }
}
