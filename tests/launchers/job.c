/* Every rank talks to every other. Rank 0 then prints the job's size, and for each rank its host, its program's
   number and the variable NOTE. The argument may change that:
     cpus         each rank's CPUs replace NOTE
     late         the last rank finalizes late, and the others must wait for it
     abort, die   the last rank does so
     wait         each rank prints a line and waits for ever */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST = 16, WIDTH = 200 };

static const char *cpus(void) {
  static char line[4096], list[100] = "@";
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status)) sscanf(line, "Cpus_allowed_list: %98s", list + 1);
  fclose(status);
  return list;
}

int main(int argc, char **argv) {
  static char mine[MOST][WIDTH], all[MOST][WIDTH], host[MPI_MAX_PROCESSOR_NAME], library[MPI_MAX_LIBRARY_VERSION_STRING];
  const char *deed = argc > 1 ? argv[1] : "", *note = getenv("NOTE");
  int rank, size, length, *program, has_program;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &program, &has_program);
  MPI_Get_processor_name(host, &length), MPI_Get_library_version(library, &length);
  if (size > MOST || !has_program || strncmp(library, "Tagrail", 7)) MPI_Abort(MPI_COMM_WORLD, 3);
  if (!strcmp(deed, "cpus")) note = cpus();

  for (int peer = 0; peer < size; peer++) snprintf(mine[peer], WIDTH, " %.64s/%d%s", host, *program, note ? note : "");
  MPI_Alltoall(mine, WIDTH, MPI_CHAR, all, WIDTH, MPI_CHAR, MPI_COMM_WORLD);
  if (!strcmp(deed, "wait")) {
    puts("waiting");
    for (;;) pause();
  }
  if (rank == size - 1 && !strcmp(deed, "abort")) MPI_Abort(MPI_COMM_WORLD, 42);
  if (rank == size - 1 && !strcmp(deed, "die")) raise(SIGKILL);
  if (rank == size - 1) unlink("arrived");
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    printf("%d:", size);
    for (int peer = 0; peer < size; peer++) printf("%s", all[peer]);
    printf("\n");
  }
  if (strcmp(deed, "late")) return MPI_Finalize();

  if (rank == size - 1) usleep(300000), fclose(fopen("arrived", "w"));
  return MPI_Finalize() || access("arrived", F_OK);
}
