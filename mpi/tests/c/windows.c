/* Windows of each kind, in each kind of epoch, with datatypes, requests, threads and errors. */
#include "check.h"

#include <pthread.h>
#include <unistd.h>

enum { COUNT = 40000, ALLOCATED = 0, PRIVATE, POOLED, DYNAMIC };
static int *memory, mine[COUNT], got[COUNT], deleted;
static MPI_Aint bases[16], unit;
static MPI_Win win;

static MPI_Aint at(int target, int index) { return bases[target] + index * unit; }

static void make(int kind) {
  MPI_Aint base = 0, bytes = COUNT * sizeof(int);
  memory = mine;
  if (kind == POOLED) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory);
  if (kind == ALLOCATED) MPI_Win_allocate(bytes, sizeof(int), MPI_INFO_NULL, WORLD, &memory, &win);
  else if (kind != DYNAMIC) MPI_Win_create(memory, bytes, sizeof(int), MPI_INFO_NULL, WORLD, &win);
  else {
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_attach(win, memory, bytes / 2), MPI_Win_attach(win, memory + COUNT / 2, bytes / 2);
    MPI_Get_address(memory, &base);
  }
  unit = kind == DYNAMIC ? sizeof(int) : 1;
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  memset(memory, 0, bytes);
  MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, WORLD);
}

