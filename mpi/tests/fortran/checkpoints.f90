! The extensions have bindings too: a name, a protected region, and hooks that are functions.
program checkpoints
  use checks
  implicit none
  integer, external :: count_call
  integer(address), save :: calls = 0
  integer :: step
  logical :: restored
  call start()
  step = 10 + rank
  call MPIX_Checkpoint_protect('step  ', step, 4_MPI_COUNT_KIND, ierr)
  call MPIX_Checkpoint_hooks('counter', count_call, count_call, count_call, calls, ierr)
  call MPIX_Checkpoint_restore(restored, ierr)
  if (restored) then
    call check(step == 20 + rank .and. calls == 1, 'a restart')
  else
    step = 20 + rank
    call MPIX_Checkpoint(ierr)
    call check(calls == 2, 'hooks before and after')
  end if
  print '(a, l1)', 'restored ', restored
  call finish()
end

integer function count_call(calls)
  use checks
  integer(address) :: calls
  calls = calls + 1
  count_call = MPI_SUCCESS
end
