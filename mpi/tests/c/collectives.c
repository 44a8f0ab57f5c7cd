/* Each collective in each form, with every root, against what its definition says. */
#include "check.h"

enum { MOST = 8 };
static int in[2 * MOST], out[2 * MOST], ones[MOST], reversed[MOST], form;
static MPI_Request request;

/* Calls the blocking, nonblocking or persistent form. */
#define RUN(name, iname, ...)                                                                          \
  (form == 0   ? MPI_##name(__VA_ARGS__)                                                               \
   : form == 1 ? MPI_##iname(__VA_ARGS__, &request) || MPI_Wait(&request, MPI_STATUS_IGNORE)           \
               : MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request) || MPI_Start(&request) ||     \
                     MPI_Wait(&request, MPI_STATUS_IGNORE) || MPI_Request_free(&request))
/* Checks `in` against a formula in `i`, and clears it. */
#define GIVES(count, formula)                                      \
  for (int i = 0; i < (count); i++) CHECK(in[i] == (formula));     \
  memset(in, -1, sizeof in)

static int value(int owner, int i) { return 100 * owner + i; }
static int total(int i) { return 50 * size * (size - 1) + size * i; }

static void rooted(int root) {
  int at_root = rank == root, *only_root = at_root ? in : NULL;
  if (at_root) memcpy(in, out, sizeof in);
  RUN(Bcast, Ibcast, in, 3, MPI_INT, root, WORLD);
  GIVES(3, value(root, i));
  RUN(Reduce, Ireduce, out, only_root, 3, MPI_INT, MPI_SUM, root, WORLD);
  GIVES(3 * at_root, total(i));
  memcpy(in, out, sizeof in);
  RUN(Reduce, Ireduce, at_root ? MPI_IN_PLACE : out, only_root, 3, MPI_INT, MPI_MAX, root, WORLD);
  GIVES(3 * at_root, value(size - 1, i));
  RUN(Gather, Igather, out, 2, MPI_INT, only_root, 2, at_root ? MPI_INT : MPI_DATATYPE_NULL, root, WORLD);
  GIVES(2 * size * at_root, value(i / 2, i % 2));
  RUN(Gatherv, Igatherv, out, 1, MPI_INT, only_root, at_root ? ones : NULL, reversed, MPI_INT, root, WORLD);
  GIVES(size * at_root, value(reversed[i], 0));
  RUN(Scatter, Iscatter, at_root ? out : NULL, 2, MPI_INT, in, 2, MPI_INT, root, WORLD);
  GIVES(2, value(root, 2 * rank + i));
  RUN(Scatterv, Iscatterv, out, ones, reversed, MPI_INT, at_root ? MPI_IN_PLACE : in, 1, MPI_INT, root, WORLD);
  GIVES(1, at_root ? -1 : value(root, reversed[rank]));
}

