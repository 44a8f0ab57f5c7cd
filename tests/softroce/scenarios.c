/* MPI jobs that scripts/softroce-test runs over rxe. Each checks every byte that it receives.
 *
 *   scenarios RANKS NAME [FOLDER]
 */
#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                          \
  do {                                                                            \
    if (!(condition)) {                                                           \
      fprintf(stderr, "rank %d, line %d: not so: %s\n", rank, __LINE__, #condition); \
      MPI_Abort(MPI_COMM_WORLD, 1);                                               \
    }                                                                             \
  } while (0)
#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define WORLD MPI_COMM_WORLD

static int rank, size;
/* Both nodes can write here, which lets a rank wait with no call to MPI. */
static const char *folder;

/* Messages are counted in words. These are empty, inline, one packet, several, and read. */
static const int lengths[] = {0, 1, 100, 1024, 5000, 8193, 300000};

static uint64_t word(int seed, int place) { return (seed * 0x10001ull + place + 1) * 0x9e3779b97f4a7c15; }

static uint64_t *fill(uint64_t *data, int words, int seed) {
  for (int i = 0; i < words; i++) data[i] = word(seed, i);
  return data;
}

static int holds(const uint64_t *data, int words, int seed) {
  for (int i = 0; i < words; i++)
    if (data[i] != word(seed, i)) return 0;
  return 1;
}

static uint64_t *allocate(int words) { return calloc(words + 1, sizeof(uint64_t)); }

static void send_pattern(uint64_t *data, int words, int to, int seed) {
  MPI_Send(fill(data, words, seed), words, MPI_UINT64_T, to, 0, WORLD);
}

static void expect_pattern(uint64_t *data, int words, int from, int seed) {
  MPI_Status status;
  int count;
  MPI_Recv(data, words, MPI_UINT64_T, from, 0, WORLD, &status);
  MPI_Get_count(&status, MPI_UINT64_T, &count);
  CHECK(count == words && holds(data, words, seed));
}

static const char *flag(int number) {
  static char path[4096];
  snprintf(path, sizeof path, "%s/%d", folder, number);
  return path;
}

static void raise_flag(int number) {
  FILE *file = fopen(flag(number), "w");
  CHECK(file && fclose(file) == 0);
}

static void sleep_until_flag(int number) {
  while (access(flag(number), F_OK)) usleep(20000);
}

/* Every length there and back, from the program's own memory and from MPI_Alloc_mem. */
static void lengths_both_ways(void) {
  uint64_t *memories[2] = {allocate(300000)};
  MPI_Alloc_mem(300000 * sizeof(uint64_t), MPI_INFO_NULL, &memories[1]);
  for (int i = 0; i < 4 * COUNT(lengths); i++) {
    uint64_t *data = memories[i / 2 % 2];
    if (rank == i % 2) send_pattern(data, lengths[i / 4], 1 - rank, i);
    else expect_pattern(data, lengths[i / 4], 1 - rank, i);
  }
  MPI_Free_mem(memories[1]);
}

static void huge_message(void) {
  enum { WORDS = (64 << 20) / 8 };
  if (rank == 1) send_pattern(allocate(WORDS), WORDS, 0, 1);
  else expect_pattern(allocate(WORDS), WORDS, 1, 1);
}

/* One side starts its half and sleeps until the other has finished, which only its service thread can
 * bring about. The first round must also make the connection. */
static void either_side_asleep(void) {
  uint64_t *data = allocate(300000);
  MPI_Request request;
  int round = 0;
  for (int i = 0; i < COUNT(lengths); i++)
    for (int variant = 0; variant < 4; variant++, round++) {
      int words = lengths[i], sleeper = variant % 2, is_synchronous = variant / 2;
      if (rank == 0) MPI_Irecv(data, words, MPI_UINT64_T, 1, 0, WORLD, &request);
      else (is_synchronous ? MPI_Issend : MPI_Isend)(fill(data, words, round), words, MPI_UINT64_T, 0, 0, WORLD, &request);
      if (rank == sleeper) sleep_until_flag(round);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      if (rank != sleeper) raise_flag(round);
      CHECK(holds(data, words, round));
    }
  if (rank == 0) {
    sleep_until_flag(round);
    return;
  }
  MPI_Status status;
  int is_cancelled;
  MPI_Issend(data, 300000, MPI_UINT64_T, 0, 0, WORLD, &request);
  MPI_Cancel(&request);
  MPI_Wait(&request, &status);
  MPI_Test_cancelled(&status, &is_cancelled);
  CHECK(is_cancelled);
  raise_flag(round);
}

/* The receiver stops with all its threads, so nothing refills its receive queue for 10 s. */
static void stopped_receiver(void) {
  enum { MESSAGES = 100, WORDS = 1000 };
  uint64_t *data = allocate(WORDS);
  if (rank > 0) {
    send_pattern(data, 1, 0, rank);
    sleep_until_flag(0);
    for (int i = 0; i < MESSAGES; i++) send_pattern(data, WORDS, 0, i * size + rank);
    return;
  }
  for (int from = 1; from < size; from++) expect_pattern(data, 1, from, from);
  pid_t receiver = getpid(), waker = fork();
  if (waker == 0) {
    kill(receiver, SIGSTOP);
    raise_flag(0);
    sleep(10);
    _exit(kill(receiver, SIGCONT));
  }
  CHECK(waitpid(waker, NULL, 0) == waker);
  for (int i = 0; i < MESSAGES; i++)
    for (int from = 1; from < size; from++) expect_pattern(data, WORDS, from, i * size + from);
}

static long peak_kibibytes(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

/* 2 million messages would take over 100 MiB to keep. The script allows 8 MiB of them. */
static void sender_far_ahead(void) {
  uint64_t data[1];
  MPI_Barrier(WORLD);
  long before = peak_kibibytes();
  if (rank == 0) sleep(2);
  for (int i = 0; i < 2000000; i++) (rank == 1 ? send_pattern : expect_pattern)(data, 1, 1 - rank, i);
  CHECK(peak_kibibytes() - before < 24 << 10);
}

static void received_in_reverse(void) {
  enum { MESSAGES = 100000 };
  static MPI_Request requests[MESSAGES];
  uint64_t *data = allocate(MESSAGES);
  if (rank == 1)
    for (int i = 0; i < MESSAGES; i++) MPI_Isend(fill(data + i, 1, i), 1, MPI_UINT64_T, 0, i, WORLD, &requests[i]);
  MPI_Barrier(WORLD);
  if (rank == 0)
    for (int i = MESSAGES; i-- > 0;) MPI_Irecv(data + i, 1, MPI_UINT64_T, 1, i, WORLD, &requests[i]);
  MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
  for (int i = 0; i < MESSAGES; i++) CHECK(holds(data + i, 1, i));
}

/* Every rank exchanges with every other, so calls cross and queue pairs change hands. */
static void all_pairs(void) {
  uint64_t *out = allocate(20000), *in = allocate(20000);
  for (int round = 0; round < 3; round++)
    for (int step = 1; step < size; step++) {
      int to = (rank + step) % size, from = (rank + size - step) % size, words = round == 1 ? 20000 : 10;
      MPI_Sendrecv(fill(out, words, rank + round), words, MPI_UINT64_T, to, 0, in, words, MPI_UINT64_T, from, 0, WORLD,
                   MPI_STATUS_IGNORE);
      CHECK(holds(in, words, from + round));
    }
}

/* A child sees its parent's buffer, and the parent's transfer lands although it forked meanwhile. */
static void fork_during_transfers(void) {
  enum { WORDS = 500000 };
  uint64_t *data = allocate(WORDS), *kept = fill(allocate(100), 100, 9);
  for (int round = 0; round < 3; round++) {
    MPI_Request request;
    int status;
    if (rank == 0) MPI_Irecv(data, WORDS, MPI_UINT64_T, 1, 0, WORLD, &request);
    else MPI_Isend(fill(data, WORDS, round), WORDS, MPI_UINT64_T, 0, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    pid_t child = fork();
    if (child == 0) exit(!holds(kept, 100, 9) || (rank == 1 && !holds(data, WORDS, round)));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(waitpid(child, &status, 0) == child && status == 0 && holds(data, WORDS, round));
  }
}

/* Flag 0 asks the script to black out the rail, and flag 1 says that it is back. */
static void through_an_outage(void) {
  uint64_t *data = allocate(300000);
  for (int i = 0, is_over = 0; !is_over; i++) {
    int words = lengths[i % COUNT(lengths)];
    (rank == i % 2 ? send_pattern : expect_pattern)(data, words, 1 - rank, i);
    if (rank == 0 && i == 10) raise_flag(0);
    is_over = access(flag(1), F_OK) == 0;
    MPI_Bcast(&is_over, 1, MPI_INT, 0, WORLD);
  }
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*run)(void);
  } scenarios[] = {{"lengths", lengths_both_ways}, {"huge", huge_message},        {"asleep", either_side_asleep},
                   {"stopped", stopped_receiver},  {"ahead", sender_far_ahead},   {"reverse", received_in_reverse},
                   {"pairs", all_pairs},           {"fork", fork_during_transfers}, {"outage", through_an_outage}};
  int found = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  CHECK(argc >= 3 && size == atoi(argv[1]));
  folder = argv[3];
  while (found < COUNT(scenarios) && strcmp(scenarios[found].name, argv[2])) found++;
  CHECK(found < COUNT(scenarios));
  scenarios[found].run();
  return MPI_Finalize();
}
