/* Messages in every mode, received in every way. Those of a batch have one tag, so their order is checked too. */

enum { MOST_MESSAGES = 12 };

/* Each rank sends the same lengths, to the rank that is `shift` further on. */
struct batch {
  int count, to, from, tag, key, bytes[MOST_MESSAGES];
  struct buffer out[MOST_MESSAGES], in[MOST_MESSAGES];
  MPI_Request sends[MOST_MESSAGES];
};

static int key_of(const struct batch *batch, int sender, int i) { return batch->key + sender * MOST_MESSAGES + i; }

static struct batch plan_batch(struct turn *turn) {
  int shift = agree(turn, turn->size);
  struct batch batch = {.to = neighbour(turn, shift), .from = neighbour(turn, -shift), .tag = turn->next_tag};
  turn->next_tag += 2;
  batch.count = 1 + agree(turn, MOST_MESSAGES);
  batch.key = agree_on_key(turn);
  for (int i = 0; i < batch.count; i++) batch.bytes[i] = agree_on_bytes(turn), batch.sends[i] = MPI_REQUEST_NULL;
  return batch;
}

/* The later modes would block, or be wrong, if the receives were not posted. */
static void start_sends(struct turn *turn, struct batch *batch, bool are_posted) {
  for (int i = 0; i < batch->count; i++) {
    MPI_Request *request = batch->sends + i;
    batch->out[i] = full_buffer(turn, batch->bytes[i], key_of(batch, turn->rank, i));
#define MESSAGE DATA(batch->out[i]), batch->to, batch->tag, turn->comm
    switch (choose(turn, are_posted ? 10 : 6)) {
      case 0: case 1: MPI_Isend(MESSAGE, request); break;
      case 2: MPI_Issend(MESSAGE, request); break;
      case 3: MPI_Ibsend(MESSAGE, request); break;
      case 4: MPI_Bsend(MESSAGE); break;
      case 5: MPI_Send_init(MESSAGE, request), MPI_Start(request); break;
      case 6: MPI_Send(MESSAGE); break;
      case 7: MPI_Ssend(MESSAGE); break;
      case 8: MPI_Rsend(MESSAGE); break;
      case 9: MPI_Irsend(MESSAGE, request); break;
    }
#undef MESSAGE
    operations++;
  }
}

static void finish(struct turn *turn, int count, MPI_Request *requests, MPI_Status *statuses) {
  if (choose(turn, 4)) MPI_Waitall(count, requests, statuses);
  else for (int done = 0; !done;) MPI_Testall(count, requests, &done, statuses);
  for (int i = 0; i < count; i++)
    if (requests[i] != MPI_REQUEST_NULL) MPI_Request_free(requests + i);
}

static void finish_sends(struct turn *turn, struct batch *batch) {
  finish(turn, batch->count, batch->sends, MPI_STATUSES_IGNORE);
  for (int i = 0; i < batch->count; i++) RETIRE(batch->out[i], key_of(batch, turn->rank, i));
}

static void check_arrival(struct batch *batch, int from, int i, const MPI_Status *status) {
  int bytes;
  MPI_Get_elements(status, batch->in[i].shape.type, &bytes);
  CHECK(status->MPI_SOURCE == from && status->MPI_TAG == batch->tag && bytes == batch->bytes[i]);
  RETIRE(batch->in[i], key_of(batch, from, i));
  operations++;
}

static void receive(struct turn *turn, struct batch *batch, int i, int from, int source, int tag) {
  MPI_Status status;
  MPI_Message message = MPI_MESSAGE_NULL;
  int way = choose(turn, 6), found = 0, bytes = batch->bytes[i];
  if (way == 0) MPI_Probe(source, tag, turn->comm, &status);
  if (way == 1) MPI_Mprobe(source, tag, turn->comm, &message, &status);
  while (way == 2 && !found) MPI_Iprobe(source, tag, turn->comm, &found, &status);
  while (way == 3 && !found) MPI_Improbe(source, tag, turn->comm, &found, &message, &status);
  if (way < 4) MPI_Get_count(&status, MPI_BYTE, &bytes);
  CHECK(bytes == batch->bytes[i]);
  batch->in[i] = blank_buffer(turn, bytes);
  if (message != MPI_MESSAGE_NULL) MPI_Mrecv(DATA(batch->in[i]), &message, &status);
  else MPI_Recv(DATA(batch->in[i]), source, tag, turn->comm, &status);
  check_arrival(batch, from, i, &status);
}

static void receive_batch(struct turn *turn, struct batch *batch, int source, int tag) {
  for (int i = 0; i < batch->count; i++) receive(turn, batch, i, batch->from, source, tag);
}

static void exchange_with_posted_receives(struct turn *turn, struct batch *batch, int source, int tag) {
  MPI_Request receives[MOST_MESSAGES];
  MPI_Status statuses[MOST_MESSAGES];
  for (int i = 0; i < batch->count; i++) {
    batch->in[i] = blank_buffer(turn, batch->bytes[i]);
    if (choose(turn, 4)) MPI_Irecv(DATA(batch->in[i]), source, tag, turn->comm, receives + i);
    else MPI_Recv_init(DATA(batch->in[i]), source, tag, turn->comm, receives + i), MPI_Start(receives + i);
  }
  if (turn->is_shared)
    MPI_Sendrecv(NULL, 0, MPI_BYTE, batch->from, batch->tag + 1, NULL, 0, MPI_BYTE, batch->to, batch->tag + 1,
                 turn->comm, MPI_STATUS_IGNORE);
  else MPI_Barrier(turn->comm);
  start_sends(turn, batch, true);
  finish(turn, batch->count, receives, statuses);
  for (int i = 0; i < batch->count; i++) check_arrival(batch, batch->from, i, statuses + i);
}

static void exchange(struct turn *turn) {
  struct batch batch = plan_batch(turn);
  int source = agree(turn, 3) ? batch.from : MPI_ANY_SOURCE;
  int tag = agree(turn, 3) || turn->is_shared ? batch.tag : MPI_ANY_TAG;
  if (agree(turn, 2)) exchange_with_posted_receives(turn, &batch, source, tag);
  else start_sends(turn, &batch, false), receive_batch(turn, &batch, source, tag);
  finish_sends(turn, &batch);
  /* Two wildcards would match the next batch of a rank that is ahead. */
  if (source == MPI_ANY_SOURCE && tag == MPI_ANY_TAG) MPI_Barrier(turn->comm);
}

/* All send to one, which takes whatever comes first. */
static void funnel(struct turn *turn) {
  struct batch batch = plan_batch(turn);
  batch.to = agree(turn, turn->size);
  start_sends(turn, &batch, false);
  int *taken = calloc(turn->size, sizeof *taken);
  for (int left = turn->rank == batch.to ? turn->size * batch.count : 0; left > 0; left--) {
    MPI_Status status;
    MPI_Probe(MPI_ANY_SOURCE, batch.tag, turn->comm, &status);
    int from = status.MPI_SOURCE;
    CHECK(from >= 0 && from < turn->size && taken[from] < batch.count);
    receive(turn, &batch, taken[from]++, from, from, batch.tag);
  }
  free(taken);
  finish_sends(turn, &batch);
}

static void messages(struct turn *turn) {
  for (int left = 1 + agree(turn, 3); left > 0; left--) (agree(turn, 5) ? exchange : funnel)(turn);
}
