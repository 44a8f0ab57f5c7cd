/* What the test programs share. Each defines `run`, which every rank calls between init and finalize. */
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(truth) ((truth) ? (void)0 : fail(__FILE__, __LINE__, #truth, ""))
/* The call returns a code of the class, whose string holds the words. */
#define FAILS(class, words, call) check_failure(__FILE__, __LINE__, class, words, call)

int rank, size, left, right;

static void fail(const char *file, int line, const char *what, const char *detail) {
  fprintf(stderr, "%s:%d: rank %d: failed: %s %s\n", file, line, rank, what, detail);
  exit(1);
}

static inline void check_failure(const char *file, int line, int expected, const char *words, int code) {
  char text[MPI_MAX_ERROR_STRING];
  int class, length;
  MPI_Error_class(code, &class);
  MPI_Error_string(code, text, &length);
  if (class != expected) fail(file, line, "another class:", text);
  if (!strstr(text, words) || length != (int)strlen(text)) fail(file, line, "another string:", text);
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
  int count;
  MPI_Get_count(status, type, &count);
  return count;
}

static inline int says(const MPI_Status *status, int source, int tag, int ints) {
  return status->MPI_SOURCE == source && status->MPI_TAG == tag && count_of(status, MPI_INT) == ints;
}

#ifndef OWN_MAIN
static void run(void);

int main(int argc, char **argv) {
  int provided, flag;
  CHECK(!MPI_Initialized(&flag) && !flag);
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  CHECK(provided == MPI_THREAD_MULTIPLE);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  left = (rank + size - 1) % size, right = (rank + 1) % size;
  run();
  CHECK(!MPI_Finalized(&flag) && !flag);
  CHECK(!MPI_Finalize());
  CHECK(!MPI_Finalized(&flag) && flag && !MPI_Initialized(&flag) && flag);
  printf("passed as one of %d\n", size);
  return 0;
}
#endif
