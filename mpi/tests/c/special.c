/* Partitioned and generalized requests, and the cancel of sends that have left. */
#include <pthread.h>

#include "check.h"

enum { PARTS = 8, EACH = 6000, TOTAL = PARTS * EACH, LONGEST = 300000 };
static MPI_Request requests[2];
static MPI_Status status;
static int out[TOTAL], in[2 * TOTAL], flag;

static void *fill_and_ready(void *partition) {
  int number = (int)(intptr_t)partition;
  for (int i = number * EACH; i < (number + 1) * EACH; i++) out[i] = i + rank;
  CHECK(!MPI_Pready(number, requests[0]));
  return NULL;
}

static void threads_fill_partitions_that_arrive_in_others(void) {
  MPI_Datatype spaced;
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
  MPI_Psend_init(out, PARTS, EACH, MPI_INT, right, 3, WORLD, MPI_INFO_NULL, requests);
  MPI_Precv_init(in, 3, TOTAL / 3, spaced, left, 3, WORLD, MPI_INFO_NULL, requests + 1);
  MPI_Type_free(&spaced);
  FAILS(MPI_ERR_REQUEST, "started", MPI_Pready(0, requests[0]));
  CHECK(!MPI_Parrived(requests[1], 0, &flag) && flag);
  for (int round = 0; round < 3; round++) {
    pthread_t threads[4];
    memset(in, 0, sizeof in);
    MPI_Startall(2, requests);
    for (intptr_t i = 0; i < 4; i++) pthread_create(threads + i, NULL, fill_and_ready, (void *)i);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    for (int i = 4 * EACH; i < TOTAL; i++) out[i] = i + rank;
    FAILS(MPI_ERR_ARG, "partition 3 is ready", MPI_Pready_list(2, (int[]){7, 3}, requests[0]));
    FAILS(MPI_ERR_ARG, "no partition 8", MPI_Pready_range(4, 8, requests[0]));
    FAILS(MPI_ERR_REQUEST, "receive", MPI_Parrived(requests[0], 0, &flag));
    CHECK(!MPI_Test(requests, &flag, &status) && !flag);
    CHECK(!MPI_Pready_list(2, (int[]){7, 4}, requests[0]) && !MPI_Pready_range(5, 6, requests[0]));
    for (flag = 0; !flag;) MPI_Parrived(requests[1], 2, &flag);
    CHECK(in[2 * TOTAL - 2] == TOTAL - 1 + left);
    CHECK(!MPI_Wait(requests + 1, &status) && says(&status, left, 3, TOTAL) && !MPI_Wait(requests, &status));
    for (int i = 0; i < TOTAL; i++) CHECK(in[2 * i] == i + left && !in[2 * i + 1]);
  }
  MPI_Request_free(requests), MPI_Request_free(requests + 1);
  FAILS(MPI_ERR_RANK, "ANY_SOURCE", MPI_Precv_init(in, 1, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_INFO_NULL, requests));
  MPI_Precv_init(in, 2, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_INFO_NULL, requests), MPI_Start(requests);
  CHECK(!MPI_Wait(requests, &status) && says(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0) && !MPI_Request_free(requests));
}

/* Each callback adds its letter. */
static char calls[16];
static int query(void *code, MPI_Status *result) {
  strcat(calls, "q");
  result->MPI_SOURCE = 5, result->MPI_TAG = 6;
  MPI_Status_set_elements(result, MPI_INT, 7);
  return (int)(intptr_t)code;
}
static int release(void *code) { return (void)code, strcat(calls, "f"), MPI_SUCCESS; }
static int cancel(void *code, int complete) { return (void)code, strcat(calls, complete ? "C" : "c"), MPI_SUCCESS; }
static void *complete(void *request) { return MPI_Grequest_complete(*(MPI_Request *)request), NULL; }

static MPI_Request generalized(intptr_t code) {
  calls[0] = 0;
  MPI_Grequest_start(query, release, cancel, (void *)code, requests);
  return requests[0];
}

