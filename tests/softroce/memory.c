/* Registered memory. A stale registration sends old bytes, or receives into pages that are gone, with a
 * status of success. Both ranks treat their buffers alike, so that either end's would show. */
#include "common.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

/* Long enough to be read in place, and short enough for malloc to take from its heap. */
enum { PAGE = 4096, BYTES = 24 * PAGE, WORDS = BYTES / 8 };
/* Older headers lack these. */
enum { GUARD_INSTALL = 102, GUARD_REMOVE = 103 };

static int seed, file;

/* From rank 1 to rank 0, and back. */
static void exchange(void *data) {
  for (int from = 1; from >= 0; from--) (rank == from ? send_pattern : expect_pattern)(data, WORDS, 1 - rank, ++seed);
}

static char *map(void *at, size_t bytes, int flags, int descriptor) {
  char *start = mmap(at, bytes, PROT_READ | PROT_WRITE, flags | (at ? MAP_FIXED : 0), descriptor, 0);
  CHECK(start != MAP_FAILED);
  return start;
}

static char *map_private(void *at, size_t bytes) { return map(at, bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1); }

static void *from_map(void) { return map_private(NULL, BYTES); }
static void *from_malloc(void) { return malloc(BYTES); }
static void *from_break(void) { return sbrk(BYTES); }

static void *from_file(int flags) {
  file = memfd_create("buffer", 0);
  CHECK(ftruncate(file, BYTES) == 0);
  return map(NULL, BYTES, flags, file);
}

static void *from_shared_file(void) { return from_file(MAP_SHARED); }
static void *from_private_file(void) { return from_file(MAP_PRIVATE); }

static void *by_munmap(void *at) { return syscall(SYS_munmap, at, BYTES) ? NULL : map_private(at, BYTES); }
static void *by_mapping_over(void *at) { return map_private(at, BYTES); }
static void *by_one_page(void *at) { return map_private((char *)at + 7 * PAGE, PAGE) - 7 * PAGE; }
static void *by_dontneed(void *at) { return madvise(at, BYTES, MADV_DONTNEED) ? NULL : at; }
static void *by_reclaim(void *at) { return madvise(at, BYTES, MADV_FREE) || madvise(at, BYTES, MADV_PAGEOUT) ? NULL : at; }
static void *by_moving_onto(void *at) { return mremap(from_map(), BYTES, BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, at); }
static void *by_truncation(void *at) { return ftruncate(file, 0) || ftruncate(file, BYTES) ? NULL : at; }
static void *by_hole(void *at) { return fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, BYTES) ? NULL : at; }

static void *by_moving_away(void *at) {
  int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
  return mremap(at, BYTES, BYTES, flags, from_map()) == MAP_FAILED ? NULL : at;
}

static void *by_protection(void *at) {
  return mprotect(at, BYTES, PROT_NONE) || mprotect(at, BYTES, PROT_READ | PROT_WRITE) ? NULL : at;
}

/* A kernel before Linux 6.13 refuses both, and keeps the pages. */
static void *by_guard(void *at) { return madvise(at, BYTES, GUARD_INSTALL) == madvise(at, BYTES, GUARD_REMOVE) ? at : NULL; }

static void *by_shmat(void *at) {
  int segment = shmget(IPC_PRIVATE, BYTES, 0600);
  void *start = shmat(segment, at, SHM_REMAP);
  return shmctl(segment, IPC_RMID, NULL) ? NULL : start;
}

static void *by_free(void *at) {
  free(at);
  malloc_trim(0);
  return malloc(BYTES);
}

/* If malloc has moved the break meanwhile, the memory below it must stay. */
static void *by_break(void *at) {
  if (sbrk(0) == (char *)at + BYTES) sbrk(-BYTES);
  return sbrk(BYTES);
}

static void *on_another_thread(void *(*release)(void *), void *at) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, release, at) == 0 && pthread_join(thread, &at) == 0);
  return at;
}

static void released_in_every_way(void) {
  static const struct {
    void *(*obtain)(void), *(*release)(void *);
  } ways[] = {{from_map, by_munmap},         {from_map, by_mapping_over},       {from_map, by_one_page},
              {from_map, by_dontneed},       {from_map, by_reclaim},            {from_map, by_moving_onto},
              {from_map, by_moving_away},    {from_map, by_protection},         {from_map, by_guard},
              {from_map, by_shmat},          {from_malloc, by_free},            {from_break, by_break},
              {from_shared_file, by_hole},   {from_shared_file, by_truncation}, {from_private_file, by_truncation}};
  for (int i = 0; i < 2 * COUNT(ways); i++) {
    void *data = ways[i / 2].obtain();
    exchange(data);
    data = i % 2 ? on_another_thread(ways[i / 2].release, data) : ways[i / 2].release(data);
    CHECK(data && data != MAP_FAILED);
    exchange(data);
  }
  /* The address is used again as soon as its new pages show, while the other thread is still in mmap. */
  volatile uint64_t *data = from_map();
  for (int i = 0; i < 20; i++) {
    pthread_t thread;
    exchange((void *)data);
    CHECK(pthread_create(&thread, NULL, by_mapping_over, (void *)data) == 0);
    while (*data) sched_yield();
    exchange((void *)data);
    pthread_join(thread, NULL);
  }
}

static void reused(void) {
  enum { LONG = 300000 };
  uint64_t *data = allocate(LONG);
  for (int i = 0; i < 8; i++) (rank == i % 2 ? send_pattern : expect_pattern)(data, LONG - i, 1 - rank, i);
}

