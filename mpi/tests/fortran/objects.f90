! Strings, callbacks and attributes, some of them shared with the C of mixed.c.
module callbacks
  use checks
  implicit none
  integer(address), parameter :: big = 2_address**40
  integer(address) :: deleted = 0
  integer :: raised_on = 0, raised = 0
contains
  subroutine append_digits(first, second, count, datatype)
    integer :: count, datatype, first(count), second(count)
    call check(datatype == MPI_INTEGER, 'the datatype of an operation')
    second = first * 10**(1 + int(log10(real(second)))) + second
  end

  subroutine note_error(comm, code)
    integer :: comm, code
    raised_on = comm
    raised = code
  end

  subroutine add_extra(comm, key, extra, old, new, flag, ierror)
    integer :: comm, key, ierror
    integer(address) :: extra, old, new
    logical :: flag
    new = old + extra
    flag = comm == world .and. key /= MPI_KEYVAL_INVALID
    ierror = MPI_SUCCESS
  end

  subroutine sum_deleted(comm, key, value, extra, ierror)
    integer :: comm, key, ierror
    integer(address) :: value, extra
    deleted = deleted + value
    ierror = MPI_SUCCESS
  end

  subroutine query(extra, status, ierror)
    integer(address) :: extra
    integer :: status(MPI_STATUS_SIZE), ierror
    status(MPI_TAG) = int(extra)
    call MPI_Status_set_cancelled(status, .true., ierror)
  end

  subroutine release(extra, ierror)
    integer(address) :: extra
    integer :: ierror
    extra = -extra
    ierror = MPI_SUCCESS
  end

  subroutine cancel(extra, is_complete, ierror)
    integer(address) :: extra
    logical :: is_complete
    integer :: ierror
    if (.not. is_complete) extra = extra + 1
    ierror = MPI_SUCCESS
  end
end

program objects
  use callbacks
  implicit none
  integer(address), external :: value_in_c, set_in_c
  logical, external :: c_knows
  call start()
  call strings()
  call operations_and_handlers()
  call generalized_requests()
  call attributes()
  call allocations()
  call finish()
contains
  subroutine strings()
    character(MPI_MAX_OBJECT_NAME) :: name
    character(4) :: short(2)
    integer :: info, length
    logical :: flag
    call MPI_Comm_set_name(world, ' all of us   ', ierr)
    name = repeat('x', len(name))
    call MPI_Comm_get_name(world, name, length, ierr)
    call check(name == ' all of us' .and. length == 10, 'a name keeps its indent and is padded')
    call MPI_Comm_set_name(world, repeat('y', len(name)), ierr)
    call MPI_Comm_get_name(world, name, length, ierr)
    call check(name == repeat('y', len(name)), 'the longest name')
    call MPI_Info_create(info, ierr)
    call MPI_Info_set(info, '  colour ', ' deep blue  ', ierr)
    short = 'kept'
    call MPI_Info_get(info, 'shape', 4, short(1), flag, ierr)
    call check(.not. flag .and. short(1) == 'kept', 'a missing key changes nothing')
    call MPI_Info_get(info, 'colour', 20, short(1), flag, ierr)
    call check(flag .and. all(short == ['deep', 'kept']), 'a value is cut at its variable')
    length = 6
    call MPI_Info_get_string(info, 'colour', length, name, flag, ierr)
    call check(name == 'deep b' .and. length == 9, 'lengths count no final zero')
  end

  subroutine operations_and_handlers()
    integer :: op, digits, handler, comm, class, length, i
    character(MPI_MAX_ERROR_STRING) :: text
    call MPI_Op_create(append_digits, .false., op, ierr)
    call MPI_Allreduce(rank + 1, digits, 1, MPI_INTEGER, op, world, ierr)
    call check(digits == sum([(i * 10**(ranks - i), i = 1, ranks)]), 'an operation in rank order')
    call MPI_Comm_dup(world, comm, ierr)
    call MPI_Comm_create_errhandler(note_error, handler, ierr)
    call MPI_Comm_set_errhandler(comm, handler, ierr)
    call MPI_Send(digits, 1, MPI_INTEGER, ranks, 0, comm, ierr)
    call check(raised_on == comm .and. raised == ierr, 'a handler')
    call MPI_Error_class(raised, class, ierr)
    call MPI_Error_string(raised, text, length, ierr)
    call check(class == MPI_ERR_RANK .and. index(text, 'MPI_Send') > 0 .and. length == len_trim(text), 'an error')
  end

  subroutine generalized_requests()
    integer(address), volatile :: extra
    integer :: request, status(MPI_STATUS_SIZE)
    logical :: flag
    extra = 41
    call MPI_Grequest_start(query, release, cancel, extra, request, ierr)
    call MPI_Cancel(request, ierr)
    call MPI_Grequest_complete(request, ierr)
    call MPI_Wait(request, status, ierr)
    call MPI_Test_cancelled(status, flag, ierr)
    call check(flag .and. status(MPI_TAG) == 42 .and. extra == -42, 'a generalized request')
    call check(c_knows(world, status, 42, MPI_STATUS_IGNORE), 'handles and statuses in C')
  end

  subroutine attributes()
    integer :: key, old_key, pointer_key, copy, small
    integer(address) :: value, pointer
    logical :: flag
    call MPI_Comm_get_attr(world, MPI_TAG_UB, value, flag, ierr)
    call check(flag .and. value == huge(0), 'a predefined attribute')
    call MPI_Attr_get(world, MPI_IO, small, flag, ierr)
    call check(flag .and. small == MPI_ANY_SOURCE, 'a predefined attribute in MPI-1')
    call MPI_Comm_create_keyval(add_extra, sum_deleted, key, 3_address, ierr)
    call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, old_key, 0, ierr)
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, pointer_key, 0_address, ierr)
    call MPI_Comm_set_attr(world, key, big, ierr)
    call MPI_Attr_put(world, old_key, -5, ierr)
    pointer = set_in_c(world, pointer_key, 99)
    call MPI_Comm_dup(world, copy, ierr)
    call check(value_in_c(copy, key) == big + 3, 'C gets a pointer to the integer')
    call MPI_Comm_get_attr(copy, old_key, value, flag, ierr)
    call check(value == -5, 'an INTEGER keeps its sign')
    call MPI_Comm_get_attr(copy, pointer_key, value, flag, ierr)
    call check(value == pointer, 'Fortran gets the address that C set')
    call check(value_in_c(copy, pointer_key) == 99, 'a copied pointer stays one')
    call MPI_Comm_free(copy, ierr)
    call MPI_Comm_delete_attr(world, key, ierr)
    call MPI_Comm_get_attr(world, key, value, flag, ierr)
    call check(.not. flag .and. deleted == 2 * big + 3, 'deleted values')
  end

  subroutine allocations()
    integer, external :: allocations_so_far
    integer :: requests(2), counts(3), round, sent, got
    ! The first round warms the engine.
    do round = 1, 3
      counts(round) = allocations_so_far()
      if (round == 2) then
        call exchange_in_c()
      else
        call MPI_Irecv(got, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1), ierr)
        call MPI_Isend(sent, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(2), ierr)
        call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierr)
      end if
      counts(round) = allocations_so_far() - counts(round)
    end do
    call check(allocations_so_far() > 0 .and. counts(3) <= counts(2), 'Fortran allocates no more than C')
  end
end
