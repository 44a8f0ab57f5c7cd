/* Sessions, in the order with the world model that the argument spells: `i` is MPI_Init, `f` is MPI_Finalize,
   `o` and `c` open and close a session, `u` uses the open one, `0` has rank 0 alone open and close one, and `x`
   leaves what follows to a function that runs at exit. */
#define OWN_MAIN
#include "check.h"

static MPI_Session session, handled_session;
static MPI_Comm all;
static int flag, number, handled_class;
static const char *steps;

static void note(MPI_Session *owner, int *code, ...) {
  handled_session = *owner;
  MPI_Error_class(*code, &handled_class);
}

static int noted(MPI_Session owner, int class) {
  int was = handled_session == owner && handled_class == class;
  handled_class = MPI_SUCCESS;
  return was;
}

static void open_session(void) {
  MPI_Errhandler handler;
  MPI_Group group;
  MPI_Info info;
  char text[99];
  MPI_Session_create_errhandler(note, &handler);
  MPI_Info_create(&info), MPI_Info_set(info, "thread_level", "many");
  CHECK(MPI_Session_init(info, handler, &session) && noted(MPI_SESSION_NULL, MPI_ERR_INFO_VALUE));
  MPI_Info_set(info, "thread_level", "MPI_THREAD_FUNNELED");
  MPI_Info_set(info, "mpi_memory_alloc_kinds", "system, gpu:device, mpi:win_allocate:alloc_mem,mpi:other,system:other");
  CHECK(!MPI_Session_init(info, handler, &session) && !MPI_Info_free(&info));
  MPI_Session_get_info(session, &info), MPI_Info_get(info, "thread_level", 98, text, &flag);
  CHECK(flag && !strcmp(text, "MPI_THREAD_FUNNELED"));
  number = sizeof text;
  CHECK(!MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &number, text) && number == sizeof "mpi://WORLD");
  MPI_Group_from_session_pset(session, text, &group);
  CHECK(!MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_RETURN, &all));
  MPI_Comm_rank(all, &rank), MPI_Comm_size(all, &size);
  left = (rank + size - 1) % size, right = (rank + 1) % size;
  FAILS(MPI_ERR_ERRHANDLER, "another kind", MPI_Comm_set_errhandler(all, handler));
  MPI_Errhandler_free(&handler), MPI_Group_free(&group);
}

static void its_objects_name_the_supported_kinds_of_memory(void) {
  MPI_Info infos[3];
  MPI_Win win;
  char text[99];
  MPI_Win_create_dynamic(MPI_INFO_NULL, all, &win);
  MPI_Session_get_info(session, infos), MPI_Comm_get_info(all, infos + 1), MPI_Win_get_info(win, infos + 2);
  for (int i = 0; i < 3; i++) {
    MPI_Info_get(infos[i], "mpi_memory_alloc_kinds", 98, text, &flag), MPI_Info_free(infos + i);
    CHECK(flag && !strcmp(text, "system,mpi:win_allocate:alloc_mem,mpi"));
  }
  MPI_Win_free(&win);
}

static void errors_go_to_the_sessions_handler(void) {
  MPI_Group group, none;
  MPI_Info info;
  FAILS(MPI_ERR_ARG, "no process set", MPI_Group_from_session_pset(session, "mpi://MOON", &none));
  CHECK(noted(session, MPI_ERR_ARG) && none == MPI_GROUP_NULL);
  FAILS(MPI_ERR_ARG, "no process set", MPI_Session_get_pset_info(session, "mpi://MOON", &info));
  CHECK(noted(session, MPI_ERR_ARG));
  CHECK(MPI_Session_get_num_psets(session, MPI_INFO_NULL, NULL) && noted(session, MPI_ERR_ARG));
  MPI_Comm_group(all, &group);
  CHECK(MPI_Group_incl(group, 1, &size, &none) && noted(session, MPI_ERR_RANK));
  CHECK(!MPI_Session_call_errhandler(session, MPI_ERR_IO) && noted(session, MPI_ERR_IO));
  CHECK(MPI_Send(NULL, 0, MPI_INT, size, 0, all) && noted(session, MPI_SUCCESS));
}

