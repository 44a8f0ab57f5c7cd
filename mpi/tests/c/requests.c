/* The wait, test and get-status families, persistent requests, cancel, and statuses. */
#include "check.h"

static int in[4], indices[4], flag, found;
static MPI_Request requests[4];
static MPI_Status status, statuses[4];

static void send(int tag) { MPI_Send(&tag, 1, MPI_INT, right, tag, WORLD); }
static int is_empty(MPI_Status *s) { return says(s, MPI_ANY_SOURCE, MPI_ANY_TAG, 0) && s->MPI_ERROR == MPI_SUCCESS; }

/* A null request, a plain receive, an inactive persistent request and an active one. */
static void post(void) {
  requests[0] = MPI_REQUEST_NULL;
  MPI_Irecv(in + 1, 1, MPI_INT, left, 1, WORLD, requests + 1);
  MPI_Recv_init(in + 2, 1, MPI_INT, left, 2, WORLD, requests + 2);
  MPI_Recv_init(in + 3, 1, MPI_INT, MPI_ANY_SOURCE, 3, WORLD, requests + 3);
  MPI_Startall(1, requests + 3);
  memset(statuses, 1, sizeof statuses);
  CHECK(!MPI_Testall(4, requests, &flag, statuses) && !flag);
  CHECK(!MPI_Testany(4, requests, &found, &flag, &status) && !flag && found == MPI_UNDEFINED);
  CHECK(!MPI_Testsome(4, requests, &found, indices, statuses) && found == 0);
  MPI_Barrier(WORLD);
}

static void none_is_active(void) {
  CHECK(requests[1] == MPI_REQUEST_NULL && in[1] == 1 && in[3] == 3);
  memset(&status, 1, sizeof status);
  CHECK(!MPI_Waitany(4, requests, &found, &status) && found == MPI_UNDEFINED && is_empty(&status));
  CHECK(!MPI_Testany(4, requests, &found, &flag, &status) && flag && found == MPI_UNDEFINED);
  CHECK(!MPI_Waitsome(4, requests, &found, indices, statuses) && found == MPI_UNDEFINED);
  CHECK(!MPI_Waitall(0, NULL, NULL));
  MPI_Request_free(requests + 2), MPI_Request_free(requests + 3);
  CHECK(requests[3] == MPI_REQUEST_NULL);
  memset(in, 0, sizeof in);
}

static void all_ends_every_request_or_none(int by_test) {
  post();
  send(1);
  do MPI_Request_get_status(requests[1], &flag, &status); while (!flag);
  CHECK(says(&status, left, 1, 1));
  CHECK(!MPI_Testall(4, requests, &flag, statuses) && !flag && requests[1] != MPI_REQUEST_NULL);
  MPI_Barrier(WORLD);
  send(3);
  if (by_test) {
    do MPI_Request_get_status_all(4, requests, &flag, statuses); while (!flag);
    CHECK(!MPI_Testall(4, requests, &flag, statuses) && flag);
  } else MPI_Waitall(4, requests, statuses);
  CHECK(is_empty(statuses) && says(statuses + 1, left, 1, 1) && is_empty(statuses + 2) && says(statuses + 3, left, 3, 1));
  none_is_active();
}

static void any_and_some_end_only_what_is_complete(int form) {
  post();
  for (int tag = 3; tag > 0; tag -= 2) {
    send(tag);
    do MPI_Request_get_status_any(4, requests, &found, &flag, &status); while (form % 2 && !flag);
    if (form % 2) CHECK(found == tag && !MPI_Request_get_status_some(4, requests, &found, indices, statuses) && found == 1);
    found = flag = 1, indices[0] = -1;
    if (form == 0) MPI_Waitany(4, requests, indices, statuses);
    if (form == 1) MPI_Testany(4, requests, indices, &flag, statuses);
    if (form == 2) MPI_Waitsome(4, requests, &found, indices, statuses);
    if (form == 3) MPI_Testsome(4, requests, &found, indices, statuses);
    CHECK(flag && found == 1 && indices[0] == tag && says(statuses, left, tag, 1));
    MPI_Barrier(WORLD);
  }
  none_is_active();
}

