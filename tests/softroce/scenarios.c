/* Every protocol, flow control, progress in the background, and traffic for a fabric that fails. */
#include "common.h"

#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <time.h>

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

static void sleep_until_filled(const uint64_t *data, int words, int seed) {
  while (!holds(data, words, seed)) usleep(50000);
}

/* Both ranks sleep, with no call to MPI, until 4 MiB have arrived: as a message, then by a collective. */
static void in_the_background(void) {
  enum { WORDS = (4 << 20) / 8 };
  uint64_t *data = allocate(WORDS);
  MPI_Request request;
  for (int round = 0; round < 2; round++) {
    if (rank == 1) fill(data, WORDS, round);
    if (round == 1) MPI_Ibcast(data, WORDS, MPI_UINT64_T, 1, WORLD, &request);
    else if (rank == 1) MPI_Isend(data, WORDS, MPI_UINT64_T, 0, 0, WORLD, &request);
    else MPI_Irecv(data, WORDS, MPI_UINT64_T, 1, 0, WORLD, &request);
    sleep_until_filled(data, WORDS, round);
    (rank == 0 ? raise_flag : sleep_until_flag)(round);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

/* Leaves a wait the time to fall asleep. A thread that polled would then wake or run all the time. */
static void *stay_quiet(void *unused) {
  struct rusage before, after;
  sleep(4);
  clock_t start = clock();
  getrusage(RUSAGE_SELF, &before), sleep(2), getrusage(RUSAGE_SELF, &after);
  CHECK(after.ru_nvcsw - before.ru_nvcsw < 60 && clock() - start < CLOCKS_PER_SEC / 2);
  raise_flag(rank);
  return unused;
}

/* Rank 0 sleeps, and rank 1 waits for it. */
static void idle(void) {
  pthread_t watcher;
  MPI_Barrier(WORLD);
  if (rank == 0) stay_quiet(NULL), sleep_until_flag(1);
  else CHECK(!pthread_create(&watcher, NULL, stay_quiet, NULL) && !pthread_detach(watcher));
  MPI_Barrier(WORLD);
}

/* Both ranks send every length at once, round after round, with one tag: a message that is lost, doubled or
 * late has the wrong bytes. Flag 0 says that it has begun, and flag 1 ends it. */
static void two_way_traffic(void) {
  enum { KINDS = COUNT(lengths) };
  uint64_t *out[KINDS], *in[KINDS];
  int words[KINDS];
  MPI_Request requests[2 * KINDS];
  MPI_Status statuses[2 * KINDS];
  double last = 0, longest = 0;
  for (int i = 0; i < KINDS; i++) {
    words[i] = lengths[i] < 40000 ? lengths[i] : 40000;
    out[i] = allocate(words[i]), in[i] = allocate(words[i]);
  }
  for (int round = 0, is_over = 0; !is_over; round++) {
    for (int i = 0; i < KINDS; i++) {
      MPI_Irecv(in[i], words[i], MPI_UINT64_T, 1 - rank, 0, WORLD, &requests[i]);
      fill(out[i], words[i], 2 * (round * KINDS + i) + rank);
      MPI_Isend(out[i], words[i], MPI_UINT64_T, 1 - rank, 0, WORLD, &requests[KINDS + i]);
    }
    MPI_Waitall(2 * KINDS, requests, statuses);
    for (int i = 0, count; i < KINDS; i++) {
      MPI_Get_count(&statuses[i], MPI_UINT64_T, &count);
      CHECK(count == words[i] && holds(in[i], count, 2 * (round * KINDS + i) + 1 - rank));
    }
    double now = MPI_Wtime();
    if (round > 3 && now - last > longest) longest = now - last;
    last = now;
    if (rank == 0 && round == 3) raise_flag(0);
    is_over = rank == 0 && access(flag(1), F_OK) == 0;
    MPI_Bcast(&is_over, 1, MPI_INT, 0, WORLD);
  }
  if (rank == 0) printf("the longest round took %.2f s\n", longest);
}

int main(int argc, char **argv) {
  static const struct scenario scenarios[] = {
      {"lengths", lengths_both_ways}, {"huge", huge_message},            {"asleep", either_side_asleep},
      {"stopped", stopped_receiver},  {"ahead", sender_far_ahead},       {"reverse", received_in_reverse},
      {"pairs", all_pairs},           {"background", in_the_background}, {"idle", idle},
      {"traffic", two_way_traffic}};
  return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
