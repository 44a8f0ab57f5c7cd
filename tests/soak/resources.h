/* Records what this rank holds between rounds, in the lines that flat.awk judges. */

/* SPARE_BYTES of src/memory/heap.rs. */
enum { HEAP_SPARE_BYTES = 32 << 20 };

static long from_status(const char *format) {
  FILE *file = fopen("/proc/self/status", "r");
  char line[256];
  long value = -1;
  CHECK(file);
  while (fgets(line, sizeof line, file) && sscanf(line, format, &value) != 1) continue;
  fclose(file);
  CHECK(value >= 0);
  return value;
}

static long count_mappings(void) {
  FILE *file = fopen("/proc/self/maps", "r");
  long lines = 0;
  CHECK(file);
  for (int letter; (letter = getc_unlocked(file)) != EOF;) lines += letter == '\n';
  fclose(file);
  return lines;
}

static long count_descriptors(void) {
  DIR *listing = opendir("/proc/self/fd");
  long entries = 0;
  CHECK(listing);
  for (struct dirent *entry; (entry = readdir(listing));) entries += entry->d_name[0] != '.';
  closedir(listing);
  return entries - 1;
}

/* Memory that is merely kept for reuse would hide a leak, or pass for one. So a tiny checkpoint replaces the copy of
 * the last, an untouched block pushes the spare chunks out of the heap, and malloc gives back what is free. */
static void drop_spare_memory(void) {
  struct turn turn = turn_of_round(round_number, 64);
  void *block;
  checkpoint(&turn, true);
  MPIX_Checkpoint_wait();
  MPI_Alloc_mem(HEAP_SPARE_BYTES, MPI_INFO_NULL, &block);
  MPI_Free_mem(block);
  MPI_Barrier(WORLD);
  malloc_trim(0);
}

/* Connections are made on first use, so a pair that met late would pass for a leak. Copies take the lanes in turn. */
static void connect_all(void) {
  for (int copy = 0; copy < 8; copy++) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int shift = 1; shift < size; shift++)
      MPI_Sendrecv(NULL, 0, MPI_BYTE, (rank + shift) % size, 0, NULL, 0, MPI_BYTE, (rank + size - shift) % size, 0,
                   comm, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
  }
}

/* The script samples the guests while the flag of a third is up, and then takes it down. */
static void let_the_script_sample(int third) {
  if (rank == 0) raise_flag(third);
  while (rank == 0 && !access(flag(third), F_OK)) usleep(100000);
  MPI_Barrier(WORLD);
}

static void sample(int third) {
  activity = "sample";
  if (third > 1) connect_all();
  drop_spare_memory();
  struct mallinfo2 heap = mallinfo2();
  const struct {
    const char *name;
    long value;
  } figures[] = {
      {"resident_KiB", from_status("RssAnon: %ld") + from_status("RssShmem: %ld")},
      {"malloc_KiB", (heap.uordblks + heap.hblkhd) >> 10},
      {"pinned_KiB", from_status("VmPin: %ld") + from_status("VmLck: %ld")},
      {"descriptors", count_descriptors()},
      {"mappings", count_mappings()},
      {"threads", from_status("Threads: %ld")},
  };
  char path[4096];
  snprintf(path, sizeof path, "%s/rank%d.samples", folder, rank);
  FILE *file = fopen(path, "a");
  CHECK(file);
  for (int i = 0; i < COUNT(figures); i++)
    fprintf(file, "%s rank%d %d %ld\n", figures[i].name, rank, third, figures[i].value);
  CHECK(!fclose(file));
  if (getenv("SOAK_IN_GUESTS")) let_the_script_sample(third);
}
