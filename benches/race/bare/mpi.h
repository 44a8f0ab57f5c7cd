/* The unavoidable work of race's cells, under MPI's names so that workloads.c times and checks it like a library.
 *
 * It has no matching, flow control, checks or threads, and serves only the calls of `p2p`, `datatypes`, `collectives`
 * and `crowded`, in their order. All data is doubles. Private memory can only cross by one copy in and one out.
 * BARE_RANKS gives the ranks. With BARE_STREAM, long copies into shared memory go past the caches.
 */
#include <immintrin.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "moves.h"

typedef int MPI_Comm, MPI_Request;
/* Blocks of `length` doubles at `places`. */
typedef const struct layout { int count, length, *places; } *MPI_Datatype;
#define MPI_DOUBLE ((MPI_Datatype)0)
#define MPI_BYTE MPI_DOUBLE
#define MPI_INT ((MPI_Datatype)1)
enum { MPI_COMM_WORLD, MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE, MPI_ANY_SOURCE, MPI_SUM, MPI_ORDER_C };

#define MPI_Init(argc, argv) start(atoi(getenv("BARE_RANKS")), getenv("BARE_STREAM") != NULL)
#define MPI_Comm_rank(comm, rank) (*(rank) = me)
#define MPI_Comm_size(comm, size) (*(size) = all)
#define MPI_Abort(comm, code) exit(code)
#define MPI_Barrier(comm) barrier_of_all()
#define MPI_Comm_split(comm, color, key, part) (*(part) = comm, barrier_of_all())
#define MPI_Comm_free(comm) (void)(comm)
#define MPI_Type_commit(type) (void)0
#define MPI_Type_free(type) (void)0
#define MPI_Wait(request, status) (void)0
#define MPI_Iallreduce(in, out, n, type, op, comm, request) MPI_Allreduce(in, out, n, type, op, comm)

static int MPI_Finalize(void) {
  int status, failed = 0;
  while (wait(&status) > 0) failed |= status;
  return failed != 0;
}

