/* The end of a communicator, a session or the world model waits for its own freed requests, and for no others. */
#define OWN_MAIN
#include "check.h"

#include <malloc.h>
#include <unistd.h>

enum { LONG = 1 << 20, ROUNDS = 20000 };
static char out[LONG], in[LONG];
static MPI_Request request;

static MPI_Comm open_session(MPI_Session *session) {
  MPI_Group group;
  MPI_Comm comm;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
  MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "freed", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Group_free(&group);
  return comm;
}

/* Rank 0 sends to rank 1, and the rank that is `late` starts well after the other. */
static void start(MPI_Comm comm, int late, int is_persistent) {
  memset(out, 7, LONG), memset(in, 0, LONG);
  if (rank == late) usleep(100000);
  if (rank == 0) (is_persistent ? MPI_Send_init : MPI_Isend)(out, LONG, MPI_CHAR, 1, 0, comm, &request);
  else (is_persistent ? MPI_Recv_init : MPI_Irecv)(in, LONG, MPI_CHAR, 0, 0, comm, &request);
  if (is_persistent) MPI_Start(&request);
}

static int has_ended(void) {
  memset(out, 0, LONG);
  return rank == 0 || !memchr(in, 0, LONG);
}

static void those_that_have_ended_take_no_room(void) {
  size_t before = mallinfo2().uordblks + mallinfo2().hblkhd;
  for (int round = 0; round < ROUNDS; round++) {
    MPI_Issend(out, 1, MPI_CHAR, 0, 0, MPI_COMM_SELF, &request), MPI_Request_free(&request);
    MPI_Recv(in, 1, MPI_CHAR, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  }
  CHECK(mallinfo2().uordblks + mallinfo2().hblkhd < before + 16 * ROUNDS);
}

int main(void) {
  MPI_Session bystander, session;
  MPI_Comm comm, other = open_session(&bystander);
  int last = -1;
  MPI_Init(NULL, NULL), MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
  MPI_Irecv(&last, 1, MPI_INT, !rank, 0, other, &request), MPI_Request_free(&request);
  those_that_have_ended_take_no_room();
  for (int form = 0; form < 4; form++) {
    MPI_Comm_dup(other, &comm), start(comm, form % 2, form / 2), MPI_Request_free(&request);
    CHECK(!MPI_Comm_disconnect(&comm) && has_ended());
    comm = open_session(&session), start(comm, form % 2, form / 2);
    MPI_Comm_free(&comm), MPI_Request_free(&request);
    CHECK(!MPI_Session_finalize(&session) && has_ended());
  }
  start(WORLD, 0, 0), MPI_Request_free(&request);
  CHECK(!MPI_Finalize() && has_ended());
  MPI_Send(&rank, 1, MPI_INT, !rank, 0, other);
  CHECK(!MPI_Session_finalize(&bystander) && last == !rank);
  printf("passed as one of %d\n", size);
}
