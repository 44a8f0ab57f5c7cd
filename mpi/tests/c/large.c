/* Messages past 2 GiB and past 4 GiB. Only the receiver needs that much memory: the rest is never written. */
#include "check.h"

enum { STEP = 1000003 };

static char mark(MPI_Count at) { return (char)(at / STEP % 100 + 1); }

static void travels(char *memory, MPI_Count bytes, MPI_Count count, MPI_Datatype type) {
  MPI_Status status;
  MPI_Count number;
  for (MPI_Count at = 0; at <= bytes; at += STEP) memory[at] = rank == 0 ? mark(at) : -1;
  memory[bytes - 1] = rank == 0 ? 77 : -1, memory[bytes] = (char)rank;
  if (rank == 0) CHECK(!MPI_Send_c(memory, count, type, 1, 0, WORLD));
  if (rank == 0) return;
  CHECK(!MPI_Probe(0, 0, WORLD, &status) && count_of(&status, MPI_CHAR) == MPI_UNDEFINED);
  CHECK(!MPI_Recv_c(memory, bytes + 1, MPI_CHAR, 0, 0, WORLD, &status));
  CHECK(!MPI_Get_count_c(&status, type, &number) && number == count);
  CHECK(!MPI_Get_elements_c(&status, type, &number) && number == bytes);
  for (MPI_Count at = 0; at < bytes; at += STEP) CHECK(memory[at] == mark(at));
  CHECK(memory[bytes - 1] == 77 && memory[bytes] == 1);
}

static void run(void) {
  MPI_Count two = (1LL << 31) + 5, four = (1LL << 32) + 5;
  char *memory = calloc(four + 1, 1);
  MPI_Datatype pieces;
  CHECK(memory);
  travels(memory, two, two, MPI_CHAR);
  /* The middle piece repeats the byte before it, so that the type has to be packed. */
  MPI_Type_indexed_c(3, (MPI_Count[]){four - 3, 1, 2}, (MPI_Count[]){0, four - 4, four - 2}, MPI_CHAR, &pieces);
  MPI_Type_commit(&pieces);
  travels(memory, four, 1, pieces);
}
