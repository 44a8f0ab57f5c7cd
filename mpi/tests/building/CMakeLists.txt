cmake_minimum_required(VERSION 3.18)
project(hello C CXX Fortran)

find_package(MPI 5.0 REQUIRED)
if(NOT MPI_Fortran_HAVE_F77_HEADER OR NOT MPI_Fortran_HAVE_F90_MODULE)
  message(FATAL_ERROR "mpif.h or the module mpi was not found")
endif()

add_executable(c hello.c)
target_link_libraries(c MPI::MPI_C)
add_executable(cpp hello.cpp)
target_link_libraries(cpp MPI::MPI_CXX)
add_executable(f90 hello.f90)
target_link_libraries(f90 MPI::MPI_Fortran)
