/* Every way to make a communicator from another, and what the new one inherits. Needs at least two ranks. */
#include <pthread.h>

#include "check.h"

static int flag, number;
static char text[MPI_MAX_INFO_VAL];

static const char *hint(MPI_Comm comm, const char *key) {
  MPI_Info info;
  MPI_Comm_get_info(comm, &info);
  CHECK(!MPI_Info_get(info, key, 99, text, &flag) && !MPI_Info_free(&info));
  return flag ? text : "unset";
}

static int size_of(MPI_Comm comm) {
  int ranks = 0;
  if (comm != MPI_COMM_NULL) MPI_Comm_size(comm, &ranks), MPI_Comm_free(&comm);
  return ranks;
}

static void an_intercommunicator_names_the_other_sides_ranks(void) {
  MPI_Comm half, both, copy, turned, merged;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  int odd = rank % 2, others = (size + odd) / 2, in;
  MPI_Comm_split(WORLD, odd, 0, &half);
  MPI_Intercomm_create(half, 0, WORLD, !odd, 5, &both);
  CHECK(!MPI_Comm_test_inter(both, &flag) && flag && !MPI_Comm_remote_size(both, &number) && number == others);
  MPI_Comm_idup(both, &copy, requests), MPI_Wait(requests, MPI_STATUS_IGNORE);
  CHECK(!MPI_Comm_compare(both, copy, &number) && number == MPI_CONGRUENT);
  CHECK(!MPI_Comm_compare(both, half, &number) && number == MPI_UNEQUAL);
  MPI_Comm_split(both, 0, odd ? 0 : -rank, &turned);
  CHECK(!MPI_Comm_compare(both, turned, &number) && number == (size > 2 ? MPI_SIMILAR : MPI_CONGRUENT));
  for (int other = 0; other < others; other++) MPI_Send(&rank, 1, MPI_INT, other, 0, copy);
  for (int other = 0; other < others; other++) {
    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 0, copy, requests), MPI_Wait(requests, statuses);
    CHECK(in % 2 != odd && says(statuses, in / 2, 0, 1));
  }
  MPI_Intercomm_merge(both, !odd, &merged);
  CHECK(!MPI_Comm_rank(merged, &number) && number == rank / 2 + (odd ? 0 : size / 2));
  FAILS(MPI_ERR_RANK, "the destination is rank", MPI_Send(NULL, 0, MPI_INT, others, 0, both));
  FAILS(MPI_ERR_COMM, "only an intercommunicator", MPI_Comm_remote_size(half, &number));
  FAILS(MPI_ERR_COMM, "only an intercommunicator", MPI_Intercomm_merge(half, 0, &merged));
  FAILS(MPI_ERR_COMM, "no intercommunicator", MPI_Comm_create_group(both, MPI_GROUP_EMPTY, 0, &merged));
  FAILS(MPI_ERR_TAG, "-1", MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, right, -1, &merged));
  CHECK(!MPI_Comm_disconnect(&both) && both == MPI_COMM_NULL);
}

static void an_idup_copies_attributes_at_once_and_is_of_no_use_before_it_ends(void) {
  MPI_Comm copy;
  MPI_Request request;
  char *value;
  int key;
  MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
  MPI_Comm_set_attr(WORLD, key, "early");
  MPI_Comm_idup(WORLD, &copy, &request);
  MPI_Comm_set_attr(WORLD, key, "late");
  FAILS(MPI_ERR_COMM, "has not completed", MPI_Send(NULL, 0, MPI_INT, right, 0, copy));
  CHECK(!MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN) && !MPI_Wait(&request, MPI_STATUS_IGNORE));
  CHECK(!MPI_Comm_get_attr(copy, key, &value, &flag) && !strcmp(value, "early") && !MPI_Barrier(copy));

  int again = key, kept = key;
  CHECK(!MPI_Comm_free_keyval(&key) && !MPI_Comm_free_keyval(&again));
  CHECK(!MPI_Comm_delete_attr(WORLD, kept) && !MPI_Comm_free(&copy));
  FAILS(MPI_ERR_KEYVAL, "has been freed", MPI_Comm_free_keyval(&kept));
}