static void layouts(void) {
  static int data[COUNT];
  MPI_Datatype odd, backwards;
  MPI_Type_vector(COUNT / 2, 1, 2, MPI_INT, &odd), MPI_Type_commit(&odd);
  MPI_Type_vector(COUNT / 2, 1, -1, MPI_INT, &backwards), MPI_Type_commit(&backwards);
  for (int i = 0; i < COUNT; i++) data[i] = rank * COUNT + i;
  CHECK(!MPI_Win_fence(MPI_MODE_NOPRECEDE, win));
  CHECK(!MPI_Put_c(data + COUNT - 1, 1, backwards, right, at(right, 1), 1, odd, win));
  for (int target = 0; target < size; target++) CHECK(!MPI_Accumulate(data, 1, odd, target, at(target, 0), 1, odd, MPI_SUM, win));
  FAILS(MPI_ERR_RMA_SYNC, "next fence", MPI_Win_post(MPI_GROUP_EMPTY, 0, win));
  CHECK(!MPI_Win_fence(0, win));
  for (int i = 0; i < COUNT; i += 2)
    CHECK(memory[i] == size * (size - 1) / 2 * COUNT + size * i && memory[i + 1] == left * COUNT + COUNT - 1 - i / 2);
  CHECK(!MPI_Get(got, 1, odd, right, at(right, 0), COUNT / 2, MPI_INT, win));
  CHECK(!MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
  CHECK(got[2] == rank * COUNT + COUNT - 1 && got[4] == memory[2]);
  MPI_Type_free(&odd), MPI_Type_free(&backwards);
}

static void ring(void) {
  MPI_Group all, origin, target;
  MPI_Win_get_group(win, &all);
  MPI_Group_incl(all, 1, &left, &origin), MPI_Group_incl(all, 1, &right, &target);
  for (int round = 0, done = 0; round < 20; round++, done = 0) {
    CHECK(!MPI_Win_post(origin, 0, win) && !MPI_Win_start(target, 0, win));
    CHECK(!MPI_Put(&round, 1, MPI_INT, right, at(right, 7), 1, MPI_INT, win));
    FAILS(MPI_ERR_RMA_SYNC, "is open", MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
    CHECK(!MPI_Win_complete(win));
    while (!done) CHECK(!(round % 2 ? MPI_Win_test(win, &done) : (done = 1, MPI_Win_wait(win))));
    CHECK(memory[7] == round);
  }
  memory[0] = memory[1] = 0;
  MPI_Barrier(WORLD);
}

static void *count(void *unused) {
  for (int i = 0, one = 1, before, last = -1; i < 100; i++, last = before) {
    CHECK(!MPI_Fetch_and_op(&one, &before, MPI_INT, 0, at(0, 0), MPI_SUM, win) && !MPI_Win_flush(0, win));
    CHECK(before > last);
  }
  return unused;
}

static void passive(void) {
  pthread_t helper;
  MPI_Request requests[3];
  int values[] = {5, 7}, expected = 0, claim = rank + 1, held, winners;
  CHECK(!MPI_Win_lock_all(0, win));
  pthread_create(&helper, NULL, count, NULL), count(NULL), pthread_join(helper, NULL);
  CHECK(!MPI_Compare_and_swap(&claim, &expected, &held, MPI_INT, 0, at(0, 1), win));
  /* Accumulates of one origin keep their order. */
  MPI_Raccumulate(values, 1, MPI_INT, right, at(right, 9), 1, MPI_INT, MPI_REPLACE, win, requests);
  MPI_Raccumulate(values + 1, 1, MPI_INT, right, at(right, 9), 1, MPI_INT, MPI_PROD, win, requests + 1);
  MPI_Rget_accumulate(NULL, 0, MPI_DATATYPE_NULL, got, COUNT - 9, MPI_INT, right, at(right, 9), COUNT - 9, MPI_INT, MPI_NO_OP, win, requests + 2);
  CHECK(!MPI_Waitall(3, requests, MPI_STATUSES_IGNORE) && got[0] == 35);
  CHECK(!MPI_Win_unlock_all(win));
  held = held == 0;
  MPI_Allreduce(&held, &winners, 1, MPI_INT, MPI_SUM, WORLD);
  MPI_Win_sync(win);
  CHECK(winners == 1 && (rank || memory[0] == 200 * size));
}

static void a_short_origin_fetches_the_whole_target(void) {
  static const int added[] = {100, 200};
  for (int count = 0; count <= 2; count++) {
    for (int i = 0; i < COUNT; i++) memory[i] = i + rank, got[i] = -1;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    CHECK(!MPI_Get_accumulate(added, count, MPI_INT, got, COUNT, MPI_INT, right, at(right, 0), COUNT - 1, MPI_INT, MPI_SUM, win));
    FAILS(MPI_ERR_TRUNCATE, "room", MPI_Get_accumulate(added, count, MPI_INT, got, 2, MPI_INT, right, at(right, 0), 3, MPI_INT, MPI_SUM, win));
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int i = 0; i < COUNT; i++)
      CHECK(got[i] == (i < COUNT - 1 ? i + right : -1) && memory[i] == i + rank + (i < count ? added[i] : 0));
  }
}

static void errors(int kind) {
  int two[] = {-1, -1}, last = memory[COUNT - 1];
  FAILS(MPI_ERR_RMA_SYNC, "no epoch", MPI_Put(two, 1, MPI_INT, right, at(right, 0), 1, MPI_INT, win));
  FAILS(MPI_ERR_RMA_SYNC, "no lock", MPI_Win_unlock(right, win));
  FAILS(MPI_ERR_RMA_SYNC, "needs a lock", MPI_Win_flush(right, win));
  FAILS(MPI_ERR_RMA_SYNC, "no post", MPI_Win_wait(win));
  FAILS(MPI_ERR_LOCKTYPE, "neither", MPI_Win_lock(0, right, 0, win));
  FAILS(MPI_ERR_ASSERT, "MPI_MODE_", MPI_Win_fence(1, win));
  FAILS(kind == DYNAMIC ? MPI_ERR_RMA_ATTACH : MPI_ERR_RMA_FLAVOR, "attach", MPI_Win_attach(win, memory + 1, 4));
  MPI_Barrier(WORLD);
  CHECK(!MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win));
  FAILS(MPI_ERR_RMA_SYNC, "locked already", MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win));
  FAILS(MPI_ERR_RMA_SYNC, "is open", MPI_Win_free(&win));
  FAILS(MPI_ERR_RANK, "rank", MPI_Put(two, 1, MPI_INT, size, 0, 1, MPI_INT, win));
  FAILS(MPI_ERR_TRUNCATE, "room", MPI_Put(two, 2, MPI_INT, right, at(right, 0), 1, MPI_INT, win));
  FAILS(MPI_ERR_OP, "does not apply", MPI_Accumulate(two, 1, MPI_FLOAT, right, at(right, 0), 1, MPI_FLOAT, MPI_BOR, win));
  FAILS(MPI_ERR_TYPE, "same", MPI_Accumulate(two, 1, MPI_FLOAT, right, at(right, 0), 1, MPI_INT, MPI_SUM, win));
  FAILS(MPI_ERR_TYPE, "integer", MPI_Compare_and_swap(two, two, got, MPI_FLOAT, right, at(right, 0), win));
  /* Only its owner knows what a dynamic window has. */
  for (int is_get = 0; is_get < 2; is_get++) {
    int code = is_get ? MPI_Get(two, 2, MPI_INT, right, at(right, COUNT - 1), 2, MPI_INT, win)
                      : MPI_Put(two, 2, MPI_INT, right, at(right, COUNT - 1), 2, MPI_INT, win);
    FAILS(MPI_ERR_RMA_RANGE, "rank", code || kind != DYNAMIC ? code : MPI_Win_flush(right, win));
  }
  CHECK(!MPI_Put(two, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win) && !MPI_Win_unlock(right, win));
  MPI_Barrier(WORLD);
  CHECK(memory[COUNT - 1] == last && two[0] == -1);
}

