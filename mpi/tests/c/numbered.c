/* MPI_APPNUM is the number that the argument gives, in a job of three ranks. */
#define OWN_MAIN
#include "check.h"

int main(int argc, char **argv) {
  int *value, flag;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
  CHECK(!MPI_Comm_get_attr(WORLD, MPI_APPNUM, &value, &flag) && flag && *value == atoi(argv[1]));
  CHECK(!MPI_Comm_get_attr(WORLD, MPI_UNIVERSE_SIZE, &value, &flag) && flag && *value == 3 && size == 3);
  return MPI_Finalize();
}
