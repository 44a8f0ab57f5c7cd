! What the test programs share.
module checks
  use mpi
  implicit none
  integer, parameter :: world = MPI_COMM_WORLD, address = MPI_ADDRESS_KIND
  integer :: rank, ranks, left, right, ierr
contains
  subroutine start()
    logical :: flag
    integer :: provided
    call MPI_Initialized(flag, ierr)
    call check(.not. flag, 'not yet initialized')
    call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, ierr)
    call check(provided == MPI_THREAD_FUNNELED, 'thread level')
    call MPI_Comm_rank(world, rank, ierr)
    call MPI_Comm_size(world, ranks, ierr)
    left = modulo(rank - 1, ranks)
    right = modulo(rank + 1, ranks)
  end

  subroutine finish()
    call MPI_Finalize(ierr)
    print '(a, i0)', 'passed as one of ', ranks
  end

  subroutine check(truth, what)
    logical, intent(in) :: truth
    character(*), intent(in) :: what
    if (.not. truth) error stop what
  end
end
