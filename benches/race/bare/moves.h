/* The bare loops' ranks, their shared memory, and the ways in which data crosses it. Lengths count doubles. */

#define INLINE static inline __attribute__((always_inline))
#define APART __attribute__((aligned(256)))
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)
#define AWAIT(word, value) await_mark(&(word), value)
enum { NOTE = 3, SLOTS = 1024, ROOM = 64 << 10, MOST_RANKS = 8, BEYOND_CACHE = 14 << 17 };

struct note { long mark; double data[NOTE]; };
static struct {
  struct note mail[2] APART, pair[2] APART, slots[SLOTS] APART;
  struct { long mark; } APART taken, progress[MOST_RANKS];
  int number APART;
  double room[2][MOST_RANKS][ROOM + 520] APART;
} *shared;
static int me, all, streams;
static long shows;

static void start(int ranks, int is_streaming) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (all = ranks, streams = is_streaming; me + 1 < all && fork() == 0;) me++;
  cpu_set_t core;
  CPU_ZERO(&core);
  CPU_SET(me % sysconf(_SC_NPROCESSORS_ONLN), &core);
  sched_setaffinity(0, sizeof core, &core);
}

INLINE void await_mark(long *word, long value) {
  while (__atomic_load_n(word, __ATOMIC_ACQUIRE) < value) all > 2 ? (void)sched_yield() : _mm_pause();
}

INLINE void few(double *to, const double *from, size_t n) {
  if (n > 0) to[0] = from[0], to[n / 2] = from[n / 2], to[n - 1] = from[n - 1];
}

INLINE void add(double *out, const double *left, const double *right, size_t n) {
#pragma GCC ivdep
  for (size_t i = 0; i < n; i++) out[i] = left[i] + right[i];
}

static void copy(double *to, const double *from, size_t n, int past_caches) {
  size_t i = 0;
  if (n < 256) return (void)memcpy(to, from, 8 * n);
  for (; (size_t)(to + i) % 64; i++) to[i] = from[i];
  if (past_caches)
    for (; i + 4 <= n; i += 4) _mm256_stream_pd(to + i, _mm256_loadu_pd(from + i));
  else
    for (; i + 4 <= n; i += 4) _mm256_store_pd(to + i, _mm256_loadu_pd(from + i)), ({ __asm__(""); });
  few(to + i, from + i, n - i);
  if (past_caches) _mm_sfence();
}
/* Into shared memory, which `is_theirs` if the other core has read it last; and out of it, for a `whole` message. */
INLINE void put(double *room, const double *data, size_t n, int is_theirs) { copy(room, data, n, streams && is_theirs); }
INLINE void get(double *data, const double *room, size_t n, size_t whole) { copy(data, room, n, whole >= BEYOND_CACHE); }

/* Pieces let both cores copy at once. */
INLINE size_t piece_of(size_t n) { return n <= 1024 ? n : n <= 16384 ? 1536 : 4096; }

/* Two ranks give and take at once, and add what they take to their `own` if there is one. Each writes where it has
 * just read. */
INLINE void cross(const double *data, size_t give, double *into, size_t take, const double *own) {
  static long notes, rounds;
  size_t most = give > take ? give : take, piece = piece_of(most);
  if (most <= NOTE) {
    struct note *ours = shared->pair + (me + notes) % 2, *theirs = shared->pair + (!me + notes) % 2;
    AWAIT(ours->mark, notes);
    few(ours->data, data, give), STORE(ours->mark, ++notes);
    if (take || !give) AWAIT(theirs->mark, notes);
    return own ? add(into, own, theirs->data, take) : few(into, theirs->data, take);
  }
  /* A mark counts rounds, and below that the doubles that are there. */
  for (size_t first = 0; first < most; first += ROOM / 2) {
    long mark = ++rounds * ROOM, *ours = &shared->progress[me].mark, *theirs = &shared->progress[!me].mark;
    double *out = shared->room[0][2 + (me + rounds) % 2], *in = shared->room[0][2 + (!me + rounds) % 2];
    size_t n = LEAST(ROOM / 2, most - first), given = 0;
    if (give) AWAIT(*theirs, mark - ROOM);
    else STORE(*ours, mark);
    for (size_t at = 0; at < n; at += piece) {
      for (; give && given < LEAST(n, at + 2 * piece); STORE(*ours, mark + (given += LEAST(piece, n - given))))
        put(out + given, data + first + given, LEAST(piece, n - given), !take && most > ROOM / 2);
      if (!take) continue;
      size_t part = LEAST(piece, n - at);
      AWAIT(*theirs, mark + at + part);
      own ? add(into + first + at, own + first + at, in + at, part) : get(into + first + at, in + at, part, most);
    }
  }
}

/* Among more ranks, each shows its data to all. None overwrites it before all have shown theirs once more. */
static void show(const double *data, size_t n) {
  for (int rank = 0; rank < all; rank++) AWAIT(shared->progress[rank].mark, shows);
  memcpy(shared->room[++shows % 2][me], data, 8 * n);
  STORE(shared->progress[me].mark, shows);
}
INLINE const double *shown(int rank) { return AWAIT(shared->progress[rank].mark, shows), shared->room[shows % 2][rank]; }

static void barrier_of_all(void) {
  if (all == 2) return cross(NULL, 0, NULL, 0, NULL);
  show(shared->room[0][0], 0);
  for (int rank = 0; rank < all; rank++) shown(rank);
}
