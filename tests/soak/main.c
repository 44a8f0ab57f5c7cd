/* The job of scripts/soak: rounds of seeded work until the time is up. The headers are its parts, in order of use.
 *
 *   soak FOLDER SEED MOST_BYTES PATIENCE_S SECONDS|restore
 *
 * FOLDER gets the samples, and the flag 0 when the rounds begin. A round may take PATIENCE_S.
 */
#include "../softroce/common.h"

#include <dirent.h>
#include <inttypes.h>
#include <malloc.h>
#include <mpi-ext.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>

#include "turn.h"
#include "failure.h"
#include "buffers.h"
#include "messages.h"
#include "collectives.h"
#include "windows.h"
#include "communicators.h"
#include "threads.h"
#include "checkpoints.h"
#include "resources.h"

enum { SAMPLES_PER_THIRD = 8 };

static struct {
  const char *name;
  void (*run)(struct turn *);
  int percent;
  long rounds;
} mix[] = {
    {"checkpoints", checkpoints, 2, 0}, {"messages", messages, 30, 0},           {"collectives", collectives, 25, 0},
    {"windows", windows, 20, 0},        {"communicators", communicators, 13, 0}, {"threads", threads, 10, 0},
};

/* The first rounds take each activity once, so that the shortest run has them all. */
static void play_round(int most_bytes) {
  struct turn turn = turn_of_round(round_number, most_bytes);
  int which = 0;
  for (int lot = agree(&turn, 100); (lot -= mix[which].percent) >= 0;) which++;
  if (round_number < COUNT(mix)) which = round_number;
  activity = mix[which].name;
  mix[which].run(&turn);
  mix[which].rounds++;
}

static void print_totals(void) {
  long totals[] = {operations, bytes_checked};
  MPI_Allreduce(MPI_IN_PLACE, totals, COUNT(totals), MPI_LONG, MPI_SUM, WORLD);
  if (rank > 0) return;
  printf("%-18s %12ld\n", "rounds", round_number);
  for (int i = 0; i < COUNT(mix); i++) printf("  %-16s %12ld\n", mix[i].name, mix[i].rounds);
  printf("%-18s %12ld\n%-18s %12ld\n", "operations", totals[0], "checked_MiB", totals[1] >> 20);
}

static void soak(int most_bytes, int seconds) {
  MPI_Barrier(WORLD);
  if (rank == 0) raise_flag(0);
  double start = MPI_Wtime();
  for (int sampled = -1; sampled < 3 * SAMPLES_PER_THIRD || round_number < COUNT(mix); round_number++) {
    seconds_in_round = 0;
    play_round(most_bytes);
    /* This also keeps the tags of one round from those of the next. */
    int due = (MPI_Wtime() - start) / seconds * 3 * SAMPLES_PER_THIRD;
    MPI_Allreduce(MPI_IN_PLACE, &due, 1, MPI_INT, MPI_MAX, WORLD);
    if (due > sampled) sample(due < 2 * SAMPLES_PER_THIRD ? 1 + due / SAMPLES_PER_THIRD : 3);
    sampled = due;
  }
  /* The checkpoint that is restored shall not be a sample's tiny one. */
  struct turn turn = turn_of_round(round_number, most_bytes);
  activity = "end";
  checkpoints(&turn);
  print_totals();
}

int main(int argc, char **argv) {
  int level, detached_bytes;
  void *detached;
  CHECK(argc == 6);
  folder = argv[1], seed = strtoull(argv[2], NULL, 10);
  int most_bytes = atoi(argv[3]);
  /* malloc_trim leaves the top of any further arena resident. */
  mallopt(M_ARENA_MAX, 1);
  watch_for_hangs_and_crashes(atoi(argv[4]));
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  CHECK(level == MPI_THREAD_MULTIPLE && most_bytes > 0);
  catch_errors();
  MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
  if (strcmp(argv[5], "restore")) {
    soak(most_bytes, atoi(argv[5]));
  } else {
    struct turn turn = turn_of_round(0, most_bytes);
    activity = "restore";
    restore(&turn);
  }
  MPI_Buffer_detach(&detached, &detached_bytes);
  MPI_Errhandler_free(&window_handler);
  return MPI_Finalize();
}
