! Partitioned messages, whose count has 8 bytes, of which MPICH reads 4.
program partitioned
  use checks
  implicit none
  ! A count that is read with the wrong width takes in its neighbour.
  integer(COUNT_KIND) :: counts(2) = [2, -1]
  integer :: requests(2), sent(4)
  integer, volatile :: got(4)
  call start()
  sent = rank
  call MPI_Psend_init(sent, 2, counts(1), MPI_INTEGER, right, 0, world, MPI_INFO_NULL, requests(1), ierr)
  call MPI_Precv_init(got, 2, counts(1), MPI_INTEGER, source=left, tag=0, comm=world, info=MPI_INFO_NULL, &
    request=requests(2), ierror=ierr)
  call MPI_Startall(2, requests, ierr)
  call MPI_Pready_range(0, 1, requests(1), ierr)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierr)
  call check(all(got == left), 'the partitions')
  call MPI_Request_free(requests(1), ierr)
  call MPI_Request_free(requests(2), ierr)
  call finish()
end
