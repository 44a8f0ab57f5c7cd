/* Requests that a program cancels or frees, and what becomes of their messages. */
#define OWN_MAIN
#include "check.h"

enum { LONG = 1 << 20, MIDDLE = 16 << 10 };
static char out[LONG], in[LONG];

static int was_cancelled(MPI_Request *request) {
  MPI_Status status;
  int flag;
  MPI_Wait(request, &status), MPI_Test_cancelled(&status, &flag);
  return flag;
}

static void the_send_of_a_cancelled_exchange_goes_on(void) {
  MPI_Request request;
  MPI_Status status;
  char never;
  MPI_Isendrecv(out, LONG, MPI_CHAR, right, 1, &never, 1, MPI_CHAR, left, 2, WORLD, &request);
  MPI_Cancel(&request), MPI_Barrier(WORLD);
  MPI_Recv(in, LONG, MPI_CHAR, left, 1, WORLD, &status);
  CHECK(count_of(&status, MPI_CHAR) == LONG && was_cancelled(&request));
}

static void a_send_that_was_looked_at_can_be_cancelled(void) {
  MPI_Request request;
  int flag;
  MPI_Send_init(out, MIDDLE, MPI_CHAR, right, 3, WORLD, &request), MPI_Start(&request);
  for (int i = 0; i < 100; i++) MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
  MPI_Cancel(&request);
  CHECK(was_cancelled(&request) && !MPI_Request_free(&request));
}

int main(int argc, char **argv) {
  MPI_Request request;
  MPI_Init(&argc, &argv), MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
  left = (rank + size - 1) % size, right = (rank + 1) % size;
  the_send_of_a_cancelled_exchange_goes_on();
  a_send_that_was_looked_at_can_be_cancelled();

  /* Finalize finishes the pair that matches, and waits for neither of the others. */
  memset(out, 7, LONG), memset(in, 0, LONG);
  MPI_Irecv(in, LONG, MPI_CHAR, left, 4, WORLD, &request), MPI_Request_free(&request);
  MPI_Irecv(NULL, 0, MPI_CHAR, left, 5, WORLD, &request), MPI_Request_free(&request);
  MPI_Isend(out, LONG, MPI_CHAR, right, 6, WORLD, &request), MPI_Request_free(&request);
  MPI_Isend(out, LONG, MPI_CHAR, right, 4, WORLD, &request), MPI_Request_free(&request);
  CHECK(!MPI_Finalize() && !memcmp(in, out, LONG));
  printf("passed as one of %d\n", size);
}