static void a_generalized_request_calls_back_in_the_standards_order(void) {
  pthread_t thread;
  int index;
  MPI_Request copy = generalized(MPI_SUCCESS);
  CHECK(!MPI_Test(requests, &flag, &status) && !flag && !MPI_Cancel(requests));
  pthread_create(&thread, NULL, complete, &copy);
  CHECK(!MPI_Waitany(1, requests, &index, &status) && says(&status, 5, 6, 7) && requests[0] == MPI_REQUEST_NULL);
  CHECK(!pthread_join(thread, NULL) && !strcmp(calls, "cqf"));

  copy = generalized(MPI_SUCCESS);
  CHECK(!MPI_Request_free(requests) && !calls[0] && !MPI_Grequest_complete(copy) && !strcmp(calls, "f"));

  MPI_Grequest_complete(generalized(MPI_ERR_IO));
  FAILS(MPI_ERR_REQUEST, "already", MPI_Grequest_complete(requests[0]));
  CHECK(MPI_Request_get_status(requests[0], &flag, MPI_STATUS_IGNORE) == MPI_ERR_IO && !MPI_Cancel(requests));
  CHECK(MPI_Waitall(1, requests, &status) == MPI_ERR_IN_STATUS && status.MPI_ERROR == MPI_ERR_IO);
  CHECK(!strcmp(calls, "qCqf"));
}

static char message[LONGEST];

static void start_send(int form, int bytes, MPI_Request *request) {
  if (form == 0) MPI_Isend(message, bytes, MPI_CHAR, right, 1, WORLD, request);
  if (form == 1) MPI_Ibsend(message, bytes, MPI_CHAR, right, 1, WORLD, request);
  if (form == 2) MPI_Send_init(message, bytes, MPI_CHAR, right, 1, WORLD, request), MPI_Start(request);
}

/* The cancel goes through a copy of the handle, as in a wrapper. */
static int cancels(MPI_Request *request) {
  MPI_Request copy = *request;
  CHECK(!MPI_Cancel(&copy) && !MPI_Wait(request, &status) && !MPI_Test_cancelled(&status, &flag));
  if (*request != MPI_REQUEST_NULL) MPI_Request_free(request);
  return flag;
}

static void a_send_is_cancelled_unless_it_has_matched(int form, int bytes) {
  static char room[LONGEST];
  start_send(form, 2, requests), start_send(form, bytes, requests + 1);
  MPI_Barrier(WORLD);
  CHECK(cancels(requests + 1));
  MPI_Barrier(WORLD);
  CHECK(!MPI_Recv(room, LONGEST, MPI_CHAR, left, 1, WORLD, &status) && count_of(&status, MPI_CHAR) == 2);
  CHECK(!MPI_Iprobe(left, 1, WORLD, &flag, &status) && !flag);
  MPI_Barrier(WORLD);
  CHECK(!cancels(requests));
}

/* They pass the sender's credit, so some are flowing or fetched ahead of their match. */
static void each_of_a_burst_of_sends_is_cancelled(void) {
  MPI_Request burst[12];
  for (int i = 0; i < 12; i++) start_send(0, 250000, burst + i);
  for (int i = 0; i < 12; i++) CHECK(cancels(burst + i * 5 % 12));
  MPI_Barrier(WORLD);
  CHECK(!MPI_Iprobe(left, 1, WORLD, &flag, &status) && !flag);
}

static void the_cancel_of_a_send_to_oneself_shows_at_once(void) {
  MPI_Issend(NULL, 0, MPI_INT, rank, 5, WORLD, requests), MPI_Probe(rank, 5, WORLD, &status);
  CHECK(!MPI_Cancel(requests) && !MPI_Test(requests, &flag, &status) && flag);
  CHECK(!MPI_Test_cancelled(&status, &flag) && flag);
}

static void a_cancel_that_races_cancels_or_delivers_never_both(void) {
  int sent = 0, received = 0, expected;
  for (int i = 1; i <= 300; i++) {
    MPI_Request receive;
    MPI_Irecv(in, 1, MPI_INT, left, 2, WORLD, &receive);
    MPI_Isend(&i, 1, MPI_INT, right, 2, WORLD, requests);
    if (!cancels(requests)) sent += i;
    if (!cancels(&receive)) received += in[0];
  }
  MPI_Sendrecv(&sent, 1, MPI_INT, right, 4, &expected, 1, MPI_INT, left, 4, WORLD, &status);
  CHECK(received == expected);
}

static void run(void) {
  int sizes[] = {0, 8, 5000, 20000, 250000, LONGEST};
  void *address;
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  threads_fill_partitions_that_arrive_in_others();
  a_generalized_request_calls_back_in_the_standards_order();
  MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
  for (int i = 0; i < 18; i++) a_send_is_cancelled_unless_it_has_matched(i / 6, sizes[i % 6]);
  MPI_Buffer_detach(&address, &flag);
  each_of_a_burst_of_sends_is_cancelled();
  the_cancel_of_a_send_to_oneself_shows_at_once();
  a_cancel_that_races_cancels_or_delivers_never_both();
}