/* Rank 1 sends what `data` holds already. */
static void send_as_it_is(const void *data, int pattern) {
  if (rank == 1) MPI_Send(data, WORDS, MPI_UINT64_T, 0, 0, WORLD);
  else expect_pattern(from_map(), WORDS, 1, pattern);
}

static void odd_buffers(void) {
  char *low = map_private(NULL, BYTES + 8 * PAGE), *high = low + 8 * PAGE;
  exchange(low);
  exchange(high);
  CHECK(munmap(low + BYTES, 8 * PAGE) == 0);
  exchange(low);
  map_private(low + BYTES, 8 * PAGE);
  exchange(high);

  /* Memory that was never written shares one page of zeros, until it is. */
  uint64_t *constant = from_map();
  CHECK(mprotect(constant, BYTES, PROT_READ) == 0);
  if (rank == 1) MPI_Send(constant, BYTES, MPI_BYTE, 0, 0, WORLD);
  else MPI_Recv(low, BYTES, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(rank == 1 || memcmp(low, constant, BYTES) == 0);
  for (int round = 0; round < 2; round++) {
    CHECK(mprotect(constant, BYTES, PROT_READ | PROT_WRITE) == 0);
    CHECK(mprotect(fill(constant, WORDS, round), BYTES, PROT_READ) == 0);
    send_as_it_is(constant, round);
  }

  for (int is_shared = 0; is_shared < 2; is_shared++) {
    int descriptor = fileno(tmpfile());
    void *source = mmap(NULL, BYTES, PROT_READ, is_shared ? MAP_SHARED : MAP_PRIVATE, descriptor, 0);
    for (int round = 0; round < 2; round++) {
      CHECK(ftruncate(descriptor, 0) == 0 && pwrite(descriptor, fill((void *)low, WORDS, round), BYTES, 0) == BYTES);
      send_as_it_is(source, round);
    }
  }
}

/* The number after `name` in a file, or with no name, its count of lines. */
static long look_up(const char *path, const char *name) {
  FILE *table = fopen(path, "r");
  char line[4096];
  long found = 0;
  while (fgets(line, sizeof line, table))
    if (!name) found++;
    else if (strstr(line, name) == line) found = atol(line + strlen(name));
  fclose(table);
  return found;
}

/* Each send registers a buffer that starts a word further on. Most are cancelled, to spare the wire. */
static void many_buffers(void) {
  enum { BUFFERS = 100000, BATCH = 250, LENGTH = 8193 };
  uint64_t *data = fill(allocate(BUFFERS + LENGTH), BUFFERS + LENGTH, 1), *in = allocate(LENGTH);
  MPI_Request requests[BATCH];
  MPI_Barrier(WORLD);
  long mappings = look_up("/proc/self/maps", NULL);
  for (int first = 0; first < BUFFERS; first += BATCH) {
    if (rank == 0) {
      MPI_Recv(in, LENGTH, MPI_UINT64_T, 1, 0, WORLD, MPI_STATUS_IGNORE);
      CHECK(memcmp(in, data + first, LENGTH * 8) == 0);
      continue;
    }
    for (int i = 0; i < BATCH; i++) MPI_Isend(data + first + i, LENGTH, MPI_UINT64_T, 0, i, WORLD, &requests[i]);
    for (int i = 1; i < BATCH; i++) MPI_Cancel(&requests[i]);
    MPI_Waitall(BATCH, requests, MPI_STATUSES_IGNORE);
  }
  CHECK(look_up("/proc/self/status", "VmPin:") < 128 << 10 && look_up("/proc/self/maps", NULL) < mappings + 100);
}

/* A child sees its parent's buffer, and the parent's transfer lands although it forked meanwhile. */
static void fork_during_transfers(void) {
  enum { LONG = 500000 };
  uint64_t *data = allocate(LONG), *kept = fill(allocate(100), 100, 9);
  for (int round = 0; round < 3; round++) {
    MPI_Request request;
    int status;
    if (rank == 0) MPI_Irecv(data, LONG, MPI_UINT64_T, 1, 0, WORLD, &request);
    else MPI_Isend(fill(data, LONG, round), LONG, MPI_UINT64_T, 0, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    pid_t child = fork();
    if (child == 0) exit(!holds(kept, 100, 9) || (rank == 1 && !holds(data, LONG, round)));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(waitpid(child, &status, 0) == child && status == 0 && holds(data, LONG, round));
  }
}

/* The buffer shares pages with its neighbours. The parent writes to it while the child still lives. */
static void forks(void) {
  uint64_t *before = fill(allocate(100), 100, 7), *data = allocate(WORDS), *after = fill(allocate(100), 100, 8);
  int gate[2], status;
  exchange(data);
  CHECK(pipe(gate) == 0);
  pid_t child = fork();
  if (child == 0) {
    int is_let_go = read(gate[0], &status, 1) == 1;
    exit(!(is_let_go && holds(data, WORDS, seed) && holds(before, 100, 7) && holds(after, 100, 8)));
  }
  exchange(data);
  CHECK(write(gate[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
  fork_during_transfers();
}

int main(int argc, char **argv) {
  static const struct scenario scenarios[] = {{"released", released_in_every_way}, {"reused", reused}, {"odd", odd_buffers},
                                              {"many", many_buffers},              {"fork", forks}};
  return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