static void a_complete_request_starves_no_other(int form) {
  in[0] = -1;
  MPI_Irecv(in, 1, MPI_INT, left, 9, WORLD, requests + 1);
  MPI_Barrier(WORLD), send(9);
  double start = MPI_Wtime();
  for (found = 0; found < 2;) {
    CHECK(MPI_Wtime() - start < 20);
    MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, requests);
    if (form == 0) MPI_Waitsome(2, requests, &found, indices, statuses);
    if (form == 1) MPI_Testsome(2, requests, &found, indices, statuses);
    if (form == 2) MPI_Request_get_status_some(2, requests, &found, indices, statuses);
  }
  CHECK(in[0] == 9 && says(statuses + 1, left, 9, 1) && !MPI_Waitall(2, requests, statuses));
}

static void a_persistent_request_runs_again_with_new_data(void) {
  int value = 0;
  MPI_Send_init(&value, 1, MPI_INT, right, 0, WORLD, requests);
  MPI_Recv_init(in, 1, MPI_INT, left, 0, WORLD, requests + 1);
  for (value = 0; value < 100; value++) {
    MPI_Startall(2, requests);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(in[0] == value);
  }
  MPI_Request_free(requests), MPI_Request_free(requests + 1);
}

static void unmatched_operations_can_be_cancelled(void) {
  MPI_Irecv(in, 1, MPI_INT, left, 8, WORLD, requests);
  MPI_Issend(in + 1, 1, MPI_INT, right, 9, WORLD, requests + 1);
  MPI_Recv_init(in + 2, 1, MPI_INT, left, 8, WORLD, requests + 2);
  MPI_Start(requests + 2);
  for (int i = 0; i < 3; i++) MPI_Cancel(requests + i);
  MPI_Waitall(3, requests, statuses);
  for (int i = 0; i < 3; i++) CHECK(!MPI_Test_cancelled(statuses + i, &flag) && flag);
  MPI_Barrier(WORLD);
  CHECK(!MPI_Iprobe(left, 9, WORLD, &flag, &status) && !flag);
  MPI_Start(requests + 2);
  send(8);
  MPI_Wait(requests + 2, &status);
  CHECK(in[2] == 8 && !MPI_Test_cancelled(&status, &flag) && !flag);
  MPI_Request_free(requests + 2);
}

static void a_freed_request_still_delivers(void) {
  static const int value = 42;
  MPI_Issend(&value, 1, MPI_INT, right, 4, WORLD, requests);
  MPI_Request_free(requests);
  MPI_Recv(in, 1, MPI_INT, left, 4, WORLD, &status);
  CHECK(in[0] == 42 && requests[0] == MPI_REQUEST_NULL);
}

static void a_status_holds_large_counts(void) {
  MPI_Count large;
  MPI_Status_set_cancelled(&status, 1);
  MPI_Status_set_elements_c(&status, MPI_INT, 5000000000);
  MPI_Status_set_source(&status, 7), MPI_Status_set_tag(&status, 8), MPI_Status_set_error(&status, 9);
  CHECK(says(&status, 7, 8, MPI_UNDEFINED) && !MPI_Status_get_error(&status, &found) && found == 9);
  CHECK(!MPI_Get_count_c(&status, MPI_DOUBLE, &large) && large == 2500000000);
  CHECK(!MPI_Test_cancelled(&status, &flag) && flag);
}

static void run(void) {
  for (int form = 0; form < 2; form++) all_ends_every_request_or_none(form);
  for (int form = 0; form < 4; form++) any_and_some_end_only_what_is_complete(form);
  for (int form = 0; form < 3; form++) a_complete_request_starves_no_other(form);
  a_persistent_request_runs_again_with_new_data();
  unmatched_operations_can_be_cancelled();
  a_freed_request_still_delivers();
  a_status_holds_large_counts();
}
