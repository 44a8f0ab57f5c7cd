/* Checkpoints from C. It saves if there is none, and otherwise checks what it gets back. */
#include "check.h"

#include <mpi-ext.h>

enum { LONG = 300000, SENDS = 3 };
static int late, calls, spare[2], data[2 * LONG];

static int prepare(void *state) { return ++*(int *)state, MPIX_Checkpoint_protect("late", &late, sizeof late); }
static int count(void *state) { return *(int *)state += 10, MPI_SUCCESS; }
static int refuse(void *state) { return state ? MPI_ERR_OTHER : MPI_SUCCESS; }

static int free_a_receive(void *state) {
  MPI_Request request;
  (void)state;
  MPI_Irecv(spare + 1, 1, MPI_INT, left, 7, WORLD, &request), MPI_Request_free(&request);
  MPI_Barrier(WORLD);
  return MPI_Send(&rank, 1, MPI_INT, right, 7, WORLD);
}

static void receive_all(MPI_Comm comm) {
  static int got[LONG];
  MPI_Status status;
  for (int tag = 0; tag < SENDS; tag++) {
    MPI_Recv(got, LONG, MPI_INT, left, MPI_ANY_TAG, comm, &status);
    CHECK(says(&status, left, tag, tag == 2 ? 1 : LONG));
    for (int i = 0; i < count_of(&status, MPI_INT); i++) CHECK(got[i] == left + (tag == 1 ? 2 * i : i));
  }
}

static void save(MPI_Comm comm) {
  MPI_Request requests[2], pending;
  MPI_Datatype strided;
  MPI_Type_vector(LONG, 1, 2, MPI_INT, &strided);
  MPI_Type_commit(&strided);
  for (int i = 0; i < 2 * LONG; i++) data[i] = rank + i;
  MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
  MPI_Bsend(data, LONG, MPI_INT, right, 0, comm);
  MPI_Isend(data, 1, strided, right, 1, comm, requests);
  MPI_Issend(data, 1, MPI_INT, right, 2, comm, requests + 1);
  MPI_Type_free(&strided);

  MPIX_Checkpoint_protect("grown", data, 1);
  MPIX_Checkpoint_protect("grown", data, (rank + 1) * sizeof(int));
  MPIX_Checkpoint_protect("gone", data, 1);
  CHECK(!MPIX_Checkpoint_unprotect("gone"));
  FAILS(MPI_ERR_ARG, "no protected region", MPIX_Checkpoint_unprotect("gone"));
  FAILS(MPI_ERR_COUNT, "negative", MPIX_Checkpoint_protect("bad", data, -1));
  FAILS(MPI_ERR_BUFFER, "null", MPIX_Checkpoint_protect("bad", NULL, 1));

  MPI_Irecv(&late, 1, MPI_INT, MPI_ANY_SOURCE, 5, WORLD, &pending);
  FAILS(MPI_ERR_OTHER, "MPI_COMM_WORLD (posted receive from any rank, tag 5", MPIX_Checkpoint());
  MPI_Cancel(&pending);
  MPI_Wait(&pending, MPI_STATUS_IGNORE);
  MPI_Psend_init(data, 2, 1, MPI_INT, right, 0, WORLD, MPI_INFO_NULL, &pending);
  MPI_Start(&pending);
  FAILS(MPI_ERR_OTHER, "partitioned", MPIX_Checkpoint());
  MPI_Request partner;
  MPI_Precv_init(spare, 2, 1, MPI_INT, left, 0, WORLD, MPI_INFO_NULL, &partner);
  MPI_Start(&partner);
  MPI_Pready_range(0, 1, pending);
  MPI_Wait(&pending, MPI_STATUS_IGNORE), MPI_Wait(&partner, MPI_STATUS_IGNORE);
  MPIX_Checkpoint_hooks("test", refuse, NULL, NULL, rank == size - 1 ? &calls : NULL);
  FAILS(MPI_ERR_IO, "the hook `test` failed", MPIX_Checkpoint());

  /* A freed receive that has its message is no obstacle. */
  MPI_Irecv(spare, 1, MPI_INT, rank, 6, WORLD, &pending), MPI_Request_free(&pending);
  MPI_Send(&rank, 1, MPI_INT, rank, 6, WORLD);
  MPIX_Checkpoint_hooks("test", prepare, count, NULL, &calls);
  MPIX_Checkpoint_hooks("freeing", free_a_receive, NULL, NULL, NULL);
  CHECK(!MPIX_Checkpoint() && calls == 11);
  late = 8;
  CHECK(!MPIX_Checkpoint_start());
  late = 9;
  receive_all(comm);
  CHECK(!MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) && !MPIX_Checkpoint_wait());
}

static void run(void) {
  MPI_Comm comm;
  MPI_Request making;
  MPI_Count bytes;
  int found, restored, due;
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_idup(WORLD, &comm, &making);
  MPI_Wait(&making, MPI_STATUS_IGNORE);
  CHECK(!MPIX_Checkpoint_due(&due) && !due);
  CHECK(!MPIX_Checkpoint_size("grown", &bytes, &found) && found == !!getenv("RESTARTED"));
  MPIX_Checkpoint_protect("grown", data, bytes);
  if (found) {
    FAILS(MPI_ERR_IO, "\"late\" was saved", MPIX_Checkpoint_restore(&restored));
    MPIX_Checkpoint_protect("late", &late, sizeof late);
    MPIX_Checkpoint_hooks("test", NULL, NULL, count, &calls);
  }
  CHECK(!MPIX_Checkpoint_restore(&restored) && restored == found);
  if (restored) {
    CHECK(bytes == (rank + 1) * (int)sizeof(int) && data[rank] == 2 * rank && late == 8 && calls == 10);
    receive_all(comm);
  } else {
    save(comm);
  }
}
