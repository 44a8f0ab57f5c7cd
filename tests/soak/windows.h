/* A window of any kind is made, used in epochs of every style, and freed. */

enum { MOST_SUMS = 2000 };

/* What each rank exposes. */
struct exposed {
  uint64_t tickets, winner, sums[MOST_SUMS];
  char slot[];
};

struct window {
  MPI_Win handle;
  MPI_Group group;
  struct exposed *mine;
  /* Each rank's first displacement, which is its address in a dynamic window. */
  MPI_Aint *origins;
  struct shape slot;
  enum { FENCE, POST, LOCK_SHARED, LOCK_EXCLUSIVE, LOCK_ALL, STYLES } style;
};

#define PLACE(window, target, field) (target), (window)->origins[target] + (MPI_Aint)offsetof(struct exposed, field)
#define SLOT(window, target) \
  PLACE(window, target, slot) + (window)->slot.lead, (window)->slot.count, (window)->slot.type

static void open_epoch(struct turn *turn, struct window *window, int target) {
  switch (window->style = agree(turn, STYLES)) {
    case FENCE: MPI_Win_fence(MPI_MODE_NOPRECEDE, window->handle); break;
    case POST: MPI_Win_post(window->group, 0, window->handle), MPI_Win_start(window->group, 0, window->handle); break;
    case LOCK_SHARED: MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window->handle); break;
    case LOCK_EXCLUSIVE: MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window->handle); break;
    default: MPI_Win_lock_all(0, window->handle);
  }
}

/* Afterwards the accesses of all ranks are complete, and seen by loads. */
static void close_epoch(struct turn *turn, struct window *window, int target) {
  switch (window->style) {
    case FENCE: MPI_Win_fence(MPI_MODE_NOSUCCEED, window->handle); return;
    case POST: MPI_Win_complete(window->handle), MPI_Win_wait(window->handle); return;
    case LOCK_ALL: MPI_Win_flush(target, window->handle), MPI_Win_unlock_all(window->handle); break;
    default: MPI_Win_unlock(target, window->handle);
  }
  MPI_Barrier(turn->comm);
}

static void put_and_get(struct turn *turn, struct window *window) {
  int key = agree_on_key(turn), shift = agree(turn, turn->size), target = neighbour(turn, shift);
  struct buffer out = full_buffer(turn, window->slot.bytes, key + target), in = blank_buffer(turn, window->slot.bytes);
  open_epoch(turn, window, target);
  MPI_Put(DATA(out), SLOT(window, target), window->handle);
  close_epoch(turn, window, target);
  RETIRE(out, key + target);
  EXPECT(window->mine->slot, &window->slot, key + turn->rank);

  target = neighbour(turn, agree(turn, turn->size));
  /* A fence or a wait does not show that a third rank has ended its epoch. */
  MPI_Barrier(turn->comm);
  open_epoch(turn, window, target);
  MPI_Get(DATA(in), SLOT(window, target), window->handle);
  close_epoch(turn, window, target);
  RETIRE(in, key + target);
  operations += 2;
}

/* All ranks add to one rank's sums, draw a ticket there, and race for one swap. */
static void contend(struct turn *turn, struct window *window) {
  const int key = agree_on_key(turn), target = agree(turn, turn->size), words = agree_on_bytes(turn) % (MOST_SUMS + 1);
  const uint64_t one = 1, nobody = 0, me = turn->rank + 1;
  uint64_t terms[MOST_SUMS], got[2], (*all)[2] = calloc(turn->size, sizeof got);
  memset(window->mine, 0, sizeof *window->mine);
  MPI_Barrier(turn->comm);
  open_epoch(turn, window, target);
  MPI_Accumulate(fill(terms, words, key + turn->rank), words, MPI_UINT64_T, PLACE(window, target, sums), words,
                 MPI_UINT64_T, MPI_SUM, window->handle);
  MPI_Fetch_and_op(&one, got, MPI_UINT64_T, PLACE(window, target, tickets), MPI_SUM, window->handle);
  MPI_Compare_and_swap(&me, &nobody, got + 1, MPI_UINT64_T, PLACE(window, target, winner), window->handle);
  close_epoch(turn, window, target);
  MPI_Gather(got, 2, MPI_UINT64_T, all, 2, MPI_UINT64_T, target, turn->comm);
  if (turn->rank == target) {
    uint64_t winner = window->mine->winner, ranks = turn->size;
    CHECK(combines(window->mine->sums, words, 0, MPI_SUM, key, 0, ranks));
    CHECK(window->mine->tickets == ranks && winner >= 1 && winner <= ranks);
    for (uint64_t r = 0; r < ranks; r++) {
      CHECK(all[r][0] < ranks && all[r][1] == (r + 1 == winner ? nobody : winner));
      for (uint64_t other = 0; other < r; other++) CHECK(all[other][0] != all[r][0]);
    }
  }
  free(all);
  operations += 3;
}

enum window_kind { CREATED, ALLOCATED, SHARED, DYNAMIC, WINDOW_KINDS };

static void use_window(struct turn *turn, enum window_kind kind) {
  int slot_bytes = agree_on_bytes(turn);
  struct window window = {.slot = draw_shape(throw(&turn->common), slot_bytes)};
  /* The parts of a shared window adjoin, and each must be aligned. */
  MPI_Aint bytes = (sizeof *window.mine + window.slot.span + 7) / 8 * 8, origin = 0;
  struct memory memory = {0};
  if (kind == CREATED || kind == DYNAMIC) memory = obtain(turn, bytes), window.mine = (struct exposed *)memory.start;
  if (kind == CREATED) MPI_Win_create(window.mine, bytes, 1, MPI_INFO_NULL, turn->comm, &window.handle);
  if (kind == ALLOCATED) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, turn->comm, &window.mine, &window.handle);
  if (kind == SHARED) MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, turn->comm, &window.mine, &window.handle);
  if (kind == DYNAMIC) MPI_Win_create_dynamic(MPI_INFO_NULL, turn->comm, &window.handle);
  MPI_Win_set_errhandler(window.handle, window_handler);
  if (kind == DYNAMIC) MPI_Win_attach(window.handle, window.mine, bytes), MPI_Get_address(window.mine, &origin);
  MPI_Win_get_group(window.handle, &window.group);
  memset(window.mine, BLANK, bytes);
  window.origins = calloc(turn->size, sizeof origin);
  MPI_Allgather(&origin, 1, MPI_AINT, window.origins, 1, MPI_AINT, turn->comm);

  for (int left = 1 + agree(turn, 4); left > 0; left--) {
    (agree(turn, 2) ? put_and_get : contend)(turn, &window);
    MPI_Barrier(turn->comm);
  }

  if (kind == DYNAMIC && choose(turn, 2)) MPI_Win_detach(window.handle, window.mine);
  MPI_Win_free(&window.handle);
  MPI_Group_free(&window.group);
  free_shape(&window.slot);
  free(window.origins);
  if (memory.start) release(memory);
  operations++;
}

static void windows(struct turn *turn) {
  enum window_kind kind = agree(turn, WINDOW_KINDS);
  MPI_Comm comm = turn->comm;
  if (kind == SHARED) MPI_Comm_split_type(turn->comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
  struct turn inner = turn_on(comm, throw(&turn->common), turn->most_bytes);
  use_window(&inner, kind);
  if (kind == SHARED) MPI_Comm_free(&comm);
}
