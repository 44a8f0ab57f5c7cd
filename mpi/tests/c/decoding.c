/* How datatypes were made, those that are found by their kind, and external32. */
#include <stddef.h>

#include "check.h"

#define LIST(...) ((MPI_Count[]){__VA_ARGS__, END})
#define NONE ((MPI_Count[]){END})
enum { END = -999 };

static MPI_Datatype type;

/* The type was made of ints by `combiner`, with these integers, addresses and large counts. Frees it. */
static void made(int combiner, MPI_Count *integers, MPI_Count *addresses, MPI_Count *large) {
  MPI_Count counts[4], found_large[20];
  MPI_Aint found_addresses[20];
  MPI_Datatype parts[2];
  int found_combiner, found[20], plain[4];
  CHECK(!MPI_Type_get_envelope_c(type, counts, counts + 1, counts + 2, counts + 3, &found_combiner));
  CHECK(found_combiner == combiner && counts[3] == (combiner == MPI_COMBINER_STRUCT ? 2 : 1));
  CHECK(integers[counts[0]] == END && addresses[counts[1]] == END && large[counts[2]] == END);
  if (counts[2]) {
    FAILS(MPI_ERR_TYPE, "_c form", MPI_Type_get_envelope(type, plain, plain + 1, plain + 2, plain + 3));
    FAILS(MPI_ERR_ARG, "max_large", MPI_Type_get_contents_c(type, 20, 20, 0, 2, found, NULL, found_large, parts));
    CHECK(!MPI_Type_get_contents_c(type, 20, 20, 20, 2, found, found_addresses, found_large, parts));
  } else {
    CHECK(!MPI_Type_get_envelope(type, plain, plain + 1, plain + 2, plain + 3) && plain[0] == counts[0]);
    CHECK(!MPI_Type_get_contents(type, 20, 20, 2, found, found_addresses, parts));
  }
  for (int i = 0; i < counts[0]; i++) CHECK(found[i] == integers[i]);
  for (int i = 0; i < counts[1]; i++) CHECK(found_addresses[i] == addresses[i]);
  for (int i = 0; i < counts[2]; i++) CHECK(found_large[i] == large[i]);
  CHECK(parts[0] == MPI_INT && !MPI_Type_free(&type));
}

