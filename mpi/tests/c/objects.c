/* Communicators, groups, attributes, info objects, and what a program may ask of the library. */
#include "check.h"

static int flag, number;
static char text[MPI_MAX_LIBRARY_VERSION_STRING];

static void a_split_has_its_own_ranks_even_after_it_is_freed(void) {
  MPI_Comm backwards, nothing;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  int in[2], me;
  MPI_Comm_split(WORLD, 0, -rank, &backwards);
  CHECK(!MPI_Comm_rank(backwards, &me) && me == size - 1 - rank);
  CHECK(!MPI_Comm_compare(WORLD, backwards, &number) && number == (size > 1 ? MPI_SIMILAR : MPI_CONGRUENT));
  int before = (me + size - 1) % size, after = (me + 1) % size;
  MPI_Sendrecv(&me, 1, MPI_INT, after, 2, in, 1, MPI_INT, MPI_ANY_SOURCE, 2, backwards, statuses);
  CHECK(says(statuses, before, 2, 1) && in[0] == before);
  MPI_Irecv(in, 1, MPI_INT, MPI_ANY_SOURCE, 0, backwards, requests);
  MPI_Irecv(in + 1, 1, MPI_INT, before, 1, backwards, requests + 1);
  for (int tag = 0; tag < 2; tag++) MPI_Send(&me, 1, MPI_INT, after, tag, backwards);
  CHECK(!MPI_Comm_free(&backwards) && backwards == MPI_COMM_NULL);
  MPI_Waitall(2, requests, statuses);
  CHECK(says(statuses, before, 0, 1) && says(statuses + 1, before, 1, 1));
  CHECK(!MPI_Comm_split(WORLD, MPI_UNDEFINED, 0, &nothing) && nothing == MPI_COMM_NULL);
}

static void a_duplicate_has_its_own_messages_and_name(void) {
  MPI_Comm copy;
  MPI_Request request;
  MPI_Comm_dup(WORLD, &copy);
  CHECK(!MPI_Comm_compare(WORLD, copy, &number) && number == MPI_CONGRUENT);
  CHECK(MPI_Comm_fromint(MPI_Comm_toint(copy)) == copy);
  MPI_Isend(NULL, 0, MPI_INT, right, 0, copy, &request);
  MPI_Probe(left, 0, copy, MPI_STATUS_IGNORE);
  CHECK(!MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, MPI_STATUS_IGNORE) && !flag);
  MPI_Recv(NULL, 0, MPI_INT, left, 0, copy, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(!MPI_Comm_get_name(WORLD, text, &number) && !strcmp(text, "MPI_COMM_WORLD"));
  memset(text, 'x', 999), text[999] = 0;
  MPI_Comm_set_name(copy, text);
  CHECK(!MPI_Comm_get_name(copy, text, &number) && number == MPI_MAX_OBJECT_NAME - 1 && !text[number]);
  MPI_Comm_free(&copy);
}

static void groups_combine_and_make_communicators(void) {
  MPI_Group all, even, odd, both;
  MPI_Comm comm;
  int range[1][3] = {{0, size - 1, 2}}, ranks[] = {0, MPI_PROC_NULL}, found[2];
  MPI_Comm_group(WORLD, &all);
  MPI_Group_range_incl(all, 1, range, &even), MPI_Group_difference(all, even, &odd);
  CHECK(!MPI_Group_size(odd, &number) && number == size / 2);
  CHECK(!MPI_Group_rank(even, &number) && number == (rank % 2 ? MPI_UNDEFINED : rank / 2));
  MPI_Group_translate_ranks(all, 2, ranks, odd, found);
  CHECK(found[0] == MPI_UNDEFINED && found[1] == MPI_PROC_NULL);
  CHECK(!MPI_Group_intersection(even, odd, &both) && both == MPI_GROUP_EMPTY && !MPI_Group_free(&both));
  MPI_Group_union(even, odd, &both);
  CHECK(!MPI_Group_compare(all, both, &number) && number == (size > 2 ? MPI_SIMILAR : MPI_IDENT));
  MPI_Comm_create(WORLD, even, &comm);
  CHECK(rank % 2 ? comm == MPI_COMM_NULL : !MPI_Comm_size(comm, &number) && number == (size + 1) / 2);
  MPI_Group_free(&all), MPI_Group_free(&even), MPI_Group_free(&odd), MPI_Group_free(&both);
}

static char deleted[8];

static int note_deletion(MPI_Comm comm, int key, void *value, void *extra) {
  CHECK(comm != MPI_COMM_NULL && key != MPI_KEYVAL_INVALID);
  strcat(extra, value);
  return MPI_SUCCESS;
}

static int leave(MPI_Comm comm, int key, void *value, void *extra) {
  CHECK(comm == MPI_COMM_SELF && key != MPI_KEYVAL_INVALID && !extra && !MPI_Barrier(WORLD));
  *(char *)value = 0;
  return MPI_SUCCESS;
}

static void finalize_has_deleted_the_attributes_of_self(void) {
  if (*deleted) fprintf(stderr, "MPI_COMM_SELF kept its attribute\n"), _Exit(1);
}