static void *lock_right(void *unused) {
  CHECK(!MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win) && !MPI_Win_unlock(right, win));
  return unused;
}

/* Each rank keeps its own lock until all have flushed, while a thread of its neighbour waits for it. */
static void flush_beside_a_pending_lock(void) {
  pthread_t helper;
  CHECK(!MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win) && !MPI_Barrier(WORLD));
  pthread_create(&helper, NULL, lock_right, NULL), usleep(20000);
  CHECK(!MPI_Win_flush_all(win) && !MPI_Barrier(WORLD) && !MPI_Win_unlock(rank, win));
  pthread_join(helper, NULL), MPI_Barrier(WORLD);
}

/* An error that only the target can find is neither lost nor laid on later accesses, and leaves the window whole. */
static void late_errors(void) {
  MPI_Win_fence(0, win);
  int code = MPI_Put(&rank, 1, MPI_INT, right, at(right, COUNT), 1, MPI_INT, win);
  for (int i = 0; i < 5000; i++) CHECK(!MPI_Get(got, 1, MPI_INT, right, at(right, 0), 1, MPI_INT, win));
  FAILS(MPI_ERR_RMA_RANGE, "rank", code ? code : MPI_Win_free(&win));
}

static int note_deletion(MPI_Win owner, int key, void *value, void *extra) {
  return deleted += owner == win && key && value == mine && !extra, MPI_SUCCESS;
}

static void attributes(int kind) {
  int key, flag, *flavor, length;
  void *base;
  MPI_Aint *bytes;
  char name[MPI_MAX_OBJECT_NAME];
  MPI_Win_get_attr(win, MPI_WIN_BASE, &base, &flag), MPI_Win_get_attr(win, MPI_WIN_SIZE, &bytes, &flag);
  MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &flavor, &flag);
  CHECK(kind == DYNAMIC ? !base && !*bytes : base == memory && *bytes == sizeof mine);
  CHECK(*flavor == (kind == ALLOCATED ? MPI_WIN_FLAVOR_ALLOCATE : kind == DYNAMIC ? MPI_WIN_FLAVOR_DYNAMIC : MPI_WIN_FLAVOR_CREATE));
  MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, note_deletion, &key, NULL);
  MPI_Win_set_attr(win, key, mine), MPI_Win_free_keyval(&key);
  MPI_Win_set_name(win, "field"), MPI_Win_get_name(win, name, &length);
  CHECK(!strcmp(name, "field"));
}

static void shared(void) {
  MPI_Comm node;
  MPI_Aint bytes;
  int place, ranks, step, *own, *first;
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_rank(node, &place), MPI_Comm_size(node, &ranks);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  if (ranks < size) FAILS(MPI_ERR_RMA_SHARED, "one node", MPI_Win_allocate_shared(4, 4, MPI_INFO_NULL, WORLD, &own, &win));
  FAILS(rank ? MPI_ERR_ARG : MPI_ERR_SIZE, "", MPI_Win_allocate(rank ? 4 : -1, 4, MPI_INFO_NULL, WORLD, &own, &win));
  /* MPI_PROC_NULL stands for the first rank that has bytes, even where that is not mapped. */
  MPI_Win_allocate(rank ? 4 * rank : 0, 4, MPI_INFO_NULL, WORLD, &own, &win);
  MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &step, &first);
  CHECK((bytes == 4 || (!bytes && !first)) && !own == !rank);
  MPI_Win_free(&win);
  MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &own, &win);
  MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &step, &first);
  *own = 100 + place;
  MPI_Win_fence(0, win);
  CHECK(own == first + place && bytes == sizeof(int) && first[ranks - 1] == 99 + ranks);
  MPI_Win_free(&win);
}

static void run(void) {
  for (int kind = ALLOCATED; kind <= DYNAMIC; kind++) {
    make(kind), layouts(), ring(), passive(), a_short_origin_fetches_the_whole_target(), errors(kind);
    if (size > 1) flush_beside_a_pending_lock();
    if (kind == DYNAMIC) late_errors();
    attributes(kind);
    CHECK(!MPI_Win_free(&win) && win == MPI_WIN_NULL && deleted == kind + 1);
  }
  shared();
}