static void each_constructor_gives_back_its_arguments(void) {
  enum { C = MPI_ORDER_C, F = MPI_ORDER_FORTRAN, CYCLIC = MPI_DISTRIBUTE_CYCLIC, WHOLE = MPI_DISTRIBUTE_NONE };
  int a[] = {2, 1}, b[] = {5, 3}, zeros[] = {0, 0}, kinds[] = {CYCLIC, WHOLE};
  MPI_Count big_a[] = {2, 1}, big_b[] = {5, 3}, big_zeros[] = {0, 0};
  MPI_Aint bytes[] = {20, -4};
  MPI_Datatype two[] = {MPI_INT, MPI_DOUBLE};
  MPI_Type_dup(MPI_INT, &type), made(MPI_COMBINER_DUP, NONE, NONE, NONE);
  MPI_Type_contiguous(3, MPI_INT, &type), made(MPI_COMBINER_CONTIGUOUS, LIST(3), NONE, NONE);
  MPI_Type_contiguous_c(5000000000, MPI_INT, &type), made(MPI_COMBINER_CONTIGUOUS, NONE, NONE, LIST(5000000000));
  MPI_Type_vector(2, 3, -4, MPI_INT, &type), made(MPI_COMBINER_VECTOR, LIST(2, 3, -4), NONE, NONE);
  MPI_Type_vector_c(2, 3, 0, MPI_INT, &type), made(MPI_COMBINER_VECTOR, NONE, NONE, LIST(2, 3, 0));
  MPI_Type_create_hvector(2, 3, 40, MPI_INT, &type), made(MPI_COMBINER_HVECTOR, LIST(2, 3), LIST(40), NONE);
  MPI_Type_create_hvector_c(2, 3, 40, MPI_INT, &type), made(MPI_COMBINER_HVECTOR, NONE, NONE, LIST(2, 3, 40));
  MPI_Type_indexed(2, a, b, MPI_INT, &type), made(MPI_COMBINER_INDEXED, LIST(2, 2, 1, 5, 3), NONE, NONE);
  MPI_Type_create_hindexed(2, a, bytes, MPI_INT, &type), made(MPI_COMBINER_HINDEXED, LIST(2, 2, 1), LIST(20, -4), NONE);
  MPI_Type_create_indexed_block(2, 7, b, MPI_INT, &type), made(MPI_COMBINER_INDEXED_BLOCK, LIST(2, 7, 5, 3), NONE, NONE);
  MPI_Type_create_hindexed_block(2, 7, bytes, MPI_INT, &type);
  made(MPI_COMBINER_HINDEXED_BLOCK, LIST(2, 7), LIST(20, -4), NONE);
  MPI_Type_create_struct(2, a, bytes, two, &type), made(MPI_COMBINER_STRUCT, LIST(2, 2, 1), LIST(20, -4), NONE);
  MPI_Type_create_struct_c(2, big_a, big_b, two, &type), made(MPI_COMBINER_STRUCT, NONE, NONE, LIST(2, 2, 1, 5, 3));
  MPI_Type_create_resized(MPI_INT, -1, 9, &type), made(MPI_COMBINER_RESIZED, NONE, LIST(-1, 9), NONE);
  MPI_Type_create_resized_c(MPI_INT, -1, 9, &type), made(MPI_COMBINER_RESIZED, NONE, NONE, LIST(-1, 9));
  MPI_Type_create_subarray(2, b, a, zeros, F, MPI_INT, &type);
  made(MPI_COMBINER_SUBARRAY, LIST(2, 5, 3, 2, 1, 0, 0, F), NONE, NONE);
  MPI_Type_create_subarray_c(2, big_b, big_a, big_zeros, C, MPI_INT, &type);
  made(MPI_COMBINER_SUBARRAY, LIST(2, C), NONE, LIST(5, 3, 2, 1, 0, 0));
  MPI_Type_create_darray(2, 1, 2, b, kinds, b, a, C, MPI_INT, &type);
  made(MPI_COMBINER_DARRAY, LIST(2, 1, 2, 5, 3, CYCLIC, WHOLE, 5, 3, 2, 1, C), NONE, NONE);
  MPI_Type_create_darray_c(2, 1, 2, big_b, kinds, b, a, C, MPI_INT, &type);
  made(MPI_COMBINER_DARRAY, LIST(2, 1, 2, CYCLIC, WHOLE, 5, 3, 2, 1, C), NONE, LIST(5, 3));
}

static void a_part_outlives_its_handle(void) {
  MPI_Datatype inner, outer;
  int count;
  MPI_Type_vector_c(2, 3, 4, MPI_INT, &inner), MPI_Type_contiguous(6, inner, &outer), MPI_Type_free(&inner);
  CHECK(!MPI_Type_get_contents(outer, 1, 0, 1, &count, NULL, &type) && count == 6 && !MPI_Type_free(&outer));
  made(MPI_COMBINER_VECTOR, NONE, NONE, LIST(2, 3, 4));
  FAILS(MPI_ERR_TYPE, "named", MPI_Type_get_contents(MPI_INT, 1, 0, 1, &count, NULL, &type));
}

static int size_of(MPI_Datatype of) {
  int bytes;
  return MPI_Type_size(of, &bytes) ? -1 : bytes;
}