static void buffered_sends_take_the_sessions_buffer(void) {
  static char room[sizeof(int) + MPI_BSEND_OVERHEAD], *detached;
  MPI_Request request;
  MPI_Session_attach_buffer(session, room, sizeof room);
  FAILS(MPI_ERR_BUFFER, "needs 8 bytes", MPI_Bsend(room, 8, MPI_CHAR, right, 0, all));
  CHECK(!MPI_Bsend(&rank, 1, MPI_INT, right, 0, all) && !MPI_Session_iflush_buffer(session, &request));
  CHECK(!MPI_Recv(&number, 1, MPI_INT, left, 0, all, MPI_STATUS_IGNORE) && number == left);
  CHECK(!MPI_Wait(&request, MPI_STATUS_IGNORE) && !MPI_Session_flush_buffer(session));
  CHECK(!MPI_Session_detach_buffer(session, &detached, &number) && detached == room);
}

static void two_groups_make_an_intercommunicator(void) {
  MPI_Group group, sides[2];
  MPI_Comm both;
  int first = 0, side = rank > 0;
  MPI_Comm_group(all, &group), MPI_Group_incl(group, 1, &first, sides), MPI_Group_excl(group, 1, &first, sides + 1);
  MPI_Group remote = rank == 0 || rank == size - 1 ? sides[!side] : MPI_GROUP_NULL;
  CHECK(!MPI_Intercomm_create_from_groups(sides[side], side ? size - 2 : 0, remote, side ? 0 : size - 2, "both",
                                          MPI_INFO_NULL, MPI_ERRORS_RETURN, &both));
  if (size > 1) CHECK(!MPI_Comm_remote_size(both, &number) && number == (side ? 1 : size - 1) && !MPI_Barrier(both));
}

/* The last user's end frees the buffer of a send that nobody waits for. */
static void close_session(int is_last) {
  enum { BYTES = 3 << 20 };
  static char out[BYTES], in[BYTES];
  MPI_Request request;
  if (is_last) {
    memset(out, 1, BYTES), memset(in, 0, BYTES);
    MPI_Isend(out, BYTES, MPI_CHAR, right, 1, all, &request), MPI_Request_free(&request);
    MPI_Recv(in, BYTES, MPI_CHAR, left, 1, all, MPI_STATUS_IGNORE);
  }
  CHECK(!MPI_Comm_free(&all) && !MPI_Session_finalize(&session) && session == MPI_SESSION_NULL);
  memset(out, 0, BYTES);
  CHECK(!is_last || !memchr(in, 0, BYTES));
}

static void take_steps(void) {
  for (int begun, ended; *steps; steps++) {
    MPI_Initialized(&begun), MPI_Finalized(&ended);
    MPI_Session other;
    switch (*steps) {
    case 'i': CHECK(!begun && !MPI_Init(NULL, NULL) && !MPI_Barrier(WORLD)); break;
    case 'f': CHECK(!MPI_Barrier(WORLD) && !MPI_Finalize()); break;
    case 'o': open_session(); break;
    case 'c': close_session(!begun || ended); break;
    case '0':
      if (rank == 0) CHECK(!MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &other) && !MPI_Session_finalize(&other));
      break;
    case 'x': steps++; return;
    default:
      its_objects_name_the_supported_kinds_of_memory();
      errors_go_to_the_sessions_handler();
      buffered_sends_take_the_sessions_buffer();
      two_groups_make_an_intercommunicator();
    }
  }
}

static void finish(void) {
  take_steps();
  printf("passed as one of %d\n", size);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  steps = argv[1];
  atexit(finish);
  take_steps();
  return 0;
}
