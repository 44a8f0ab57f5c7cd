/* Bad arguments get their class and a string that names the cause, through the right handler. */
#include "check.h"

static int data[4], flag, number;
static MPI_Request request;
static MPI_Status status;

static void bad_message_arguments(void) {
  MPI_Datatype loose;
  MPI_Type_contiguous(2, MPI_INT, &loose);
  FAILS(MPI_ERR_RANK, "MPI_Send: the destination is rank 99", MPI_Send(data, 1, MPI_INT, 99, 0, WORLD));
  FAILS(MPI_ERR_RANK, "destination", MPI_Send(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
  FAILS(MPI_ERR_RANK, "source is rank -77", MPI_Irecv(data, 1, MPI_INT, -77, 0, WORLD, &request));
  FAILS(MPI_ERR_TAG, "tag", MPI_Send(data, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
  FAILS(MPI_ERR_TAG, "-9", MPI_Probe(0, -9, WORLD, &status));
  FAILS(MPI_ERR_COUNT, "-1", MPI_Recv(data, -1, MPI_INT, 0, 0, WORLD, &status));
  FAILS(MPI_ERR_COUNT, "MPI_Send_c", MPI_Send_c(data, LLONG_MAX, MPI_INT, 0, 0, WORLD));
  FAILS(MPI_ERR_BUFFER, "null pointer", MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
  FAILS(MPI_ERR_BUFFER, "MPI_IN_PLACE", MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD));
  FAILS(MPI_ERR_TYPE, "null handle", MPI_Send(data, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
  FAILS(MPI_ERR_TYPE, "MPI_Type_commit", MPI_Send(data, 1, loose, 0, 0, WORLD));
  FAILS(MPI_ERR_ARG, "`request`", MPI_Isend(data, 1, MPI_INT, 0, 0, WORLD, NULL));
  FAILS(MPI_ERR_ARG, "`requests`", MPI_Waitall(1, NULL, MPI_STATUSES_IGNORE));
  FAILS(MPI_ERR_ARG, "MPI_STATUS_IGNORE", MPI_Get_count(MPI_STATUS_IGNORE, MPI_INT, &number));
  FAILS(MPI_ERR_RANK, "source", MPI_Sendrecv(data, 1, MPI_INT, rank, 0, data + 1, 1, MPI_INT, size, 0, WORLD, &status));
  CHECK(!MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, &status) && !flag);
  MPI_Type_free(&loose);
}

static void other_bad_arguments(void) {
  MPI_Comm comm = WORLD;
  MPI_Datatype type = MPI_INT;
  MPI_Op op = MPI_SUM;
  MPI_Group group;
  MPI_File file;
  void *memory;
  FAILS(MPI_ERR_ROOT, "root", MPI_Bcast(data, 1, MPI_INT, size, WORLD));
  FAILS(MPI_ERR_OP, "MPI_FLOAT", MPI_Allreduce(data, data + 1, 1, MPI_FLOAT, MPI_BAND, WORLD));
  FAILS(MPI_ERR_OP, "windows", MPI_Allreduce(data, data + 1, 1, MPI_INT, MPI_REPLACE, WORLD));
  FAILS(MPI_ERR_BUFFER, "MPI_IN_PLACE", MPI_Allreduce(data, data, 1, MPI_INT, MPI_SUM, WORLD));
  FAILS(MPI_ERR_ARG, "color", MPI_Comm_split(WORLD, -5, 0, &comm));
  FAILS(MPI_ERR_COMM, "predefined", MPI_Comm_free(&comm));
  FAILS(MPI_ERR_TYPE, "predefined", MPI_Type_free(&type));
  FAILS(MPI_ERR_OP, "predefined", MPI_Op_free(&op));
  FAILS(MPI_ERR_KEYVAL, "predefined", MPI_Comm_set_attr(WORLD, MPI_TAG_UB, data));
  FAILS(MPI_ERR_INFO_KEY, "0 bytes", MPI_Info_delete(MPI_INFO_ENV, ""));
  FAILS(MPI_ERR_INFO_NOKEY, "absent", MPI_Info_delete(MPI_INFO_ENV, "absent"));
  FAILS(MPI_ERR_RANK, "rank", MPI_Group_incl(MPI_GROUP_EMPTY, 1, &size, &group));
  FAILS(MPI_ERR_NO_MEM, "", MPI_Alloc_mem((MPI_Aint)1 << 62, MPI_INFO_NULL, &memory));
  FAILS(MPI_ERR_BASE, "MPI_Free_mem", MPI_Free_mem(data));
  FAILS(MPI_ERR_TRUNCATE, "pass the end", (number = 1, MPI_Pack(data, 1, MPI_INT, data + 1, 4, &number, WORLD)));
  FAILS(MPI_ERR_OTHER, "already", MPI_Init(NULL, NULL));
  FAILS(MPI_ERR_UNSUPPORTED_OPERATION, "MPI_File_open", MPI_File_open(WORLD, "x", 0, MPI_INFO_NULL, &file));
}

static void stale_and_garbage_handles(void) {
  MPI_Comm comm, stale;
  MPI_Comm_dup(MPI_COMM_SELF, &comm), stale = comm, MPI_Comm_free(&comm);
  for (int i = 0; i < 500; i++) {
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    FAILS(MPI_ERR_COMM, "freed", MPI_Barrier(stale));
    MPI_Comm_free(&comm);
  }
  /* More than have a shortcut: each keeps its own identity, whichever others go. */
  static MPI_Comm many[600];
  for (int i = 0; i < 600; i++) MPI_Comm_dup(i % 3 ? MPI_COMM_SELF : WORLD, many + i);
  for (int i = 0; i < 600; i++) {
    CHECK(!MPI_Comm_size(many[i], &number) && number == (i % 3 ? 1 : size));
    stale = many[i], MPI_Comm_free(many + i);
    FAILS(MPI_ERR_COMM, "freed", MPI_Comm_size(stale, &number));
  }
  MPI_Irecv(data, 1, MPI_INT, rank, 0, WORLD, &request);
  MPI_Request ended = request;
  FAILS(MPI_ERR_REQUEST, "persistent", MPI_Start(&request));
  MPI_Cancel(&request), MPI_Wait(&request, &status);
  FAILS(MPI_ERR_REQUEST, "unknown", MPI_Wait(&ended, &status));
  FAILS(MPI_ERR_REQUEST, "null handle", MPI_Request_free(&request));
  FAILS(MPI_ERR_COMM, "not a valid", MPI_Barrier(MPI_Comm_fromint(MPI_Type_toint(MPI_INT))));
  unsigned bits = 0;
  for (int i = 0; i < 2000; i++, bits = bits * 1664525 + 1013904223) {
    MPI_Message message = MPI_Message_fromint((int)bits);
    request = MPI_Request_fromint((int)bits);
    FAILS(MPI_ERR_COMM, "", MPI_Comm_size(MPI_Comm_fromint((int)bits), &number));
    FAILS(MPI_ERR_TYPE, "", MPI_Send(data, 1, MPI_Type_fromint((int)bits), 0, 0, WORLD));
    /* The handle of a send that was complete at once is a mere number of this kind. */
    if (bits >> 26 != 0x1f) FAILS(MPI_ERR_REQUEST, "", MPI_Wait(&request, &status));
    FAILS(MPI_ERR_REQUEST, "", MPI_Mrecv(data, 1, MPI_INT, &message, &status));
    FAILS(MPI_ERR_GROUP, "", MPI_Group_size(MPI_Group_fromint((int)bits), &number));
    FAILS(MPI_ERR_OP, "", MPI_Op_commutative(MPI_Op_fromint((int)bits), &flag));
    FAILS(MPI_ERR_INFO, "", MPI_Info_get_nkeys(MPI_Info_fromint((int)bits), &number));
    FAILS(MPI_ERR_ERRHANDLER, "", MPI_Comm_set_errhandler(WORLD, MPI_Errhandler_fromint((int)bits)));
    FAILS(MPI_ERR_KEYVAL, "", MPI_Comm_delete_attr(WORLD, (int)bits));
  }
}

static MPI_Comm handled_on;
static int handled_code;
static void handle(MPI_Comm *comm, int *code, ...) { handled_on = *comm, handled_code = *code; }

/* It runs while MPI_COMM_WORLD's errors are still fatal. */
static void truncation_goes_to_the_handler_of_its_communicator(void) {
  MPI_Comm parent, comm;
  MPI_Errhandler handler;
  MPI_Request requests[3];
  MPI_Status statuses[3];
  int in[3] = {0}, two[] = {7, 8};
  MPI_Comm_dup(WORLD, &parent);
  MPI_Comm_create_errhandler(handle, &handler), MPI_Comm_set_errhandler(parent, handler), MPI_Errhandler_free(&handler);
  MPI_Comm_dup(parent, &comm), MPI_Comm_free(&parent);
  FAILS(MPI_ERR_TRUNCATE, "8 bytes", MPI_Sendrecv(two, 2, MPI_INT, right, 0, in, 1, MPI_INT, left, 0, comm, &status));
  CHECK(says(&status, left, 0, 1) && in[0] == 7 && in[1] == 0 && handled_on == comm);
  for (int i = 0; i < 3; i++) MPI_Irecv(in + i, 1, MPI_INT, left, i, comm, requests + i);
  for (int i = 0; i < 3; i++) MPI_Send(two, 1 + i % 2, MPI_INT, right, i, comm);
  memset(statuses, 1, sizeof statuses);
  CHECK(MPI_Waitall(3, requests, statuses) == MPI_ERR_IN_STATUS && handled_code == statuses[1].MPI_ERROR);
  CHECK(!statuses[0].MPI_ERROR && !statuses[2].MPI_ERROR && requests[1] == MPI_REQUEST_NULL);
  FAILS(MPI_ERR_TRUNCATE, "room for 4", statuses[1].MPI_ERROR);
  MPI_Irecv(in, 0, MPI_INT, left, 0, comm, requests), MPI_Send(two, 1, MPI_INT, right, 0, comm);
  FAILS(MPI_ERR_IN_STATUS, "room for 0", MPI_Waitall(1, requests, MPI_STATUSES_IGNORE));
  FAILS(MPI_ERR_TRUNCATE, "room for 0", handled_code);

  int class, code, *last;
  MPI_Add_error_class(&class), MPI_Add_error_code(class, &code), MPI_Add_error_string(code, "our own");
  CHECK(!MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &flag) && *last == class && class > MPI_ERR_LASTCODE);
  CHECK(!MPI_Comm_call_errhandler(comm, code));
  FAILS(class, "our own", handled_code);
  CHECK(!MPI_Remove_error_string(code) && !MPI_Remove_error_code(code) && !MPI_Remove_error_class(class));

  /* Requests keep the handler of a communicator that has been freed. */
  MPI_Irecv(in, 0, MPI_INT, left, 0, comm, requests), MPI_Recv_init(in, 1, MPI_INT, left, 1, comm, requests + 1);
  for (int i = 0; i < 2; i++) MPI_Send(two, 2, MPI_INT, right, i, comm);
  MPI_Comm freed = comm;
  MPI_Start(requests + 1), MPI_Comm_free(&comm);
  for (int i = 0; i < 999; i++) MPI_Comm_dup(MPI_COMM_SELF, &comm), MPI_Comm_free(&comm);
  for (int i = 0; i < 2; i++) {
    FAILS(MPI_ERR_TRUNCATE, "8 bytes", code = MPI_Wait(requests + i, &status));
    CHECK(handled_on == freed && handled_code == code);
  }
  MPI_Request_free(requests + 1);
}

static void run(void) {
  MPI_Errhandler handler;
  truncation_goes_to_the_handler_of_its_communicator();
  FAILS(MPI_ERR_UNSUPPORTED_OPERATION, "MPI_T_init_thread", MPI_T_init_thread(MPI_THREAD_SINGLE, &number));
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  bad_message_arguments();
  other_bad_arguments();
  stale_and_garbage_handles();
  MPI_Comm_create_errhandler(handle, &handler), MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
  FAILS(MPI_ERR_COMM, "null handle", MPI_Barrier(MPI_COMM_NULL));
  CHECK(handled_on == MPI_COMM_SELF && !MPI_Barrier(WORLD));
}