static void kinds_select_predefined_types(void) {
  MPI_Datatype again, row;
  int limits[2];
  double sum = 1.5, term = 2;
  CHECK(!MPI_Type_create_f90_integer(2, &type) && size_of(type) == 1);
  CHECK(!MPI_Type_create_f90_integer(10, &type) && size_of(type) == 8);
  CHECK(!MPI_Type_create_f90_complex(MPI_UNDEFINED, 37, &type) && size_of(type) == 8);
  CHECK(!MPI_Type_create_f90_real(7, 3, &type) && !MPI_Type_create_f90_real(7, 3, &again) && again == type);
  CHECK(!MPI_Reduce_local(&term, &sum, 1, type, MPI_SUM) && sum == 3.5);
  CHECK(!MPI_Type_get_contents(type, 2, 0, 0, limits, NULL, NULL) && limits[0] == 7 && limits[1] == 3);
  CHECK(!MPI_Type_dup(type, &row) && !MPI_Type_get_contents(row, 0, 0, 1, NULL, NULL, &again) && again == type);
  FAILS(MPI_ERR_TYPE, "predefined", MPI_Type_free(&type));
  FAILS(MPI_ERR_ARG, "p=34", MPI_Type_create_f90_real(34, 1, &type));
  FAILS(MPI_ERR_ARG, "r=39", MPI_Type_create_f90_integer(39, &type));
  CHECK(!MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &type) && type == MPI_COMPLEX16);
  FAILS(MPI_ERR_ARG, "3 bytes", MPI_Type_match_size(MPI_TYPECLASS_INTEGER, 3, &type));
  CHECK(!MPI_Type_get_value_index(MPI_SHORT, MPI_INT, &type) && type == MPI_SHORT_INT);
  CHECK(!MPI_Type_get_value_index(MPI_CHAR, MPI_FLOAT, &type) && type == MPI_DATATYPE_NULL);
}

#define EXTERNAL(datatype, c, bytes, ...) \
  do { \
    c value = __VA_ARGS__, back; \
    char packed[sizeof bytes]; \
    MPI_Aint end, position = 0; \
    CHECK(!MPI_Pack_external_size("external32", 1, datatype, &end) && end == sizeof bytes - 1); \
    CHECK(!MPI_Pack_external("external32", &value, 1, datatype, packed, end, &position) && position == end); \
    position = 0; \
    CHECK(!MPI_Unpack_external("external32", packed, end, &position, &back, 1, datatype) && position == end); \
    CHECK(!memcmp(packed, bytes, sizeof bytes - 1) && back == value); \
  } while (0)

static void external32_has_the_standards_bytes(void) {
  EXTERNAL(MPI_SHORT, short, "\x01\x02", 0x102);
  EXTERNAL(MPI_LONG, long, "\xff\xff\xff\xfe", -2);
  EXTERNAL(MPI_UNSIGNED_LONG, unsigned long, "\xff\xff\xff\xfe", 0xfffffffe);
  EXTERNAL(MPI_WCHAR, wchar_t, "\x20\xac", 0x20ac);
  EXTERNAL(MPI_DOUBLE, double, "\xc0\x04\0\0\0\0\0\0", -2.5);
  EXTERNAL(MPI_C_FLOAT_COMPLEX, float _Complex, "\x3f\x80\0\0\0\0\0\0", 1);
  EXTERNAL(MPI_LONG_DOUBLE, long double, "\x3f\xff\0\0\0\0\0\0\0\x02\0\0\0\0\0\0", 1 + 0x1p-63L);
  long wide = 1L << 31;
  char packed[8];
  MPI_Aint position = 0;
  FAILS(MPI_ERR_CONVERSION, "MPI_LONG", MPI_Pack_external("external32", &wide, 1, MPI_LONG, packed, 8, &position));
  FAILS(MPI_ERR_TRUNCATE, "7 packed", MPI_Pack_external("external32", &wide, 1, MPI_AINT, packed, 7, &position));
  FAILS(MPI_ERR_UNSUPPORTED_DATAREP, "native", MPI_Pack_external_size("native", 1, MPI_INT, &position));
  CHECK(position == 0);
}

static void run(void) {
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  each_constructor_gives_back_its_arguments();
  a_part_outlives_its_handle();
  kinds_select_predefined_types();
  external32_has_the_standards_bytes();
}
