/* Every neighbourhood collective in every form, on 6 ranks, with blocks that are short and long. */
#include "check.h"

enum { MOST = 6, LONG = 20000, NOBODY = -1 };

/* For each block that a rank receives: who sends it, and which of that rank's blocks it is. */
struct plan {
  int in, ranks[MOST], blocks[MOST];
};

#define FORMS(name, ...)                                                              \
  if (form == 0) CHECK(!MPI_Neighbor_##name(__VA_ARGS__, comm));                      \
  if (form == 1) CHECK(!MPI_Ineighbor_##name(__VA_ARGS__, comm, &request));           \
  if (form == 2) CHECK(!MPI_Neighbor_##name##_init(__VA_ARGS__, comm, MPI_INFO_NULL, &request));

static int data[MOST * LONG], into[MOST * LONG * 2];

static void exchange(MPI_Comm comm, const struct plan *plan, int call, int form, int count) {
  int own, counts[MOST], ones[MOST], forward[MOST], backward[MOST];
  MPI_Aint starts[MOST], spread[MOST];
  MPI_Datatype ints[MOST], gappy[MOST];
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm_rank(comm, &own);
  MPI_Type_vector(count, 1, 2, MPI_INT, gappy);
  MPI_Type_commit(gappy);
  for (int block = 0; block < MOST; block++) {
    counts[block] = count, ones[block] = 1, ints[block] = MPI_INT, gappy[block] = gappy[0];
    forward[block] = block * count, backward[block] = (MOST - 1 - block) * count;
    spread[block] = 2 * forward[block] * sizeof(int);
    MPI_Get_address(data + forward[block], starts + block);
  }
  for (int round = 0; round <= form / 2; round++) {
    for (int at = 0; at < MOST * count; at++) data[at] = at * 20 + own * 2 + round, into[2 * at] = into[2 * at + 1] = -1;
    switch (round ? -1 : call) {
      case 0: FORMS(allgather, data, count, MPI_INT, into, count, MPI_INT) break;
      case 1: FORMS(allgatherv, data, count, MPI_INT, into, counts, backward, MPI_INT) break;
      case 2: FORMS(alltoall, data, count, MPI_INT, into, count, MPI_INT) break;
      case 3: FORMS(alltoallv, data, counts, forward, MPI_INT, into, counts, backward, MPI_INT) break;
      case 4: FORMS(alltoallw, MPI_BOTTOM, counts, starts, ints, into, ones, spread, gappy) break;
    }
    if (form == 2) MPI_Start(&request);
    CHECK(!MPI_Wait(&request, MPI_STATUS_IGNORE));
    for (int block = 0; block < MOST; block++) {
      int from = block < plan->in ? plan->ranks[block] : NOBODY, first = call < 2 ? 0 : plan->blocks[block] * count;
      for (int at = 0; at < count; at++) {
        int got = call == 4 ? into[2 * (forward[block] + at)] : into[(call % 2 ? backward : forward)[block] + at];
        CHECK(got == (from == NOBODY ? -1 : (first + at) * 20 + from * 2 + round));
      }
    }
  }
  if (form == 2) MPI_Request_free(&request);
  MPI_Type_free(gappy);
}

static void exchanges(MPI_Comm comm, const struct plan *plan) {
  for (int call = 0; call < 5; call++) {
    for (int form = 0; form < 3; form++) exchange(comm, plan, call, form, 1 + form);
    exchange(comm, plan, call, call % 3, LONG);
  }
  MPI_Comm_free(&comm);
}

/* What goes up along an axis arrives from below, also where both neighbours are one rank. */
static void grid(const int *dims, const int *periods) {
  struct plan plan = {.in = 6};
  MPI_Comm comm;
  MPI_Cart_create(WORLD, 3, dims, periods, 1, &comm);
  for (int axis = 0; axis < 3; axis++) MPI_Cart_shift(comm, axis, 1, plan.ranks + 2 * axis, plan.ranks + 2 * axis + 1);
  for (int block = 0; block < 6; block++) {
    plan.blocks[block] = block ^ 1;
    if (plan.ranks[block] == MPI_PROC_NULL) plan.ranks[block] = NOBODY;
  }
  exchanges(comm, &plan);
}

/* Self-edges, repeated edges and a rank with none, made from a Cartesian communicator. */
static void graph(void) {
  const int index[] = {4, 7, 7, 10, 12, 12}, edges[] = {3, 0, 3, 1, 0, 4, 4, 0, 3, 0, 1, 1};
  const struct plan plans[] = {
      {4, {3, 0, 3, 1}, {0, 1, 2, 0}}, {3, {0, 4, 4}, {3, 0, 1}}, {0},
      {3, {0, 3, 0}, {0, 1, 2}},       {2, {1, 1}, {1, 2}},       {0},
  };
  MPI_Comm line, comm;
  int own;
  MPI_Cart_create(WORLD, 1, &size, (int[]){0}, 0, &line);
  MPI_Graph_create(line, 6, index, edges, 1, &comm);
  MPI_Comm_rank(comm, &own);
  exchanges(comm, plans + own);
  const int *list = plans[rank].ranks, degree = plans[rank].in;
  MPI_Dist_graph_create_adjacent(line, degree, list, MPI_UNWEIGHTED, degree, list, MPI_UNWEIGHTED, MPI_INFO_NULL, 1, &comm);
  MPI_Comm_rank(comm, &own);
  exchanges(comm, plans + own);
  MPI_Comm_free(&line);
}

/* Rank 0 only sends, and names the null process among its destinations. */
static void star(void) {
  MPI_Comm comm;
  int own, to[] = {5, 4, MPI_PROC_NULL, 3, 2, 1};
  MPI_Dist_graph_create(WORLD, rank == 3, (int[]){0}, (int[]){6}, to, MPI_UNWEIGHTED, MPI_INFO_NULL, 1, &comm);
  MPI_Comm_rank(comm, &own);
  FAILS(MPI_ERR_BUFFER, "in place", MPI_Neighbor_alltoall(MPI_IN_PLACE, 1, MPI_INT, into, 1, MPI_INT, comm));
  int code = MPI_Neighbor_allgather(own ? NULL : data, 2, MPI_INT, own ? into : NULL, 1, MPI_INT, comm);
  if (own) FAILS(MPI_ERR_TRUNCATE, "gives 8 bytes", code);
  CHECK(own || !code);
  exchanges(comm, &(struct plan){own > 0, {0}, {own > 3 ? 5 - own : 6 - own}});
}

static void run(void) {
  CHECK(size == 6);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  grid((int[]){3, 2, 1}, (int[]){1, 1, 1});
  grid((int[]){1, 2, 3}, (int[]){0, 1, 0});
  graph();
  star();
}