static void unrooted(void) {
  int offsets[MOST];
  MPI_Datatype types[MOST];
  for (int i = 0; i < size; i++) offsets[i] = i * (int)sizeof(int), types[i] = MPI_INT;
  RUN(Barrier, Ibarrier, WORLD);
  RUN(Allreduce, Iallreduce, out, in, 3, MPI_INT, MPI_SUM, WORLD);
  GIVES(3, total(i));
  RUN(Allgather, Iallgather, out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
  GIVES(2 * size, value(i / 2, i % 2));
  in[reversed[rank]] = out[0];
  RUN(Allgatherv, Iallgatherv, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, ones, reversed, MPI_INT, WORLD);
  GIVES(size, value(reversed[i], 0));
  RUN(Alltoall, Ialltoall, out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
  GIVES(2 * size, value(i / 2, 2 * rank + i % 2));
  RUN(Alltoallv, Ialltoallv, out, ones, reversed, MPI_INT, in, ones, reversed, MPI_INT, WORLD);
  GIVES(size, value(reversed[i], reversed[rank]));
  RUN(Alltoallw, Ialltoallw, out, ones, offsets, types, in, ones, offsets, types, WORLD);
  GIVES(size, value(i, rank));
}

static void each_operation_is_the_one_named(void) {
  MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
  int expected[][2] = {{18, 3}, {72, 0}, {6, 0}, {12, 3}, {1, 0}, {1, 1}, {0, 1}, {4, 0}, {14, 3}, {10, 3}};
  for (int i = 0; i < 10; i++) {
    int one[] = {12, 0}, other[] = {6, 3};
    MPI_Reduce_local(one, other, 2, MPI_INT, ops[i]);
    CHECK(!memcmp(other, expected[i], sizeof other));
  }
  struct { double value; int index; } least = {-rank, rank}, most = least;
  MPI_Allreduce(MPI_IN_PLACE, &least, 1, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
  MPI_Allreduce(MPI_IN_PLACE, &most, 1, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
  CHECK(least.index == size - 1 && most.index == 0);
}

/* Joins numbers as digits; each comes with 10 to the power of its length. */
static void join(void *first, void *second, int *count, MPI_Datatype *type) {
  int *a = first, *b = second;
  CHECK(*count == 1 && *type == MPI_2INT);
  b[0] += a[0] * b[1], b[1] *= a[1];
}

static void a_users_operation_keeps_rank_order(void) {
  MPI_Op op;
  int digits[] = {rank + 1, 10}, expected = 0, commutes;
  MPI_Op_create(join, 0, &op);
  CHECK(!MPI_Op_commutative(op, &commutes) && !commutes);
  MPI_Allreduce(MPI_IN_PLACE, digits, 1, MPI_2INT, op, WORLD);
  for (int i = 1; i <= size; i++) expected = 10 * expected + i;
  CHECK(digits[0] == expected && !MPI_Op_free(&op) && op == MPI_OP_NULL);
}

static void add_pairs(void *first, void *second, int *count, MPI_Datatype *type) {
  int bytes;
  CHECK(!MPI_Type_size(*type, &bytes) && bytes == 2 * sizeof(int));
  for (int i = 0; i < 2 * *count; i++) ((int *)second)[i] += ((int *)first)[i];
}

static void an_operations_datatype_outlives_its_handle(void) {
  MPI_Op op;
  MPI_Datatype pair;
  MPI_Request request;
  int sums[] = {1, 2};
  MPI_Op_create(add_pairs, 1, &op);
  MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
  MPI_Allreduce_init(MPI_IN_PLACE, sums, 1, pair, op, WORLD, MPI_INFO_NULL, &request);
  MPI_Type_free(&pair), MPI_Op_free(&op);
  MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Request_free(&request);
  CHECK(sums[0] == size && sums[1] == 2 * size);
}

static void a_blocking_collective_does_not_wait_behind_a_nonblocking_one(void) {
  MPI_Request request;
  int sum = 1;
  if (rank == 0) MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
  MPI_Barrier(WORLD);
  if (rank != 0) MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
  CHECK(!MPI_Wait(&request, MPI_STATUS_IGNORE) && sum == size);
}

static void displacements_from_the_bottom_are_addresses(void) {
  MPI_Count counts[MOST];
  MPI_Aint from[MOST], to[MOST];
  for (int i = 0; i < size; i++) {
    MPI_Get_address(out + i, from + i), MPI_Get_address(in + i, to + i);
    counts[i] = 1, from[i] /= sizeof(int), to[i] /= sizeof(int), in[i] = -1;
  }
  CHECK(!MPI_Alltoallv_c(MPI_BOTTOM, counts, from, MPI_INT, MPI_BOTTOM, counts, to, MPI_INT, WORLD));
  for (int i = 0; i < size; i++) CHECK(in[i] == value(i, rank));
  CHECK(!MPI_Allgatherv_c(&rank, 1, MPI_INT, MPI_BOTTOM, counts, to, MPI_INT, WORLD));
  for (int i = 0; i < size; i++) CHECK(in[i] == i);
}

static void run(void) {
  for (int i = 0; i < 2 * MOST; i++) out[i] = value(rank, i);
  for (int i = 0; i < size; i++) ones[i] = 1, reversed[i] = size - 1 - i;
  for (form = 0; form < 3; form++) {
    for (int root = 0; root < size; root++) rooted(root);
    unrooted();
  }
  displacements_from_the_bottom_are_addresses();
  a_blocking_collective_does_not_wait_behind_a_nonblocking_one();
  each_operation_is_the_one_named();
  a_users_operation_keeps_rank_order();
  an_operations_datatype_outlives_its_handle();
}
