/* Topologies, their queries and their errors, on 6 ranks. Nothing here may depend on whether ranks are reordered. */
#include "check.h"

static int rank_in(MPI_Comm comm) {
  int own;
  MPI_Comm_rank(comm, &own);
  return own;
}

static int kind_of(MPI_Comm comm) {
  int kind;
  MPI_Topo_test(comm, &kind);
  return kind;
}

static void grids(int reorder) {
  MPI_Comm grid, copy, row, part;
  int dims[2] = {0, 0}, periods[2] = {0, 7}, got[3][2], own, mapped, from, to, count;
  CHECK(!MPI_Dims_create(6, 2, dims) && dims[0] == 3 && dims[1] == 2);
  MPI_Cart_create(WORLD, 2, dims, periods, reorder, &grid);
  MPI_Cart_map(WORLD, 2, dims, periods, &mapped);
  own = rank_in(grid);
  CHECK(own == (reorder ? mapped : rank));
  MPI_Comm_dup(grid, &copy);
  CHECK(kind_of(copy) == MPI_CART && !MPI_Cartdim_get(copy, &count) && count == 2);
  MPI_Cart_get(copy, 2, got[0], got[1], got[2]);
  CHECK(!memcmp(got, (int[]){3, 2, 0, 1, own / 2, own % 2}, sizeof got));
  CHECK(!MPI_Cart_coords(grid, 5, 2, got[0]) && got[0][0] == 2 && got[0][1] == 1);
  CHECK(!MPI_Cart_rank(grid, (int[]){1, -3}, &count) && count == 3);
  MPI_Cart_shift(grid, 0, 2, &from, &to);
  CHECK(from == (own >= 4 ? own - 4 : MPI_PROC_NULL) && to == (own < 2 ? own + 4 : MPI_PROC_NULL));
  CHECK(!MPI_Cart_shift(grid, 1, INT_MIN, &from, &to) && from == own && to == own);

  MPI_Cart_sub(grid, (int[]){1, 0}, &row);
  MPI_Cart_get(row, 1, got[0], got[1], got[2]);
  CHECK(rank_in(row) == own / 2 && got[0][0] == 3 && !got[1][0]);
  CHECK(!MPI_Allreduce(&own, &count, 1, MPI_INT, MPI_SUM, row) && count == 6 + 3 * (own % 2));
  MPI_Comm_free(&row);
  MPI_Cart_sub(grid, (int[]){0, 0}, &row);
  CHECK(!MPI_Comm_size(row, &count) && count == 1 && !MPI_Cartdim_get(row, &count) && count == 0);
  MPI_Comm_split(grid, 0, 0, &part);
  CHECK(kind_of(part) == MPI_UNDEFINED);

  FAILS(MPI_ERR_ARG, "runs from 0 to 2", MPI_Cart_rank(grid, (int[]){3, 0}, &count));
  FAILS(MPI_ERR_RANK, "no rank -1", MPI_Cart_coords(grid, -1, 2, got[0]));
  FAILS(MPI_ERR_ARG, "maxdims", MPI_Cart_coords(grid, 0, 1, got[0]));
  FAILS(MPI_ERR_DIMS, "no direction 2", MPI_Cart_shift(grid, 2, 1, &from, &to));
  FAILS(MPI_ERR_TOPOLOGY, "no graph", MPI_Graphdims_get(grid, &from, &to));
  MPI_Comm_free(&part), MPI_Comm_free(&row), MPI_Comm_free(&copy), MPI_Comm_free(&grid);

  MPI_Cart_create(WORLD, 2, (int[]){2, 2}, periods, reorder, &grid);
  MPI_Cart_map(WORLD, 2, (int[]){2, 2}, periods, &mapped);
  CHECK((grid == MPI_COMM_NULL) == (rank >= 4) && (mapped == MPI_UNDEFINED) == (rank >= 4));
  if (rank < 4) MPI_Comm_free(&grid);
}

static void graphs(int reorder) {
  const int index[] = {2, 3, 3, 6, 7}, edges[] = {1, 3, 0, 0, 3, 4, 3};
  int got_index[5], got_edges[7] = {0}, nodes, count, mapped;
  MPI_Comm graph;
  MPI_Graph_create(WORLD, 5, index, edges, reorder, &graph);
  MPI_Graph_map(WORLD, 5, index, edges, &mapped);
  CHECK((graph == MPI_COMM_NULL) == (rank == 5) && (mapped == MPI_UNDEFINED) == (rank == 5));
  if (rank == 5) return;
  CHECK(kind_of(graph) == MPI_GRAPH && rank_in(graph) == (reorder ? mapped : rank));
  CHECK(!MPI_Graphdims_get(graph, &nodes, &count) && nodes == 5 && count == 7);
  CHECK(!MPI_Graph_neighbors_count(graph, 3, &count) && count == 3);
  CHECK(!MPI_Graph_neighbors(graph, 3, 2, got_edges) && got_edges[1] == 3 && got_edges[2] == 0);
  MPI_Graph_get(graph, 5, 7, got_index, got_edges);
  CHECK(!memcmp(got_index, index, sizeof index) && !memcmp(got_edges, edges, sizeof edges));
  FAILS(MPI_ERR_RANK, "no rank 5", MPI_Graph_neighbors_count(graph, 5, &count));
  MPI_Comm_free(&graph);
}

