/* Every way to fail names the seed and the round: a check, an error from MPI, a crash and a hang. */

#undef CHECK
#define CHECK(condition) ((condition) ? (void)0 : fail("%s:%d: not so: %s", __FILE__, __LINE__, #condition))

static MPI_Errhandler window_handler;
static _Atomic int seconds_in_round;

static void report(const char *what) {
  dprintf(2, "soak: rank %d, seed %" PRIu64 ", round %ld (%s): %s\n", rank, seed, round_number, activity, what);
}

__attribute__((format(printf, 1, 2), noreturn)) static void fail(const char *format, ...) {
  char what[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(what, sizeof what, format, values);
  va_end(values);
  report(what);
  _exit(1);
}

static void on_error(int code) {
  char text[MPI_MAX_ERROR_STRING];
  int length;
  MPI_Error_string(code, text, &length);
  fail("%s", text);
}

static void on_comm_error(MPI_Comm *comm, int *code, ...) { (void)comm, on_error(*code); }
static void on_window_error(MPI_Win *window, int *code, ...) { (void)window, on_error(*code); }

static void on_crash(int number) {
  report(strsignal(number));
  signal(number, SIG_DFL);
  raise(number);
}

static void *watch(void *patience_s) {
  while (seconds_in_round++ < (intptr_t)patience_s) sleep(1);
  report("the round hangs");
  /* The dump may hang too. The pause lets the other ranks give theirs. */
  alarm(10);
  MPIX_Dump();
  sleep(3);
  _exit(1);
}

static void watch_for_hangs_and_crashes(int patience_s) {
  static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT};
  pthread_t watchdog;
  for (int i = 0; i < COUNT(crashes); i++) signal(crashes[i], on_crash);
  CHECK(!pthread_create(&watchdog, NULL, watch, (void *)(intptr_t)patience_s));
}

static void catch_errors(void) {
  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(on_comm_error, &handler);
  MPI_Comm_set_errhandler(WORLD, handler);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
  MPI_Errhandler_free(&handler);
  MPI_Win_create_errhandler(on_window_error, &window_handler);
}
