/* Fresh memory of each kind, the shapes that data takes in it, and the check of every byte, gaps included. */

enum { BLANK = 0xa5, GUARD_BYTES = 16 };

struct memory {
  char *start;
  size_t bytes;
  enum { FROM_MALLOC, FROM_MMAP, FROM_MPI, SOURCES } source;
};

static struct memory obtain(struct turn *turn, size_t bytes) {
  struct memory memory = {.bytes = bytes + GUARD_BYTES, .source = choose(turn, SOURCES)};
  if (memory.source == FROM_MALLOC) memory.start = malloc(memory.bytes);
  if (memory.source == FROM_MPI) MPI_Alloc_mem(memory.bytes, MPI_INFO_NULL, &memory.start);
  if (memory.source == FROM_MMAP)
    memory.start = mmap(NULL, memory.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory.start && memory.start != MAP_FAILED);
  memset(memory.start, BLANK, memory.bytes);
  return memory;
}

static void release(struct memory memory) {
  for (size_t at = memory.bytes - GUARD_BYTES; at < memory.bytes; at++) CHECK(memory.start[at] == (char)BLANK);
  if (memory.source == FROM_MALLOC) free(memory.start);
  if (memory.source == FROM_MPI) MPI_Free_mem(memory.start);
  if (memory.source == FROM_MMAP) CHECK(!munmap(memory.start, memory.bytes));
}

/* After `lead` blank bytes, the data lies in blocks with a gap behind each. */
struct shape {
  int bytes, lead, block, gap, span, count;
  MPI_Datatype type;
};

static struct shape draw_shape(uint64_t dice, int bytes) {
  struct shape shape = {.bytes = bytes, .block = bytes + 1, .count = bytes, .type = MPI_BYTE};
  shape.lead = throw(&dice) % 16;
  if (throw(&dice) % 3 == 0) {
    int longest = throw(&dice) % 2 ? 16 : 5000;
    shape.block = bytes / 4096 + 1 + throw(&dice) % longest;
    shape.gap = 1 + throw(&dice) % 9;
    int blocks = bytes / shape.block, stride = shape.block + shape.gap;
    MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_BYTE};
    MPI_Type_vector(blocks, shape.block, stride, MPI_BYTE, parts);
    MPI_Type_create_struct(2, (int[]){1, bytes % shape.block}, (MPI_Aint[]){0, blocks * stride}, parts, &shape.type);
    MPI_Type_free(parts);
    MPI_Type_commit(&shape.type);
    shape.count = 1;
  }
  shape.span = shape.lead + bytes + bytes / shape.block * shape.gap;
  return shape;
}

static void free_shape(struct shape *shape) {
  if (shape->type != MPI_BYTE) MPI_Type_free(&shape->type);
}

static void paint(char *start, const struct shape *shape, int key) {
  int words = shape->bytes / 8 + 1;
  char *data = (char *)fill(allocate(words), words, key), *to = start + shape->lead;
  memset(start, BLANK, shape->span);
  for (int done = 0; done < shape->bytes; done += shape->block, to += shape->block + shape->gap)
    memcpy(to, data + done, shape->bytes - done < shape->block ? shape->bytes - done : shape->block);
  free(data);
}

#define EXPECT(start, shape, key) expect(__FILE__, __LINE__, start, shape, key)
static void expect(const char *file, int line, const char *start, const struct shape *shape, int key) {
  char *right = malloc(shape->span + 1);
  paint(right, shape, key);
  if (memcmp(start, right, shape->span)) {
    int at = 0;
    while (at < shape->span - 1 && start[at] == right[at]) at++;
    fail("%s:%d: byte %d is %#hhx and not %#hhx, of %d bytes from byte %d on in blocks of %d with gaps of %d", file,
         line, at, start[at], right[at], shape->bytes, shape->lead, shape->block, shape->gap);
  }
  free(right);
  bytes_checked += shape->bytes;
}

struct buffer {
  struct memory memory;
  struct shape shape;
};

/* The three arguments by which MPI takes a buffer. */
#define DATA(buffer) (buffer).memory.start + (buffer).shape.lead, (buffer).shape.count, (buffer).shape.type

static struct buffer blank_buffer(struct turn *turn, int bytes) {
  struct shape shape = draw_shape(throw(&turn->own), bytes);
  return (struct buffer){obtain(turn, shape.span), shape};
}

static struct buffer full_buffer(struct turn *turn, int bytes, int key) {
  struct buffer buffer = blank_buffer(turn, bytes);
  paint(buffer.memory.start, &buffer.shape, key);
  return buffer;
}

/* Checks a buffer and frees it. One that was only sent must be unchanged too. */
#define RETIRE(buffer, key) \
  (EXPECT((buffer).memory.start, &(buffer).shape, key), free_shape(&(buffer).shape), release((buffer).memory))
