/* Times checkpoints of one rank's state beside `dd conv=fsync` and memcpy, in turns.
 *
 *   mpicc -O2 benches/checkpoint.c -o checkpoint && TAGRAIL_CHECKPOINT_DIR=saved ./checkpoint [MiB [ROUNDS]]
 */
#include <mpi-ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define TIME(action) (start = MPI_Wtime(), (action), MPI_Wtime() - start)

static long peak_kib(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

static void run(const char *command) {
  if (system(command)) MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Lets the deletions of the last turn end, so that the next does not pay for them. */
static void rest(void) { run("rm -f \"$TAGRAIL_CHECKPOINT_DIR/dd\"; sleep 1; sync"); }

int main(int argc, char **argv) {
  size_t mib = argc > 1 ? atoi(argv[1]) : 1024, bytes = mib << 20;
  int rounds = argc > 2 ? atoi(argv[2]) : 5;
  unsigned long *state = malloc(bytes), *copy = malloc(bytes);
  char dd[200];
  double start;
  MPI_Init(&argc, &argv);
  MPIX_Checkpoint(); /* makes the directory */
  for (size_t i = 0; i < bytes / sizeof *state; i++) copy[i] = state[i] = i * 0x9e3779b97f4a7c15;
  MPIX_Checkpoint_protect("state", state, bytes);
  snprintf(dd, sizeof dd, "dd if=/dev/zero of=\"$TAGRAIL_CHECKPOINT_DIR/dd\" bs=1M count=%zu conv=fsync status=none", mib);

  long before = peak_kib();
  for (int round = 0; round < rounds; round++) {
    double plain = (rest(), TIME(run(dd))), saved = (rest(), TIME(MPIX_Checkpoint()));
    printf("dd %.0f MiB/s, checkpoint %.0f MiB/s: %.2f of the rate\n", mib / plain, mib / saved, plain / saved);
  }
  printf("the peak of memory grew by %ld KiB\n", peak_kib() - before);
  for (int round = 0; round < rounds; round++) {
    double plain = (rest(), TIME(memcpy(copy, state, bytes))), pause = TIME(MPIX_Checkpoint_start());
    MPIX_Checkpoint_wait();
    printf("memcpy %.1f ms, pause %.1f ms: %.2f of the time\n", plain * 1e3, pause * 1e3, pause / plain);
  }
  return memcmp(copy, state, bytes) || MPI_Finalize();
}
