/* Communicators are made from each other in several ways, used, and freed in any order. */

enum { MOST_COMMUNICATORS = 6 };

/* Gives a child whose members and order are known: every `step`th rank from this one, perhaps reversed. */
static MPI_Comm derive(struct turn *turn) {
  MPI_Comm child;
  MPI_Request request;
  MPI_Group whole, part;
  int way = agree(turn, 5), step = way < 2 ? 1 : 1 + agree(turn, 2), first = turn->rank % step;
  int members = (turn->size - 1 - first) / step + 1, place = turn->rank / step, new_rank, new_size;
  if (way == 0) MPI_Comm_dup(turn->comm, &child);
  if (way == 1) MPI_Comm_idup(turn->comm, &child, &request), finish(turn, 1, &request, MPI_STATUSES_IGNORE);
  if (way == 2) MPI_Comm_split(turn->comm, first, -turn->rank, &child), place = members - 1 - place;
  if (way > 2) {
    MPI_Comm_group(turn->comm, &whole);
    MPI_Group_range_incl(whole, 1, (int[][3]){{first, turn->size - 1, step}}, &part);
    if (way == 3) MPI_Comm_create(turn->comm, part, &child);
    else MPI_Comm_create_group(turn->comm, part, 0, &child);
    MPI_Group_free(&whole), MPI_Group_free(&part);
  }
  MPI_Comm_rank(child, &new_rank);
  MPI_Comm_size(child, &new_size);
  CHECK(new_rank == place && new_size == members);
  operations++;
  return child;
}

static void communicators(struct turn *turn) {
  struct turn children[MOST_COMMUNICATORS];
  int count = 1 + agree(turn, MOST_COMMUNICATORS);
  for (int i = 0; i < count; i++) {
    MPI_Comm child = derive(i && agree(turn, 2) ? children + agree(turn, i) : turn);
    children[i] = turn_on(child, throw(&turn->common), turn->most_bytes);
  }
  while (count > 0) {
    struct turn *child = children + agree(turn, count);
    int use = agree(turn, 6);
    if (use < 3) (use == 0 ? messages : use == 1 ? collectives : windows)(child);
    MPI_Comm_free(&child->comm);
    *child = children[--count];
  }
}
