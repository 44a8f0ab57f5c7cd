! A status goes from an array to the derived type and back.
program statuses
  use checks
  implicit none
  type(MPI_Status) :: status
  integer :: numbers(MPI_STATUS_SIZE), back(MPI_STATUS_SIZE), got
  call start()
  call MPI_Sendrecv(rank, 1, MPI_INTEGER, right, 7, got, 1, MPI_INTEGER, left, 7, world, numbers, ierr)
  call MPI_Status_f2f08(numbers, status, ierr)
  call check(status%MPI_SOURCE == left .and. status%MPI_TAG == 7, 'the fields')
  call MPI_Status_f082f(status, back, ierr)
  call check(all(back == numbers), 'the way back')
  call finish()
end
