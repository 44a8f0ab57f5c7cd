/* Short-lived threads work at once: some on communicators of their own, and the rest on one that they share. */

enum { MOST_THREADS = 4, TAGS_PER_THREAD = 1000 };

static void *work(void *argument) {
  static void (*const works[])(struct turn *) = {messages, collectives, windows, communicators};
  struct turn *turn = argument;
  for (int left = 1 + agree(turn, 2); left > 0; left--) works[turn->is_shared ? 0 : agree(turn, COUNT(works))](turn);
  return NULL;
}

static void threads(struct turn *turn) {
  struct turn turns[MOST_THREADS];
  pthread_t ids[MOST_THREADS];
  int count = 2 + agree(turn, MOST_THREADS - 1);
  for (int i = 0; i < count; i++) {
    MPI_Comm comm = turn->comm;
    if (agree(turn, 2)) MPI_Comm_dup(turn->comm, &comm);
    turns[i] = turn_on(comm, throw(&turn->common), turn->most_bytes);
    turns[i].is_shared = comm == turn->comm;
    turns[i].next_tag = i * TAGS_PER_THREAD;
    CHECK(!pthread_create(ids + i, NULL, work, turns + i));
  }
  for (int i = 0; i < count; i++) {
    CHECK(!pthread_join(ids[i], NULL));
    if (!turns[i].is_shared) MPI_Comm_free(&turns[i].comm);
  }
}
