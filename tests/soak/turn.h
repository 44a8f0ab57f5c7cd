/* A turn is one thread's work on one communicator. All its choices follow from the seed and the round. */

static uint64_t seed;
static _Atomic long round_number, operations, bytes_checked;
static const char *_Atomic activity = "start";

struct turn {
  MPI_Comm comm;
  int rank, size;
  /* All ranks throw the common dice alike, and so agree on what to do with no message. */
  uint64_t common, own;
  int most_bytes;
  /* Other threads use the communicator too, so a turn has only its own tags, and no collectives. */
  bool is_shared;
  int next_tag;
};

/* SplitMix64. */
static uint64_t throw(uint64_t *dice) {
  uint64_t bits = *dice += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

static int agree(struct turn *turn, int choices) { return throw(&turn->common) % choices; }
static int choose(struct turn *turn, int choices) { return throw(&turn->own) % choices; }

/* Keys name the data. There is room to add ranks and indices to one. */
static int agree_on_key(struct turn *turn) { return agree(turn, 1 << 30); }

/* Higher powers of two are rarer. A quarter of the lengths lie beside one, where protocols change. */
static int agree_on_bytes(struct turn *turn) {
  int powers = 33 - __builtin_clz(turn->most_bytes), first = agree(turn, powers), second = agree(turn, powers + 4);
  int power = 1 << (first < second ? first : second);
  int bytes = agree(turn, 4) ? power / 2 + agree(turn, power / 2 + 1) : power - 1 + agree(turn, 3);
  return bytes > turn->most_bytes ? turn->most_bytes : bytes;
}

static struct turn turn_on(MPI_Comm comm, uint64_t dice, int most_bytes) {
  struct turn turn = {.comm = comm, .common = dice, .most_bytes = most_bytes};
  MPI_Comm_rank(comm, &turn.rank);
  MPI_Comm_size(comm, &turn.size);
  turn.own = throw(&turn.common) + rank;
  return turn;
}

static struct turn turn_of_round(long number, int most_bytes) {
  uint64_t dice = seed;
  dice = throw(&dice) + number;
  return turn_on(WORLD, throw(&dice), most_bytes);
}

static int neighbour(const struct turn *turn, int shift) { return (turn->rank + turn->size + shift) % turn->size; }
