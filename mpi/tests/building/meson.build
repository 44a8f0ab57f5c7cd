project('hello', 'c', 'cpp', 'fortran')

foreach suffix, language : {'c': 'c', 'cpp': 'cpp', 'f90': 'fortran'}
  executable(suffix, 'hello.' + suffix, dependencies: dependency('mpi', language: language, method: 'config-tool'))
endforeach
