/* Sends, receives and probes, around a ring. */
#include "check.h"

enum { LARGE = 300000 };
static int in[LARGE], out[LARGE];
static MPI_Status status;
static MPI_Request request;

static void fill(int count) {
  for (int i = 0; i < count; i++) in[i] = -1, out[i] = rank * LARGE + i;
}

static int came_from(const int *data, int source, int count) {
  for (int i = 0; i < count; i++)
    if (data[i] != source * LARGE + i) return 0;
  return 1;
}

static void every_mode_and_form_delivers(int count) {
  int (*blocking[])(const void *, int, MPI_Datatype, int, int, MPI_Comm) = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
  int (*others[])(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *) = {
      MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend, MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init};
  for (int form = 0; form < 12; form++) {
    MPI_Request send = MPI_REQUEST_NULL;
    fill(count);
    MPI_Irecv(in, LARGE, MPI_INT, left, form, WORLD, &request);
    MPI_Barrier(WORLD);
    if (form < 4) blocking[form](out, count, MPI_INT, right, form, WORLD);
    else others[form - 4](out, count, MPI_INT, right, form, WORLD, &send);
    if (form >= 8) MPI_Start(&send);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    CHECK((send != MPI_REQUEST_NULL) == (form >= 8));
    if (form >= 8) MPI_Request_free(&send);
    status.MPI_ERROR = 77;
    MPI_Wait(&request, &status);
    CHECK(says(&status, left, form, count) && came_from(in, left, count));
    CHECK(request == MPI_REQUEST_NULL && status.MPI_ERROR == 77);
  }
}

static void exchanges_deliver(int count) {
  for (int form = 0; form < 4; form++) {
    fill(count);
    if (form == 0) MPI_Sendrecv_c(out, count, MPI_INT, right, INT_MAX, in, LARGE, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    if (form == 1) MPI_Isendrecv(out, count, MPI_INT, right, INT_MAX, in, LARGE, MPI_INT, left, INT_MAX, WORLD, &request);
    if (form == 2) MPI_Sendrecv_replace(out, count, MPI_INT, right, INT_MAX, left, INT_MAX, WORLD, &status);
    if (form == 3) MPI_Isendrecv_replace(out, count, MPI_INT, right, INT_MAX, left, MPI_ANY_TAG, WORLD, &request);
    if (form % 2) MPI_Wait(&request, &status);
    CHECK(says(&status, left, INT_MAX, count) && came_from(form < 2 ? in : out, left, count));
  }
}

static void a_synchronous_send_waits_for_its_receive(void) {
  int flag;
  MPI_Issend(out, 1, MPI_INT, right, 1, WORLD, &request);
  MPI_Probe(left, 1, WORLD, &status);
  MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
  CHECK(!flag);
  MPI_Barrier(WORLD);
  MPI_Recv(in, 1, MPI_INT, left, 1, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void a_matched_probe_hides_its_message(int count) {
  MPI_Message first, second;
  MPI_Request sends[2];
  int flag;
  fill(count);
  MPI_Isend(out, count, MPI_INT, right, 5, WORLD, sends);
  MPI_Isend(out, 1, MPI_INT, right, 6, WORLD, sends + 1);
  MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
  CHECK(says(&status, left, 5, count));
  MPI_Mprobe(left, MPI_ANY_TAG, WORLD, &first, &status);
  CHECK(says(&status, left, 5, count));
  MPI_Iprobe(left, 5, WORLD, &flag, &status);
  CHECK(!flag);
  while (!flag) MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, &second, &status);
  MPI_Imrecv(in, 1, MPI_INT, &second, &request);
  MPI_Wait(&request, &status);
  CHECK(says(&status, left, 6, 1) && second == MPI_MESSAGE_NULL);
  MPI_Mrecv(in, LARGE, MPI_INT, &first, &status);
  CHECK(says(&status, left, 5, count) && came_from(in, left, count) && first == MPI_MESSAGE_NULL);
  MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
}

static void the_null_process_answers_at_once(void) {
  MPI_Message message;
  int flag = 1;
  MPI_Ssend(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
  MPI_Send(NULL, 0, MPI_DATATYPE_NULL, MPI_PROC_NULL, 0, WORLD);
  for (int form = 0; form < 6; form++) {
    memset(&status, 1, sizeof status);
    if (form == 0) MPI_Recv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    if (form == 1) MPI_Iprobe(MPI_PROC_NULL, 0, WORLD, &flag, &status);
    if (form == 2) MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status), flag = message == MPI_MESSAGE_NO_PROC;
    if (form == 3) MPI_Mrecv(in, 1, MPI_INT, &message, &status);
    if (form == 4) MPI_Irecv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    if (form == 5) MPI_Recv_init(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request), MPI_Start(&request);
    if (form >= 4) MPI_Test(&request, &flag, &status);
    CHECK(flag && says(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0));
  }
  MPI_Request_free(&request);
}

static void buffered_sends_keep_to_their_buffer(void) {
  enum { ROOM = sizeof out + MPI_BSEND_OVERHEAD };
  static char buffer[ROOM];
  void *address;
  int room;
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  FAILS(MPI_ERR_BUFFER, "no buffer is attached", MPI_Bsend(out, 1, MPI_INT, right, 0, comm));
  MPI_Comm_attach_buffer(comm, buffer, ROOM - 1);
  FAILS(MPI_ERR_BUFFER, "are free", MPI_Bsend(out, LARGE, MPI_INT, right, 0, comm));
  MPI_Comm_detach_buffer(comm, &address, &room);
  MPI_Buffer_attach(buffer, ROOM);
  for (int round = 0; round < 4; round++) {
    fill(LARGE);
    CHECK(!MPI_Bsend(out, LARGE, MPI_INT, right, 0, comm));
    memset(out, 0, sizeof out);
    if (round % 2) MPI_Buffer_iflush(&request);
    MPI_Recv(in, LARGE, MPI_INT, left, 0, comm, &status);
    CHECK(came_from(in, left, LARGE));
    if (round % 2) MPI_Wait(&request, &status);
    else MPI_Buffer_flush();
  }
  MPI_Buffer_detach(&address, &room);
  CHECK(address == buffer && room == ROOM);
  MPI_Comm_free(&comm);
}

static void allocated_memory_is_aligned_and_carries_messages(void) {
  MPI_Info info;
  int *memory;
  MPI_Info_create(&info);
  MPI_Info_set(info, "mpi_minimum_memory_alignment", "4096");
  MPI_Alloc_mem(sizeof out, info, &memory);
  CHECK((size_t)memory % 4096 == 0);
  fill(LARGE);
  memcpy(memory, out, sizeof out);
  MPI_Sendrecv(memory, LARGE, MPI_INT, right, 0, in, LARGE, MPI_INT, left, 0, WORLD, &status);
  CHECK(came_from(in, left, LARGE));
  MPI_Free_mem(memory);
  MPI_Info_free(&info);
}

static void run(void) {
  const int counts[] = {0, 1, 1000, LARGE};
  void *address;
  int room;
  MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
  for (int i = 0; i < 4; i++) {
    every_mode_and_form_delivers(counts[i]);
    exchanges_deliver(counts[i]);
    a_matched_probe_hides_its_message(counts[i]);
  }
  MPI_Buffer_detach(&address, &room);
  CHECK(address == MPI_BUFFER_AUTOMATIC);
  a_synchronous_send_waits_for_its_receive();
  the_null_process_answers_at_once();
  buffered_sends_keep_to_their_buffer();
  allocated_memory_is_aligned_and_carries_messages();
}
