! Messages, requests and collectives through the module: sentinels, statuses, indices and arrays of handles.
program messages
  use, intrinsic :: iso_c_binding
  use checks
  implicit none
  call start()
  call statuses()
  call indices()
  call late_arrival()
  call many_requests()
  call absolute_addresses()
  call reductions()
  call typed_exchanges()
  call memory()
  call check(all(MPI_STATUS_IGNORE == 0) .and. all(MPI_STATUSES_IGNORE == 0), 'an ignored status is not written')
  call finish()
contains
  subroutine statuses()
    integer :: status(MPI_STATUS_SIZE), count, request
    real(8) :: sent(2, 3), got(10)
    character(5) :: word
    sent = rank + 0.5
    call MPI_Isend(sent, 6, MPI_DOUBLE_PRECISION, right, 7, world, request, ierr)
    call MPI_Recv(got, 10, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, MPI_ANY_TAG, world, status, ierr)
    call MPI_Get_count(status, MPI_REAL8, count, ierr)
    call check(status(MPI_SOURCE) == left .and. status(MPI_TAG) == 7 .and. count == 6, 'status')
    call check(all(got(:6) == left + 0.5), 'reals')
    call MPI_Waitall(array_of_statuses=MPI_STATUSES_IGNORE, count=1, array_of_requests=[request], ierror=ierr)
    call MPI_Sendrecv('hello', 5, MPI_CHARACTER, right, 8, word, 5, MPI_CHARACTER, left, 8, world, &
      MPI_STATUS_IGNORE, ierr)
    call check(word == 'hello', 'characters')
  end

  subroutine indices()
    integer :: requests(3), found(3), statuses(MPI_STATUS_SIZE, 3), index, count, tag
    integer :: got(3)
    logical :: flag
    do tag = 1, 3
      call MPI_Irecv(got(tag), 1, MPI_INTEGER, 0, tag, MPI_COMM_SELF, requests(tag), ierr)
    end do
    call MPI_Testany(3, requests, index, flag, MPI_STATUS_IGNORE, ierr)
    call check(.not. flag .and. index == MPI_UNDEFINED, 'no index yet')
    call MPI_Ssend(20, 1, MPI_INTEGER, 0, 2, MPI_COMM_SELF, ierr)
    call MPI_Waitany(3, requests, index, MPI_STATUS_IGNORE, ierr)
    call check(index == 2 .and. got(2) == 20 .and. requests(2) == MPI_REQUEST_NULL, 'one index')
    call MPI_Ssend(10, 1, MPI_INTEGER, 0, 1, MPI_COMM_SELF, ierr)
    call MPI_Ssend(30, 1, MPI_INTEGER, 0, 3, MPI_COMM_SELF, ierr)
    found = 77
    call MPI_Waitsome(3, requests, count, found, statuses, ierr)
    call check(count == 2 .and. all(found == [1, 3, 77]) .and. all(statuses(MPI_TAG, :2) == [1, 3]), 'some indices')
    call MPI_Waitsome(3, requests, count, found, statuses, ierr)
    call check(count == MPI_UNDEFINED .and. all(found == [1, 3, 77]), 'no indices')
  end

  subroutine late_arrival()
    integer :: got, before, request
    got = 1
    call MPI_Irecv(got, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, ierr)
    before = got
    call MPI_Send(5, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, ierr)
    call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
    call check(got - before == 4, 'the optimizer reads a buffer again after a wait')
  end

  subroutine many_requests()
    integer :: requests(1000), i
    integer :: sent(500), got(500)
    sent = [(1000 * rank + i, i = 1, 500)]
    do i = 1, 500
      call MPI_Irecv(got(i), 1, MPI_INTEGER, left, i, world, requests(i), ierr)
      call MPI_Isend(sent(i), 1, MPI_INTEGER, right, i, world, requests(500 + i), ierr)
    end do
    call MPI_Waitall(1000, requests, MPI_STATUSES_IGNORE, ierr)
    call check(all(got == [(1000 * left + i, i = 1, 500)]) .and. all(requests == MPI_REQUEST_NULL), 'many requests')
  end

  subroutine absolute_addresses()
    integer, parameter :: types(2) = [MPI_INTEGER, MPI_COMPLEX]
    integer :: number
    complex :: wave
    integer :: both, lengths(3), parts(2)
    integer(address) :: places(2), again(2)
    call MPI_Get_address(number, places(1), ierr)
    call MPI_Get_address(wave, places(2), ierr)
    call check(MPI_Aint_add(places(1), MPI_Aint_diff(places(2), places(1))) == places(2), 'address arithmetic')
    call MPI_Type_create_struct(2, [1, 1], places, types, both, ierr)
    call MPI_Type_commit(both, ierr)
    number = rank + 5
    wave = cmplx(rank, 2)
    call MPI_Bcast(MPI_BOTTOM, 1, both, 0, world, ierr)
    call check(number == 5 .and. wave == (0, 2), 'MPI_BOTTOM')
    call MPI_Type_get_contents(both, 3, 2, 2, lengths, again, parts, ierr)
    call check(all(parts == types) .and. all(again == places), 'contents')
    call MPI_Type_free(both, ierr)
    call check(both == MPI_DATATYPE_NULL, 'a freed handle')
  end

  subroutine reductions()
    logical :: flags(2)
    real(8) :: pair(2)
    real(selected_real_kind(30)) :: fine
    integer :: kind, bytes
    flags = [.true., rank /= ranks - 1]
    call MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_LOGICAL, MPI_LAND, world, ierr)
    call check(flags(1) .and. .not. flags(2), 'logicals in place')
    pair = [-rank, rank]
    call MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2DOUBLE_PRECISION, MPI_MINLOC, world, ierr)
    call check(all(pair == [1 - ranks, ranks - 1]), 'pairs')
    fine = 1 + 64 * epsilon(fine)
    call MPI_Sizeof(fine, bytes, ierr)
    call MPI_Type_match_size(MPI_TYPECLASS_REAL, bytes, kind, ierr)
    call MPI_Allreduce(MPI_IN_PLACE, fine, 1, kind, MPI_SUM, world, ierr)
    call check(fine == ranks * (1 + 64 * epsilon(fine)), 'quadruple precision')
    call MPI_Sizeof(reshape([1_2, 2_2], [1, 2]), bytes, ierr)
    call check(bytes == 2, 'the size of an element')
  end

  subroutine typed_exchanges()
    integer :: values(ranks), got(2), ring, graph, dims(1), place(1), sources, destinations, i
    logical :: periodic(1), weighted
    values = [(100 * rank + i, i = 0, ranks - 1)]
    call MPI_Alltoallw(MPI_IN_PLACE, [0], [0], [0], values, spread(1, 1, ranks), [(4 * i, i = 0, ranks - 1)], &
      spread(MPI_INTEGER, 1, ranks), world, ierr)
    call check(all(values == [(100 * i + rank, i = 0, ranks - 1)]), 'alltoallw')
    call MPI_Cart_create(world, 1, [ranks], [.true.], .false., ring, ierr)
    call MPI_Cart_get(ring, 1, dims, periodic, place, ierr)
    call check(periodic(1) .and. place(1) == rank, 'periods')
    call MPI_Dist_graph_create_adjacent(world, 2, [left, right], MPI_UNWEIGHTED, 2, [right, left], MPI_UNWEIGHTED, &
      MPI_INFO_NULL, .false., graph, ierr)
    call MPI_Dist_graph_neighbors_count(graph, sources, destinations, weighted, ierr)
    call check(.not. weighted, 'MPI_UNWEIGHTED')
    do i = 1, 2
      got = -1
      call MPI_Neighbor_alltoallw([rank, rank], [1, 1], [0_address, 4_address], [MPI_INTEGER, MPI_INTEGER], &
        got, [1, 1], [0_address, 4_address], [MPI_INTEGER, MPI_INTEGER], merge(ring, graph, i == 1), ierr)
      call check(all(got == [left, right]), 'neighbor_alltoallw')
    end do
  end

  subroutine memory()
    type(c_ptr) :: base
    integer, pointer :: numbers(:)
    integer :: unused, bytes
    call MPI_Alloc_mem(400_address, MPI_INFO_NULL, base, ierr)
    call c_f_pointer(base, numbers, [100])
    numbers = rank
    call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0, ierr)
    call MPI_Bsend(numbers, 100, MPI_INTEGER, right, 0, world, ierr)
    call MPI_Recv(numbers, 100, MPI_INTEGER, left, 0, world, MPI_STATUS_IGNORE, ierr)
    call MPI_F_sync_reg(numbers)
    unused = 9
    call MPI_Buffer_detach(unused, bytes, ierr)
    call check(all(numbers == left) .and. unused == 9, 'allocated and buffered')
    call MPI_Free_mem(numbers, ierr)
  end
end
