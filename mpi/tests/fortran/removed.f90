! The routines that MPI-3 removed and the MPICH ABI keeps. Their addresses are default INTEGERs.
program removed
  use checks
  implicit none
  integer :: numbers(4), places(2), bounds(3), both
  call start()
  call MPI_Address(numbers(4), places(1), ierr)
  call MPI_Address(numbers(1), places(2), ierr)
  call MPI_Type_struct(2, [1, 2], [places(2) - places(1), 0], [MPI_INTEGER, MPI_REAL], both, ierr)
  bounds = 77
  call MPI_Type_extent(both, bounds(2), ierr)
  call MPI_Type_lb(both, bounds(1), ierr)
  call check(all(bounds == [-12, 20, 77]), 'bounds')
  call finish()
end
