/* Collectives, blocking and not. Messages travel while a nonblocking one is under way. */

#define COLLECTIVE(blocking, nonblocking, ...)                          \
  do {                                                                  \
    MPI_Request request = MPI_REQUEST_NULL;                             \
    if (agree(turn, 2)) blocking(__VA_ARGS__);                          \
    else nonblocking(__VA_ARGS__, &request);                            \
    if (request != MPI_REQUEST_NULL && !agree(turn, 4)) exchange(turn); \
    finish(turn, 1, &request, MPI_STATUSES_IGNORE);                     \
    operations++;                                                       \
  } while (0)

/* Whether these are the words from `first` on, combined over some ranks. Rank r gave those of `key + r`. */
static bool combines(const uint64_t *data, int words, int first, MPI_Op op, int key, int from_rank, int ranks) {
  for (int i = 0; i < words; i++) {
    uint64_t right = 0;
    for (int r = from_rank; r < from_rank + ranks; r++) {
      uint64_t value = word(key + r, first + i);
      right = op == MPI_SUM ? right + value : op == MPI_BXOR ? right ^ value : value > right ? value : right;
    }
    if (data[i] != right) return false;
  }
  bytes_checked += 8L * words;
  return true;
}

static void broadcast(struct turn *turn) {
  int bytes = agree_on_bytes(turn), key = agree_on_key(turn), root = agree(turn, turn->size);
  struct buffer buffer = turn->rank == root ? full_buffer(turn, bytes, key) : blank_buffer(turn, bytes);
  COLLECTIVE(MPI_Bcast, MPI_Ibcast, DATA(buffer), root, turn->comm);
  RETIRE(buffer, key);
}

/* Each rank has `part` words for each other. */
static void collective_on_words(struct turn *turn) {
  const MPI_Comm comm = turn->comm;
  const MPI_Datatype type = MPI_UINT64_T;
  const MPI_Op op = (MPI_Op[]){MPI_SUM, MPI_BXOR, MPI_MAX}[agree(turn, 3)];
  const int me = turn->rank, ranks = turn->size, part = (agree_on_bytes(turn) / ranks + 7) / 8, all = part * ranks;
  const int key = agree_on_key(turn), root = agree(turn, ranks);
  struct memory given = obtain(turn, 8L * all), gotten = obtain(turn, 8L * all);
  uint64_t *out = fill((uint64_t *)given.start, all, key + me), *in = (uint64_t *)gotten.start;
  int gathered_from = -1;
  switch (agree(turn, 9)) {
    case 0:
      COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, out, in, all, type, op, comm);
      CHECK(combines(in, all, 0, op, key, 0, ranks));
      break;
    case 1:
      COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, fill(in, all, key + me), all, type, op, comm);
      CHECK(combines(in, all, 0, op, key, 0, ranks));
      break;
    case 2:
      COLLECTIVE(MPI_Reduce, MPI_Ireduce, out, in, all, type, op, root, comm);
      CHECK(me != root || combines(in, all, 0, op, key, 0, ranks));
      break;
    case 3:
      COLLECTIVE(MPI_Scan, MPI_Iscan, out, in, all, type, op, comm);
      CHECK(combines(in, all, 0, op, key, 0, me + 1));
      break;
    case 4:
      COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, out, in, part, type, op, comm);
      CHECK(combines(in, part, me * part, op, key, 0, ranks));
      break;
    case 5:
      COLLECTIVE(MPI_Scatter, MPI_Iscatter, out, part, type, in, part, type, root, comm);
      CHECK(combines(in, part, me * part, op, key, root, 1));
      break;
    case 6:
      COLLECTIVE(MPI_Gather, MPI_Igather, out, part, type, in, part, type, root, comm);
      if (me == root) gathered_from = 0;
      break;
    case 7:
      COLLECTIVE(MPI_Allgather, MPI_Iallgather, out, part, type, in, part, type, comm);
      gathered_from = 0;
      break;
    case 8:
      COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, out, part, type, in, part, type, comm);
      gathered_from = me * part;
      break;
  }
  for (int r = 0; r < ranks && gathered_from >= 0; r++)
    CHECK(combines(in + r * part, part, gathered_from, op, key, r, 1));
  CHECK(holds(out, all, key + me));
  release(given), release(gotten);
}

static void collectives(struct turn *turn) {
  for (int left = 1 + agree(turn, 6); left > 0; left--) {
    int which = agree(turn, 12);
    if (which == 0) COLLECTIVE(MPI_Barrier, MPI_Ibarrier, turn->comm);
    else (which < 3 ? broadcast : collective_on_words)(turn);
  }
}
