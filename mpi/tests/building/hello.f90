! Says which library it runs on.
program hello
  use mpi
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  integer :: length, size, ierr
  call MPI_Init(ierr)
  call MPI_Comm_size(MPI_COMM_WORLD, size, ierr)
  call MPI_Get_library_version(version, length, ierr)
  print '(a, 1x, i0)', version(:7), size
  call MPI_Finalize(ierr)
end
