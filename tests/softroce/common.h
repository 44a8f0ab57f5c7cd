/* What the MPI jobs of scripts/softroce-test share. Each checks every byte that it receives.
 *
 *   PROGRAM RANKS SCENARIO FOLDER
 */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

static inline uint64_t word(int seed, int place) { return (seed * 0x10001ull + place + 1) * 0x9e3779b97f4a7c15; }

static inline uint64_t *fill(uint64_t *data, int words, int seed) {
  for (int i = 0; i < words; i++) data[i] = word(seed, i);
  return data;
}

static inline int holds(const uint64_t *data, int words, int seed) {
  for (int i = 0; i < words; i++)
    if (data[i] != word(seed, i)) return 0;
  return 1;
}

static inline uint64_t *allocate(int words) { return calloc(words + 1, sizeof(uint64_t)); }

static inline void send_pattern(uint64_t *data, int words, int to, int seed) {
  MPI_Send(fill(data, words, seed), words, MPI_UINT64_T, to, 0, WORLD);
}

static inline void expect_pattern(uint64_t *data, int words, int from, int seed) {
  MPI_Status status;
  int count;
  MPI_Recv(data, words, MPI_UINT64_T, from, 0, WORLD, &status);
  MPI_Get_count(&status, MPI_UINT64_T, &count);
  CHECK(count == words && holds(data, words, seed));
}

static inline const char *flag(int number) {
  static char path[4096];
  snprintf(path, sizeof path, "%s/%d", folder, number);
  return path;
}

static inline void raise_flag(int number) {
  FILE *file = fopen(flag(number), "w");
  CHECK(file && fclose(file) == 0);
}

static inline void sleep_until_flag(int number) {
  while (access(flag(number), F_OK)) usleep(20000);
}

struct scenario {
  const char *name;
  void (*run)(void);
};

static inline int run_scenario(int argc, char **argv, const struct scenario *scenarios, int count) {
  int found = 0, level;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  CHECK(argc == 4 && size == atoi(argv[1]));
  folder = argv[3];
  while (found < count && strcmp(scenarios[found].name, argv[2])) found++;
  CHECK(found < count);
  scenarios[found].run();
  return MPI_Finalize();
}
