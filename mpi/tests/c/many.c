/* Communicators are small, and those that are freed leave nothing behind. */
#include "check.h"

enum { LIVE = 100000, CHURN = 20000 };

static long resident_bytes(void) {
  long total = 0, kib;
  char line[256];
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status))
    if (sscanf(line, "RssAnon: %ld", &kib) == 1 || sscanf(line, "RssShmem: %ld", &kib) == 1) total += kib << 10;
  fclose(status);
  CHECK(total > 0);
  return total;
}

static void use(MPI_Comm comm, int number) {
  int in, sum;
  MPI_Sendrecv(&number, 1, MPI_INT, right, 0, &in, 1, MPI_INT, left, 0, comm, MPI_STATUS_IGNORE);
  MPI_Allreduce(&in, &sum, 1, MPI_INT, MPI_SUM, comm);
  CHECK(sum == number * size);
}

static void churn(int rounds) {
  for (int round = 0; round < rounds; round++) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    /* Now and then one is busy enough to get whatever busy communicators get. */
    for (int turn = round % 200 ? 1 : 100; turn > 0; turn--) use(comm, round);
    MPI_Comm_free(&comm);
  }
}

static void run(void) {
  static MPI_Comm live[LIVE];
  churn(CHURN / 4);
  long start = resident_bytes();
  churn(CHURN);
  CHECK(resident_bytes() - start < 16L * CHURN);
  for (int number = 0; number < LIVE; number++) MPI_Comm_dup(WORLD, live + number);
  for (int number = 0; number < LIVE; number++) use(live[number], number);
  CHECK(resident_bytes() - start < 4096L * LIVE);
  for (int number = 0; number < LIVE; number++) MPI_Comm_free(live + number);
}