static double MPI_Wtime(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

static void MPI_Type_create_indexed_block(int count, int length, int *places, MPI_Datatype of, MPI_Datatype *type) {
  *type = memcpy(malloc(sizeof **type), &(struct layout){count, length, places}, sizeof **type);
}
static void MPI_Type_vector(int count, int length, int stride, MPI_Datatype of, MPI_Datatype *type) {
  int *places = malloc(count * sizeof *places);
  for (int i = 0; i < count; i++) places[i] = i * stride;
  MPI_Type_create_indexed_block(count, length, places, of, type);
}
#define MPI_Type_create_subarray(axes, whole, part, corner, order, of, type) \
  MPI_Type_vector(part[0] * part[1], part[2], whole[2], of, type)

/* Packs or unpacks `n` doubles of a layout, from the double `at`. */
INLINE void walk(MPI_Datatype type, double *items, size_t at, double *packed, size_t n, int packs) {
#define BLOCKS(LENGTH)                                                                                       \
  case LENGTH:                                                                                               \
    for (int *place = type->places + at / LENGTH, *end = place + n / LENGTH; place < end; packed += LENGTH) \
      packs ? memcpy(packed, items + *place++, 8 * LENGTH) : memcpy(items + *place++, packed, 8 * LENGTH);   \
    break;
  switch (type->length) { BLOCKS(1) BLOCKS(2) BLOCKS(3) }
}

/* One end of a ping-pong. A short message and its reply share a line, and a long one's reply overwrites it. */
INLINE void pass(double *data, size_t n, MPI_Datatype type, int sends) {
  static long marks[2], pieces;
  struct note *note = shared->mail + (me ^ !sends);
  long *mark = marks + sends;
  if (!type && n <= NOTE) {
    if (sends) few(note->data, data, n), STORE(note->mark, ++*mark);
    else AWAIT(note->mark, ++*mark), few(data, note->data, n);
    return;
  }
  if (type) n = (size_t)type->count * type->length;
  size_t piece = type ? 768 : piece_of(n), in_room = ROOM / piece;
  for (size_t at = 0, number = 0; at < n; at += piece, number++, pieces++) {
    double *room = shared->room[0][0] + number % in_room * piece;
    size_t part = LEAST(piece, n - at);
    if (sends) {
      if (number >= in_room) AWAIT(shared->taken.mark, pieces + 1 - (long)in_room);
      type ? walk(type, data, at, room, part, 1) : put(room, data + at, part, number >= in_room);
      STORE(note->mark, ++*mark);
    } else {
      AWAIT(note->mark, ++*mark);
      type ? walk(type, data, at, room, part, 0) : get(data + at, room, part, n);
      if (n > in_room * piece) STORE(shared->taken.mark, pieces + 1);
    }
  }
}
#define MPI_Send(data, n, type, to, tag, comm) pass(data, n, type, 1)
#define MPI_Recv(data, n, type, from, tag, comm, status) pass(data, n, type, 0)

/* A stream: the receiver answers each window before the next starts. */
static double *posted_rooms[SLOTS];
static size_t posted_count, posted_doubles;
static long streamed;

INLINE double *payload(struct note *note, size_t n) {
  return n <= NOTE ? note->data : shared->room[1][0] + streamed % (ROOM / (n + 8)) * ((n + 7) & -8);
}
INLINE void MPI_Isend(double *data, size_t n, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
  struct note *note = shared->slots + ++streamed % SLOTS;
  n <= NOTE ? few(note->data, data, n) : put(payload(note, n), data, n, 1);
  STORE(note->mark, streamed);
}
#define MPI_Irecv(data, n, type, from, tag, comm, request) (posted_rooms[posted_count++] = data, posted_doubles = n)
static void MPI_Waitall(int count, MPI_Request *requests, int statuses) {
  for (size_t i = 0, n = posted_doubles; i < posted_count; i++) {
    struct note *note = shared->slots + ++streamed % SLOTS;
    AWAIT(note->mark, streamed);
    n <= NOTE ? few(posted_rooms[i], note->data, n) : get(posted_rooms[i], payload(note, n), n, n);
  }
  posted_count = 0;
}

static void MPI_Sendrecv(double *in, int n, MPI_Datatype t, int to, int tag, double *out, int m, MPI_Datatype u, int from,
                         int other_tag, MPI_Comm comm, int status) {
  if (all == 2) return cross(in, n, out, n, NULL);
  show(in, n);
  memcpy(out, shown(from), 8 * n);
}

static void MPI_Bcast(void *data, int n, MPI_Datatype type, int root, MPI_Comm comm) {
  if (type != MPI_INT) return cross(data, me == root ? n : 0, data, me == root ? 0 : n, NULL);
  if (me == root) shared->number = *(int *)data;
  barrier_of_all(), *(int *)data = shared->number, barrier_of_all();
}

static void MPI_Allreduce(double *in, double *out, int n, MPI_Datatype type, int op, MPI_Comm comm) {
  if (all == 2) return cross(in, n, out, n, in);
  /* Each rank adds up all of a short vector, or its share of a long one. */
  int share = n < 512 ? n : (n + all - 1) / all, first = n < 512 ? 0 : me * share;
  show(in, n);
  for (int step = 1; step < all; step++)
    add(out + first, (step == 1 ? in : out) + first, shown((me + step) % all) + first, LEAST(share, n - first));
  if (share == n) return;
  show(out + first, LEAST(share, n - first));
  for (int rank = 0; rank < all; rank++)
    if (rank != me) memcpy(out + rank * share, shown(rank), 8 * LEAST(share, n - rank * share));
}

static void MPI_Alltoall(double *in, int n, MPI_Datatype t, double *out, int m, MPI_Datatype u, MPI_Comm comm) {
  if (all == 2) return get(out + me * n, in + me * n, n, n), cross(in + !me * n, n, out + !me * n, n, NULL);
  show(in, n * all);
  for (int rank = 0; rank < all; rank++) memcpy(out + rank * n, (rank == me ? in : shown(rank)) + me * n, 8 * n);
}

#define MPI_Reduce(in, out, n, type, op, root, comm) \
  (root == me ? cross(NULL, 0, out, n, in) : cross(in, n, NULL, 0, NULL))
#define MPI_Reduce_scatter_block(in, out, n, type, op, comm) cross(in + !me * n, n, out, n, in + me * n)
#define MPI_Scan(in, out, n, type, op, comm) \
  (me ? cross(NULL, 0, out, n, in) : (cross(in, n, NULL, 0, NULL), get(out, in, n, n)))
#define MPI_Allgather(in, n, t, out, m, u, comm) (get(out + me * n, in, n, n), cross(in, n, out + !me * n, n, NULL))
#define MPI_Gather(in, n, t, out, m, u, root, comm) \
  (root == me ? get(out + me * n, in, n, n), cross(NULL, 0, out + !me * n, n, NULL) : cross(in, n, NULL, 0, NULL))
#define MPI_Scatter(in, n, t, out, m, u, root, comm) \
  (root == me ? cross(in + !me * n, n, NULL, 0, NULL), get(out, in + me * n, n, n) : cross(NULL, 0, out, n, NULL))
