cmake_minimum_required(VERSION 4.4)
project(gemmd VERSION 0.1.0 LANGUAGES C CXX)

option(GEMMD_TESTS "Build the tests" ON)
option(GEMMD_BENCHMARKS "Build the benchmarks; requires GEMMD_TESTS" ON)
option(GEMMD_FUZZ "Build the fuzzers; the fuzz preset sets their flags" OFF)

include(cmake/Compiler.cmake)
include(cmake/Cuda.cmake)
include(cmake/ClientDependencies.cmake)
include(cmake/Flags.cmake)
include(cmake/Library.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(client)
if(SKBUILD)
  return()  # pip builds only the Python client.
endif()
add_subdirectory(kernels)
add_subdirectory(server)
include(cmake/Install.cmake)

if(GEMMD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(GEMMD_BENCHMARKS)
    add_subdirectory(benchmarks)
  endif()
endif()

if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  include(cmake/PrecompiledHeaders.cmake)
endif()
