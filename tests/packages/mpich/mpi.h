/* As much of MPICH's ABI as sum.c needs, so that it links with Debian's library, which comes without headers. */
#define MPI_MAX_LIBRARY_VERSION_STRING 8192
#define MPI_COMM_WORLD 0x44000000
#define MPI_INT 0x4c000405
#define MPI_SUM 0x58000003

int MPI_Init(int *argc, char ***argv);
int MPI_Finalize(void);
int MPI_Comm_rank(int comm, int *rank);
int MPI_Comm_size(int comm, int *size);
int MPI_Get_library_version(char *version, int *length);
int MPI_Reduce(const void *data, void *into, int count, int type, int op, int root, int comm);