/* A ring whose edge from r has the weight 10 + r. */
static void check_ring(MPI_Comm ring, int is_weighted, int reorder) {
  int own = rank_in(ring), in, out, weighted, from, to, weights[2] = {-1, -1};
  CHECK(kind_of(ring) == MPI_DIST_GRAPH && (reorder || own == rank));
  MPI_Dist_graph_neighbors_count(ring, &in, &out, &weighted);
  CHECK(in == 1 && out == 1 && weighted == is_weighted);
  MPI_Dist_graph_neighbors(ring, 1, &from, weights, 1, &to, weights + 1);
  CHECK(from == (own + 5) % 6 && to == (own + 1) % 6);
  CHECK(weights[0] == (weighted ? 10 + from : -1) && weights[1] == (weighted ? 10 + own : -1));
  CHECK(!MPI_Dist_graph_neighbors(ring, 0, NULL, NULL, 1, &to, MPI_UNWEIGHTED));
  MPI_Comm_free(&ring);
}

static void distributed_graphs(int reorder) {
  const int all[] = {0, 1, 2, 3, 4, 5, 0}, ones[] = {1, 1, 1, 1, 1, 1}, weights[] = {10, 11, 12, 13, 14, 15};
  MPI_Comm ring;
  MPI_Dist_graph_create_adjacent(WORLD, 1, &left, weights + left, 1, &right, weights + rank, MPI_INFO_NULL, reorder, &ring);
  check_ring(ring, 1, reorder);
  MPI_Dist_graph_create(WORLD, rank == 4 ? 6 : 0, all, ones, all + 1, rank == 4 ? weights : MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, reorder, &ring);
  check_ring(ring, 1, reorder);
  MPI_Dist_graph_create(WORLD, 1, &left, ones, &rank, MPI_UNWEIGHTED, MPI_INFO_NULL, reorder, &ring);
  check_ring(ring, 0, reorder);

  /* One rank's mistake must not leave the others waiting. */
  int code = MPI_Dist_graph_create(WORLD, 1, &rank, ones, (int[]){rank == 2 ? 6 : 0}, ones, MPI_INFO_NULL, reorder, &ring);
  FAILS(rank == 2 ? MPI_ERR_RANK : MPI_ERR_TOPOLOGY, rank == 2 ? "no rank 6" : "rank 2 gave", code);
  CHECK(ring == MPI_COMM_NULL);
  FAILS(MPI_ERR_ARG, "`weights` is -1", MPI_Dist_graph_create(WORLD, 1, &rank, ones, &left, (int[]){-1}, MPI_INFO_NULL, reorder, &ring));
  FAILS(MPI_ERR_ARG, "both", MPI_Dist_graph_create_adjacent(WORLD, 1, &left, ones, 1, &right, MPI_UNWEIGHTED, MPI_INFO_NULL, reorder, &ring));
  FAILS(MPI_ERR_ARG, "no edges", MPI_Dist_graph_create(WORLD, 1, &rank, ones, &left, MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, reorder, &ring));
}

static void refusals(void) {
  MPI_Comm comm;
  int no[] = {0, 0}, count;
  FAILS(MPI_ERR_DIMS, "multiply to 4", MPI_Dims_create(6, 2, (int[]){4, 0}));
  FAILS(MPI_ERR_DIMS, "cannot have -1", MPI_Dims_create(6, 2, (int[]){-1, 0}));
  FAILS(MPI_ERR_ARG, "not 0", MPI_Dims_create(0, 2, no));
  FAILS(MPI_ERR_DIMS, "-1 dimensions", MPI_Cart_create(WORLD, -1, no, no, 0, &comm));
  FAILS(MPI_ERR_DIMS, "no ranks", MPI_Cart_create(WORLD, 2, (int[]){2, 0}, no, 0, &comm));
  FAILS(MPI_ERR_ARG, "has 8 ranks", MPI_Cart_create(WORLD, 2, (int[]){2, 4}, no, 1, &comm));
  FAILS(MPI_ERR_ARG, "more than", MPI_Cart_create(WORLD, 2, (int[]){65536, 65536}, no, 1, &comm));
  FAILS(MPI_ERR_ARG, "cannot fall", MPI_Graph_create(WORLD, 2, (int[]){2, 1}, no, 0, &comm));
  FAILS(MPI_ERR_RANK, "no rank 2", MPI_Graph_create(WORLD, 2, (int[]){1, 2}, (int[]){1, 2}, 0, &comm));
  FAILS(MPI_ERR_TOPOLOGY, "no Cartesian", MPI_Cartdim_get(WORLD, &count));
  FAILS(MPI_ERR_TOPOLOGY, "no topology", MPI_Neighbor_allgather(no, 1, MPI_INT, &count, 1, MPI_INT, WORLD));
  MPI_Graph_create(WORLD, 6, (int[]){1, 1, 1, 1, 1, 1}, (int[]){1}, 0, &comm);
  FAILS(MPI_ERR_TOPOLOGY, "edge back", MPI_Neighbor_allgather(no, 1, MPI_INT, &count, 1, MPI_INT, comm));
  MPI_Comm_free(&comm);
}

static void run(void) {
  CHECK(size == 6);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (int reorder = 0; reorder < 2; reorder++) grids(reorder), graphs(reorder), distributed_graphs(reorder);
  refusals();
}
