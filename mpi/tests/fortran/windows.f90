! Windows: their memory as a C pointer, and their predefined attributes as values.
program windows
  use, intrinsic :: iso_c_binding
  use checks
  implicit none
  type(c_ptr) :: base
  integer, pointer, volatile :: numbers(:)
  integer :: win, i
  integer(address) :: values(4)
  integer, parameter :: keys(4) = [MPI_WIN_BASE, MPI_WIN_SIZE, MPI_WIN_DISP_UNIT, MPI_WIN_CREATE_FLAVOR]
  logical :: flag
  call start()
  call MPI_Win_allocate(40_address, 4, MPI_INFO_NULL, world, base, win, ierr)
  do i = 1, 4
    call MPI_Win_get_attr(win, keys(i), values(i), flag, ierr)
  end do
  call check(all(values == [integer(address) :: transfer(base, 0_address), 40, 4, MPI_WIN_FLAVOR_ALLOCATE]), 'attributes')
  call c_f_pointer(base, numbers, [10])
  numbers = -1
  call MPI_Win_fence(0, win, ierr)
  call MPI_Put(rank, 1, MPI_INTEGER, right, 2_address, 1, MPI_INTEGER, win, ierr)
  call MPI_Win_fence(0, win, ierr)
  call check(all(numbers(2:4) == [-1, left, -1]), 'a put')
  call MPI_Win_free(win, ierr)
  call check(win == MPI_WIN_NULL, 'a freed window')
  call finish()
end
