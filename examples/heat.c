/* The heat equation on a plate, with checkpoints. Each rank has a band of rows, and sends its edges for the next
 * step before it saves, so every checkpoint has messages in flight. heat.rs is its twin, and shares its checkpoints.
 *
 *   mpicc -O2 heat.c -o heat
 *   TAGRAIL_CHECKPOINT_DIR=saved TAGRAIL_CHECKPOINT_INTERVAL=1s mpiexec -n 4 --restarts 3 \
 *       ./heat [STEPS [WIDTH [ROWS [background]]]]
 */
#include <inttypes.h>
#include <mpi-ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { UPWARD, DOWNWARD };
static int above, below, width, rows;

static void send_edges(const double *plate) {
  MPI_Bsend(plate + width, width, MPI_DOUBLE, above, UPWARD, MPI_COMM_WORLD);
  MPI_Bsend(plate + (size_t)rows * width, width, MPI_DOUBLE, below, DOWNWARD, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
  int rank, size, restored, due, is_background = argc > 4;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
  above = (rank + size - 1) % size, below = (rank + 1) % size;
  width = argc > 2 ? atoi(argv[2]) : 512, rows = argc > 3 ? atoi(argv[3]) : 64;

  /* The first and the last row are the neighbours'. */
  uint64_t steps = argc > 1 ? atoll(argv[1]) : 2000, step = 0, cells = (uint64_t)(rows + 2) * width;
  double *plate = calloc(cells, sizeof *plate), *next = calloc(cells, sizeof *next);
  if (!plate || !next) MPI_Abort(MPI_COMM_WORLD, 1);
  for (uint64_t i = 0, cell = rank * cells; i < cells; i++, cell++) plate[i] = cell * cell % 101;

  MPIX_Checkpoint_protect("step", &step, sizeof step);
  MPIX_Checkpoint_protect("plate", plate, cells * sizeof *plate);
  MPIX_Checkpoint_restore(&restored);
  if (!restored) send_edges(plate);
  else if (rank == 0) printf("going on from step %" PRIu64 "\n", step);

  for (;;) {
    MPI_Recv(plate, width, MPI_DOUBLE, above, DOWNWARD, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(plate + cells - width, width, MPI_DOUBLE, below, UPWARD, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (step >= steps) break;
    for (uint64_t i = width; i < cells - width; i++)
      next[i] = (plate[i - width] + plate[i + width] + plate[i - 1] + plate[i + 1]) / 4;
    double *old = plate;
    plate = next, next = old, step++;
    send_edges(plate);
    MPIX_Checkpoint_due(&due);
    if (due) {
      MPIX_Checkpoint_protect("plate", plate, cells * sizeof *plate); /* it has moved */
      is_background ? MPIX_Checkpoint_start() : MPIX_Checkpoint();
    }
  }

  uint64_t hash = rank, total, bits;
  for (uint64_t i = 0; i < cells; i++) {
    memcpy(&bits, plate + i, sizeof bits);
    hash = ((hash << 5 | hash >> 59) ^ bits) * 0x100000001b3;
  }
  MPI_Reduce(&hash, &total, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("after %" PRIu64 " steps the plate's bits hash to %016" PRIx64 "\n", step, total);
  free(plate), free(next);
  return MPI_Finalize();
}
