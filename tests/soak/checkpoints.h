/* Checkpoints with messages in flight, and the check that a later job gets all of the last one back. */

/* The state holds the turn as it began, so that a restart can make the same choices again. */
static struct {
  long round;
  uint64_t dice;
} saved;

static struct batch plan_checkpoint(struct turn *turn, struct shape *shape, int *key) {
  int bytes = agree_on_bytes(turn);
  *shape = draw_shape(throw(&turn->common), bytes);
  *key = agree_on_key(turn) + turn->rank;
  return plan_batch(turn);
}

static struct memory protect(struct turn *turn, size_t bytes) {
  struct memory state = obtain(turn, bytes);
  MPIX_Checkpoint_protect("turn", &saved, sizeof saved);
  MPIX_Checkpoint_protect("state", state.start, bytes);
  return state;
}

static void checkpoint(struct turn *turn, bool is_in_background) {
  struct buffer state;
  int key;
  saved.round = round_number, saved.dice = turn->common;
  struct batch batch = plan_checkpoint(turn, &state.shape, &key);
  state.memory = protect(turn, state.shape.span);
  paint(state.memory.start, &state.shape, key);
  start_sends(turn, &batch, false);
  if (is_in_background) MPIX_Checkpoint_start();
  else MPIX_Checkpoint();
  MPIX_Checkpoint_unprotect("state");
  RETIRE(state, key);
  receive_batch(turn, &batch, batch.from, batch.tag);
  finish_sends(turn, &batch);
  /* Otherwise the write goes on beside the next rounds. */
  if (choose(turn, 2)) MPIX_Checkpoint_wait();
  operations++;
}

static void checkpoints(struct turn *turn) { checkpoint(turn, agree(turn, 2)); }

static void restore(struct turn *turn) {
  struct buffer state;
  MPI_Count bytes;
  int found, key;
  MPIX_Checkpoint_size("state", &bytes, &found);
  CHECK(found);
  state.memory = protect(turn, bytes);
  MPIX_Checkpoint_restore(&found);
  round_number = saved.round;
  turn->common = saved.dice;
  struct batch batch = plan_checkpoint(turn, &state.shape, &key);
  CHECK(found && bytes == state.shape.span);
  RETIRE(state, key);
  receive_batch(turn, &batch, batch.from, batch.tag);
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, turn->comm, &found, MPI_STATUS_IGNORE);
  CHECK(!found);
}
