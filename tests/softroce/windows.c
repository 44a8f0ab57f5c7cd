/* Windows between the guests. Ranks are dealt to them in turn. */
#include "common.h"

enum { WORDS = 300000 };

/* Rank 0 writes and reads the window of rank 1, which makes no call meanwhile. */
static void exercise(MPI_Win win, MPI_Aint base, const uint64_t *memory) {
  uint64_t *data = allocate(WORDS), *back = allocate(WORDS);
  static int round;
  if (rank == 0) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    for (int i = 0; i < COUNT(lengths); i++) {
      MPI_Put(fill(data, lengths[i], i), lengths[i], MPI_UINT64_T, 1, base, lengths[i], MPI_UINT64_T, win);
      MPI_Win_flush(1, win);
      MPI_Get(back, lengths[i], MPI_UINT64_T, 1, base, lengths[i], MPI_UINT64_T, win);
      MPI_Win_flush(1, win);
      CHECK(holds(back, lengths[i], i));
    }
    MPI_Win_unlock(1, win);
    raise_flag(round);
  }
  sleep_until_flag(round++);
  MPI_Win_sync(win);
  CHECK(rank == 0 || holds(memory, WORDS, COUNT(lengths) - 1));
  MPI_Win_free(&win);
}

static void kinds(void) {
  uint64_t *memory;
  MPI_Aint base;
  MPI_Win win;
  MPI_Win_allocate(8 * WORDS, 8, MPI_INFO_NULL, WORLD, &memory, &win);
  exercise(win, 0, memory);
  MPI_Win_create(memory = allocate(WORDS), 8 * WORDS, 8, MPI_INFO_NULL, WORLD, &win);
  exercise(win, 0, memory);
  MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
  MPI_Win_attach(win, memory = allocate(WORDS), 8 * WORDS);
  MPI_Get_address(memory, &base);
  MPI_Bcast(&base, 1, MPI_AINT, 1, WORLD);
  exercise(win, base, memory);
}

/* All ranks add to one counter, and write and read a slot of their own beside it, until flag 1 is raised. */
static void counter(void) {
  enum { SLOT = 5000 };
  uint64_t *memory, one = 1, before, last = 0, added = 0, total, *data = allocate(SLOT), *back = allocate(SLOT);
  MPI_Win win;
  MPI_Win_allocate(8 + 8 * SLOT * size, 8, MPI_INFO_NULL, WORLD, &memory, &win);
  *memory = 0;
  MPI_Barrier(WORLD);
  MPI_Win_lock_all(0, win);
  for (int round = 0; access(flag(1), F_OK); round++, added += 2, last = before + 1) {
    MPI_Put(fill(data, SLOT, round), SLOT, MPI_UINT64_T, 0, 1 + rank * SLOT, SLOT, MPI_UINT64_T, win);
    MPI_Accumulate(&one, 1, MPI_UINT64_T, 0, 0, 1, MPI_UINT64_T, MPI_SUM, win);
    MPI_Fetch_and_op(&one, &before, MPI_UINT64_T, 0, 0, MPI_SUM, win);
    MPI_Win_flush(0, win);
    MPI_Get(back, SLOT, MPI_UINT64_T, 0, 1 + rank * SLOT, SLOT, MPI_UINT64_T, win);
    MPI_Win_flush(0, win);
    CHECK(before > last && holds(back, SLOT, round));
    if (rank == 1 && round == 2) raise_flag(0);
    if (rank % 2 == 0) usleep(2000); /* A guest has one core. */
  }
  MPI_Win_unlock_all(win);
  MPI_Allreduce(&added, &total, 1, MPI_UINT64_T, MPI_SUM, WORLD);
  MPI_Win_sync(win);
  CHECK(added > 0 && (rank || *memory == total));
  if (rank == 0) printf("the counter is exact at %llu\n", (unsigned long long)total);
  MPI_Win_free(&win);
}

int main(int argc, char **argv) {
  const struct scenario scenarios[] = {{"kinds", kinds}, {"counter", counter}};
  return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
