/* Predefined and derived datatypes, and packing. */
#include <stddef.h>

#include "check.h"

static MPI_Datatype type;
static MPI_Status status;

static void is(MPI_Datatype predefined, const char *name, int bytes, MPI_Aint extent) {
  char text[MPI_MAX_OBJECT_NAME];
  int number;
  MPI_Aint lower, length;
  CHECK(!MPI_Type_get_name(predefined, text, &number) && !strcmp(text, name));
  CHECK(!MPI_Type_size(predefined, &number) && number == bytes);
  CHECK(!MPI_Type_get_extent(predefined, &lower, &length) && lower == 0 && length == extent);
  CHECK(MPI_Type_fromint(MPI_Type_toint(predefined)) == predefined);
}
#define PLAIN(name, c) is(name, #name, sizeof(c), sizeof(c))
#define PAIR(name, c) is(name, #name, sizeof(c) + sizeof(int), sizeof(struct { c value; int index; }))

/* Sends one `type` of the numbers 0, 1, ... and expects those in `picked`, as digits. Frees the type. */
static void picks(const char *picked) {
  int numbers[16], in[16], count = (int)strlen(picked);
  for (int i = 0; i < 16; i++) numbers[i] = i;
  MPI_Request request;
  MPI_Type_commit(&type);
  MPI_Issend(numbers, 1, type, right, 0, WORLD, &request);
  MPI_Type_free(&type);
  MPI_Recv(in, 16, MPI_INT, left, 0, WORLD, &status);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(count_of(&status, MPI_INT) == count && type == MPI_DATATYPE_NULL);
  for (int i = 0; i < count; i++) CHECK(in[i] == picked[i] - '0');
}

static void each_constructor_picks_its_elements(void) {
  int lengths[] = {2, 1}, items[] = {5, 1}, sizes[] = {3, 3}, part[] = {2, 2}, starts[] = {1, 0};
  int kinds[] = {MPI_DISTRIBUTE_CYCLIC}, nine[] = {9}, defaults[] = {MPI_DISTRIBUTE_DFLT_DARG}, grid[] = {2};
  MPI_Aint bytes[] = {20, 4};
  MPI_Count large_lengths[] = {2, 1}, large_items[] = {5, 1};
  MPI_Datatype ints[] = {MPI_INT, MPI_INT}, wide;
  MPI_Type_contiguous(3, MPI_INT, &type), picks("012");
  MPI_Type_vector(2, 2, 3, MPI_INT, &type), picks("0134");
  MPI_Type_create_hvector(3, 1, 8, MPI_INT, &type), picks("024");
  MPI_Type_indexed(2, lengths, items, MPI_INT, &type), picks("561");
  MPI_Type_indexed_c(2, large_lengths, large_items, MPI_INT, &type), picks("561");
  MPI_Type_create_hindexed(2, lengths, bytes, MPI_INT, &type), picks("561");
  MPI_Type_create_indexed_block(2, 2, items, MPI_INT, &type), picks("5612");
  MPI_Type_create_hindexed_block(2, 2, bytes, MPI_INT, &type), picks("5612");
  MPI_Type_create_struct(2, lengths, bytes, ints, &type), picks("561");
  MPI_Type_create_subarray(2, sizes, part, starts, MPI_ORDER_C, MPI_INT, &type), picks("3467");
  MPI_Type_create_subarray(2, sizes, part, starts, MPI_ORDER_FORTRAN, MPI_INT, &type), picks("1245");
  MPI_Type_create_darray(2, 1, 1, nine, kinds, defaults, grid, MPI_ORDER_C, MPI_INT, &type), picks("1357");
  MPI_Type_create_resized(MPI_INT, 0, 12, &wide);
  MPI_Type_contiguous(3, wide, &type), picks("036");
  MPI_Type_dup(wide, &type), picks("0");
  MPI_Type_free(&wide);
}

static void a_struct_of_addresses_packs_and_counts_its_elements(void) {
  struct { char letter; double numbers[2]; } item = {'x', {1.5, 2.5}};
  char packed[17];
  int lengths[] = {1, 2}, position = 0, number;
  MPI_Aint places[2], lower, extent;
  MPI_Datatype types[] = {MPI_CHAR, MPI_DOUBLE};
  MPI_Get_address(&item.letter, places), MPI_Get_address(item.numbers, places + 1);
  CHECK(MPI_Aint_add(places[0], 8) == places[1] && MPI_Aint_diff(places[1], places[0]) == 8);
  MPI_Type_create_struct(2, lengths, places, types, &type);
  MPI_Type_commit(&type);
  CHECK(!MPI_Type_get_true_extent(type, &lower, &extent) && lower == places[0] && extent == sizeof item);
  CHECK(!MPI_Pack_size(1, type, WORLD, &number) && number == sizeof packed);
  CHECK(!MPI_Pack(MPI_BOTTOM, 1, type, packed, number, &position, WORLD) && position == number);
  memset(&item, 0, sizeof item);
  MPI_Sendrecv(packed, 9, MPI_PACKED, right, 0, MPI_BOTTOM, 1, type, left, 0, WORLD, &status);
  CHECK(item.letter == 'x' && item.numbers[0] == 1.5 && item.numbers[1] == 0);
  CHECK(count_of(&status, type) == MPI_UNDEFINED && !MPI_Get_elements(&status, type, &number) && number == 2);
  CHECK(!MPI_Status_set_elements(&status, type, 5) && count_of(&status, MPI_BYTE) == 17 + 9);
  position = 0;
  CHECK(!MPI_Unpack(packed, sizeof packed, &position, MPI_BOTTOM, 1, type, WORLD) && item.numbers[1] == 2.5);
  MPI_Type_free(&type);
}

static void a_size_past_an_int_needs_the_large_form(void) {
  int number;
  MPI_Count large;
  MPI_Type_contiguous_c(3000000000, MPI_INT, &type);
  CHECK(!MPI_Type_size(type, &number) && number == MPI_UNDEFINED);
  CHECK(!MPI_Type_size_c(type, &large) && large == 12000000000);
  MPI_Type_free(&type);
}

static void run(void) {
  PLAIN(MPI_BYTE, char), PLAIN(MPI_CHAR, char), PLAIN(MPI_WCHAR, wchar_t), PLAIN(MPI_SHORT, short), PLAIN(MPI_INT, int);
  PLAIN(MPI_UNSIGNED_LONG, long), PLAIN(MPI_FLOAT, float), PLAIN(MPI_DOUBLE, double), PLAIN(MPI_AINT, MPI_Aint);
  PLAIN(MPI_LONG_DOUBLE, long double), PLAIN(MPI_C_BOOL, _Bool), PLAIN(MPI_C_DOUBLE_COMPLEX, double _Complex);
  PAIR(MPI_FLOAT_INT, float), PAIR(MPI_DOUBLE_INT, double), PAIR(MPI_SHORT_INT, short), PAIR(MPI_2INT, int);
  PAIR(MPI_LONG_INT, long), PAIR(MPI_LONG_DOUBLE_INT, long double);
  each_constructor_picks_its_elements();
  a_struct_of_addresses_packs_and_counts_its_elements();
  a_size_past_an_int_needs_the_large_form();
}
