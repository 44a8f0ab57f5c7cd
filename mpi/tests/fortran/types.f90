! The derived types of the module.
program types
  use checks
  implicit none
  type(MPI_Comm) :: comms(2)
  type(MPI_Status) :: status
  class(*), allocatable :: boxed
  call start()
  comms%MPI_VAL = [world, MPI_COMM_SELF]
  call check(comms(1) == MPI_Comm(world) .and. .not. (comms(1) == comms(2)), '==')
  call check(comms(1) /= comms(2) .and. .not. (comms(2) /= comms(2)), '/=')
  call check(MPI_Datatype(1) == MPI_Datatype(1) .and. MPI_Errhandler(1) /= MPI_Errhandler(2) &
    .and. MPI_File(1) == MPI_File(1) .and. MPI_Group(1) /= MPI_Group(2) .and. MPI_Info(1) == MPI_Info(1) &
    .and. MPI_Message(1) /= MPI_Message(2) .and. MPI_Op(1) == MPI_Op(1) .and. MPI_Request(1) /= MPI_Request(2) &
    .and. MPI_Session(1) == MPI_Session(1) .and. MPI_Win(1) /= MPI_Win(2), 'the other handles')
  status%MPI_TAG = 7
  allocate(boxed, source=status)
  call check(storage_size(boxed) == 32 * MPI_STATUS_SIZE, 'the size of a status')
  call check(tag_of(transfer(boxed, [0])) == 7, 'a copy of a status')
  call finish()
contains
  integer function tag_of(numbers)
    integer, intent(in) :: numbers(:)
    tag_of = numbers(MPI_TAG)
  end
end