static void attributes_follow_their_keys_callbacks(void) {
  MPI_Comm comm, copy;
  MPI_Datatype type, other;
  int copied, dropped, *bound;
  char *value;
  CHECK(!MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &flag) && flag && *bound == INT_MAX);
  MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_deletion, &copied, deleted);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_deletion, &dropped, deleted);
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_attr(comm, copied, "a"), MPI_Comm_set_attr(comm, copied, "b"), MPI_Comm_set_attr(comm, dropped, "c");
  MPI_Comm_dup(comm, &copy);
  CHECK(!MPI_Comm_get_attr(copy, copied, &value, &flag) && flag && *value == 'b');
  CHECK(!MPI_Comm_get_attr(copy, dropped, &value, &flag) && !flag);
  MPI_Comm_delete_attr(copy, copied);
  CHECK(!MPI_Comm_free_keyval(&copied) && copied == MPI_KEYVAL_INVALID);
  MPI_Comm_free(&copy), MPI_Comm_free(&comm);
  CHECK(!strcmp(deleted, "abcb"));

  MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &copied, NULL);
  MPI_Type_dup(MPI_INT, &type), MPI_Type_set_attr(type, copied, "d"), MPI_Type_dup(type, &other);
  CHECK(!MPI_Type_get_attr(other, copied, &value, &flag) && flag && *value == 'd');

  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, leave, &dropped, NULL);
  MPI_Comm_set_attr(MPI_COMM_SELF, dropped, deleted);
  atexit(finalize_has_deleted_the_attributes_of_self);
}

static void an_info_value_may_have_the_greatest_length(void) {
  static char value[MPI_MAX_INFO_VAL + 1];
  MPI_Info info;
  memset(value, 'v', MPI_MAX_INFO_VAL), memset(text, '?', sizeof text);
  CHECK(!MPI_Info_create(&info) && !MPI_Info_set(info, "long", value));
  number = MPI_MAX_INFO_VAL;
  CHECK(!MPI_Info_get_string(info, "long", &number, text, &flag) && number == sizeof value);
  CHECK(!strcmp(text, value + 1) && text[MPI_MAX_INFO_VAL] == '?');
  CHECK(!MPI_Info_get(info, "long", MPI_MAX_INFO_VAL, text, &flag) && !strcmp(text, value) && text[sizeof value] == '?');
  MPI_Info_free(&info);
}

static void an_info_object_keeps_keys_in_order(void) {
  MPI_Info info, copy;
  MPI_Info_create(&info);
  MPI_Info_set(info, "one", "1"), MPI_Info_set(info, "two", "2"), MPI_Info_set(info, "one", "first");
  MPI_Info_dup(info, &copy), MPI_Info_delete(info, "one");
  CHECK(!MPI_Info_get_nkeys(info, &number) && number == 1);
  CHECK(!MPI_Info_get_nthkey(copy, 1, text) && !strcmp(text, "two"));
  number = 3;
  CHECK(!MPI_Info_get_string(copy, "one", &number, text, &flag) && flag && number == 6 && !strcmp(text, "fi"));
  CHECK(!MPI_Info_get(copy, "one", 3, text, &flag) && !strcmp(text, "fir"));
  CHECK(!MPI_Info_get_valuelen(info, "one", &number, &flag) && !flag);
  CHECK(!MPI_Info_get(MPI_INFO_ENV, "maxprocs", 9, text, &flag) && flag && atoi(text) == size);
  CHECK(!MPI_Info_free(&info) && !MPI_Info_free(&copy) && info == MPI_INFO_NULL);
}

static void the_library_describes_itself(void) {
  int major, minor;
  double start = MPI_Wtime();
  CHECK(!MPI_Get_library_version(text, &number) && !strncmp(text, "Tagrail", 7));
  CHECK(!MPI_Get_version(&major, &minor) && major == 5 && minor == 0);
  CHECK(!MPI_Get_processor_name(text, &number) && number > 0 && number == (int)strlen(text));
  CHECK(!MPI_Is_thread_main(&flag) && flag && !MPI_Query_thread(&number) && number == MPI_THREAD_MULTIPLE);
  CHECK(MPI_Wtime() > start && MPI_Wtick() > 0 && !MPI_Pcontrol(1, "ignored"));
  MPI_Abi_get_version(&major, &minor);
#ifdef MPI_ABI_VERSION
  CHECK(major == 1 && minor == 0);
#else
  MPI_Status status = {.MPI_TAG = 5}, copy;
  MPI_Fint words[MPI_F_STATUS_SIZE];
  CHECK(major == -1 && minor == -1 && MPI_Comm_f2c(MPI_Comm_c2f(WORLD)) == WORLD && MPI_UNWEIGHTED != MPI_WEIGHTS_EMPTY);
  CHECK(!MPI_Status_c2f(&status, words) && words[MPI_F_TAG] == 5 && !MPI_Status_f2c(words, &copy) && copy.MPI_TAG == 5);
#endif
}

static void run(void) {
  a_split_has_its_own_ranks_even_after_it_is_freed();
  a_duplicate_has_its_own_messages_and_name();
  groups_combine_and_make_communicators();
  attributes_follow_their_keys_callbacks();
  an_info_object_keeps_keys_in_order();
  an_info_value_may_have_the_greatest_length();
  the_library_describes_itself();
}
