/* Times two MPI ranks as floor/main.rs times raw verbs: the median of rounds, in each of which rank 0
 * sends a window of messages and rank 1 a short answer, or makes so many accesses and flushes them.
 *
 *   exchange [latency|rate|bandwidth|put|get|puts|gets]...
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALL = 8, LARGE = 1 << 20, SMALL_WINDOW = 64, LARGE_WINDOW = 8, MOST_ROUNDS = 1000 };

static int rank;

static int compare(const void *a, const void *b) {
  double left = *(const double *)a, right = *(const double *)b;
  return (left > right) - (left < right);
}

static double median_seconds(int rounds, int window, int bytes) {
  double seconds[MOST_ROUNDS];
  MPI_Request requests[SMALL_WINDOW];
  MPI_Status statuses[SMALL_WINDOW];
  char answer[SMALL] = {0}, *data = memset(malloc((size_t)window * bytes), 1, (size_t)window * bytes);
  for (int round = 0; round < rounds; round++) {
    double start = MPI_Wtime();
    for (int i = 0; i < window; i++) {
      char *message = data + (size_t)i * bytes;
      if (rank == 0) MPI_Isend(message, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
      else MPI_Irecv(message, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(window, requests, statuses);
    if (rank == 0) MPI_Recv(answer, SMALL, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else MPI_Send(answer, SMALL, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    seconds[round] = MPI_Wtime() - start;
  }
  free(data);
  qsort(seconds, rounds, sizeof *seconds, compare);
  return seconds[rounds / 2];
}

static double median_access(int is_put, int rounds, int window, int bytes) {
  double seconds[MOST_ROUNDS] = {0};
  char *memory, *data = memset(malloc(bytes), 1, bytes);
  MPI_Win win;
  MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
  if (rank == 0) {
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
    for (int round = 0; round < rounds; round++) {
      double start = MPI_Wtime();
      for (int i = 0; i < window; i++)
        is_put ? MPI_Put(data, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, win) : MPI_Get(data, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, win);
      MPI_Win_flush(1, win);
      seconds[round] = MPI_Wtime() - start;
    }
    MPI_Win_unlock(1, win);
  }
  MPI_Win_free(&win);
  free(data);
  qsort(seconds, rounds, sizeof *seconds, compare);
  return seconds[rounds / 2];
}

int main(int argc, char **argv) {
  int size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int i = 1; i < argc; i++) {
    double figure;
    if (size == 2 && !strcmp(argv[i], "latency")) figure = median_seconds(MOST_ROUNDS, 1, SMALL) / 2 * 1e6;
    else if (size == 2 && !strcmp(argv[i], "rate")) figure = SMALL_WINDOW / median_seconds(100, SMALL_WINDOW, SMALL);
    else if (size == 2 && !strcmp(argv[i], "bandwidth"))
      figure = LARGE_WINDOW * LARGE / median_seconds(7, LARGE_WINDOW, LARGE) / 1e6;
    else if (size == 2 && (!strcmp(argv[i], "put") || !strcmp(argv[i], "get")))
      figure = median_access(*argv[i] == 'p', MOST_ROUNDS, 1, SMALL) * 1e6;
    else if (size == 2 && (!strcmp(argv[i], "puts") || !strcmp(argv[i], "gets")))
      figure = LARGE_WINDOW * LARGE / median_access(*argv[i] == 'p', 7, LARGE_WINDOW, LARGE) / 1e6;
    else {
      fputs("usage: mpiexec -n 2 exchange [latency|rate|bandwidth|put|get|puts|gets]...\n", stderr);
      return MPI_Abort(MPI_COMM_WORLD, 2);
    }
    if (rank == 0) printf("%s %.1f\n", argv[i], figure), fflush(stdout);
  }
  return MPI_Finalize();
}
