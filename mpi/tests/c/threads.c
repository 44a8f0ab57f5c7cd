/* Threads make, use and free handles at once, while another is blocked in a receive. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 100 };
static MPI_Comm comms[THREADS];

static void *churn(void *own) {
  int number = (int)((MPI_Comm *)own - comms), flag;
  CHECK(!MPI_Is_thread_main(&flag) && !flag);
  for (int round = 0; round < ROUNDS; round++) {
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    int out = number * ROUNDS + round, in[2];
    MPI_Comm_split(comms[number], 0, -rank, &comm);
    MPI_Type_contiguous(1, MPI_INT, &type), MPI_Type_commit(&type);
    MPI_Irecv(in, 1, type, size - 1 - left, 0, comm, requests);
    MPI_Issend(&out, 1, type, size - 1 - right, 0, comm, requests + 1);
    MPI_Isendrecv(&out, 1, type, right, number, in + 1, 1, type, MPI_ANY_SOURCE, number, WORLD, requests + 2);
    MPI_Type_free(&type), MPI_Comm_free(&comm);
    MPI_Waitall(3, requests, statuses);
    CHECK(in[0] == out && says(statuses, size - 1 - left, 0, 1) && in[1] == out && says(statuses + 2, left, number, 1));
  }
  return NULL;
}

static void *block(void *word) {
  MPI_Recv(word, 1, MPI_INT, rank, THREADS, WORLD, MPI_STATUS_IGNORE);
  return NULL;
}

static void run(void) {
  pthread_t blocked, threads[THREADS];
  int word = 0;
  pthread_create(&blocked, NULL, block, &word);
  for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, comms + i), pthread_create(threads + i, NULL, churn, comms + i);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  MPI_Send(&size, 1, MPI_INT, rank, THREADS, WORLD);
  pthread_join(blocked, NULL);
  CHECK(word == size);
}
