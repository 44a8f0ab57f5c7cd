AC_INIT([hello], [1])
m4_foreach_w([language], [C C++ Fortran], [
  AC_LANG(language)
  AX_MPI([], [AC_MSG_ERROR([no MPI])])
])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