static void *duplicate_often(void *parent) {
  for (int round = 0; round < 50; round++) {
    MPI_Comm copies[3];
    MPI_Request requests[3];
    for (int copy = 0; copy < 3; copy++) CHECK(!MPI_Comm_idup(*(MPI_Comm *)parent, copies + copy, requests + copy));
    for (int copy = 3; copy-- > 0;) CHECK(!MPI_Wait(requests + copy, MPI_STATUS_IGNORE));
    for (int copy = 0; copy < 3; copy++) MPI_Send(&copy, 1, MPI_INT, right, 0, copies[copy]);
    for (int copy = 3, in; copy-- > 0;) {
      MPI_Recv(&in, 1, MPI_INT, left, 0, copies[copy], MPI_STATUS_IGNORE);
      CHECK(in == copy && !MPI_Comm_free(copies + copy));
    }
  }
  return NULL;
}

static void threads_start_duplicates_at_the_same_time(void) {
  MPI_Comm parents[4];
  pthread_t threads[4];
  for (int thread = 0; thread < 4; thread++) {
    MPI_Comm_dup(WORLD, parents + thread);
    pthread_create(threads + thread, NULL, duplicate_often, parents + thread);
  }
  for (int thread = 0; thread < 4; thread++) pthread_join(threads[thread], NULL);
}

static int ranks_sharing(int type, const char *key, const char *value) {
  MPI_Info info;
  MPI_Comm comm;
  MPI_Info_create(&info), MPI_Info_set(info, key, value);
  CHECK(!MPI_Comm_split_type(WORLD, type, 0, info, &comm) && !MPI_Info_free(&info));
  return size_of(comm);
}

static void a_split_by_type_follows_its_hints(void) {
  const char *resource = "mpi_hw_resource_type";
  MPI_Comm comm;
  MPI_Info info;
  CHECK(ranks_sharing(MPI_COMM_TYPE_SHARED, "any", "thing") == size);
  CHECK(ranks_sharing(rank ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED, "any", "thing") == (rank ? size - 1 : 0));
  CHECK(ranks_sharing(MPI_COMM_TYPE_HW_GUIDED, resource, "mpi_shared_memory") == size);
  CHECK(ranks_sharing(MPI_COMM_TYPE_RESOURCE_GUIDED, resource, " hwloc://machine ") == size);
  CHECK(ranks_sharing(MPI_COMM_TYPE_HW_GUIDED, resource, "teapot") == 0);
  CHECK(ranks_sharing(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://WORLD") == size);
  CHECK(ranks_sharing(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://SELF") == 1);
  CHECK(ranks_sharing(MPI_COMM_TYPE_HW_UNGUIDED, "any", "thing") < size);
  FAILS(MPI_ERR_ARG, "MPI_COMM_TYPE_", MPI_Comm_split_type(WORLD, 77, 0, MPI_INFO_NULL, &comm));
  MPI_Get_hw_resource_info(&info);
  CHECK(!MPI_Info_get(info, "hwloc://Machine", 9, text, &flag) && flag && !strcmp(text, "true"));
}

static void hints_stay_on_their_communicator(void) {
  const char *no_tag = "mpi_assert_no_any_tag", *exact = "mpi_assert_exact_length";
  MPI_Comm hinted, plain;
  MPI_Info info;
  MPI_Info_create(&info), MPI_Info_set(info, no_tag, " True"), MPI_Info_set(info, "unknown", "true");
  MPI_Comm_dup_with_info(WORLD, info, &hinted), MPI_Comm_dup(hinted, &plain);
  CHECK(!strcmp(hint(hinted, exact), "false") && !strcmp(hint(hinted, "unknown"), "unset"));
  MPI_Info_delete(info, no_tag), MPI_Info_set(info, exact, "true"), MPI_Comm_set_info(hinted, info);
  CHECK(!strcmp(hint(hinted, no_tag), "true") && !strcmp(hint(hinted, exact), "true"));
  CHECK(!strcmp(hint(plain, no_tag), "false"));
}

static void run(void) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  an_intercommunicator_names_the_other_sides_ranks();
  an_idup_copies_attributes_at_once_and_is_of_no_use_before_it_ends();
  threads_start_duplicates_at_the_same_time();
  a_split_by_type_follows_its_hints();
  hints_stay_on_their_communicator();
}
