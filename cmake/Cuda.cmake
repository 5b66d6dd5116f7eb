# Defines the option GEMMD_CUDA, which is ON by default if nvcc is installed, and
# enables the CUDA language with a host compiler that nvcc accepts.

if(NOT DEFINED CMAKE_CUDA_COMPILER AND DEFINED ENV{CUDACXX})
  set(nvcc $ENV{CUDACXX})
else()
  find_program(nvcc NAMES ${CMAKE_CUDA_COMPILER} nvcc
    PATHS ENV CUDA_PATH PATH_SUFFIXES bin NO_CACHE)
endif()
if(nvcc)
  set(has_nvcc ON)
else()
  set(has_nvcc OFF)
endif()
option(GEMMD_CUDA "Build the GPU backend" ${has_nvcc})
if(NOT GEMMD_CUDA)
  return()
endif()

# Preprocesses an empty CUDA source with the nvcc flags in ARGN. The toolkit's
# crt/host_config.h fails that for an unsupported host compiler. Sets
# `error_variable` to nvcc's output on failure, and to "" on success.
function(gemmd_probe_nvcc error_variable)
  separate_arguments(command UNIX_COMMAND
                     "\"${nvcc}\" $ENV{CUDAFLAGS} ${CMAKE_CUDA_FLAGS}")
  execute_process(COMMAND ${command} ${ARGN} -E -x cu /dev/null
    RESULT_VARIABLE exit_status ERROR_VARIABLE output OUTPUT_QUIET)
  if(exit_status EQUAL 0)
    set(${error_variable} "" PARENT_SCOPE)
  else()
    set(${error_variable} "${output}exit status: ${exit_status}" PARENT_SCOPE)
  endif()
endfunction()

# A VALIDATOR for find_program().
function(gemmd_validate_host_compiler result_variable compiler)
  gemmd_probe_nvcc(error -ccbin ${compiler})
  if(error)
    set(${result_variable} FALSE PARENT_SCOPE)
  endif()
endfunction()

if(NOT nvcc)
  message(FATAL_ERROR
    "GEMMD_CUDA is ON, but nvcc is not on the PATH. Add the CUDA toolkit's bin "
    "directory to the PATH, or pass -DGEMMD_CUDA=OFF for a CPU-only daemon.")
endif()

# Each nvcc release rejects the GCC releases after it: 13.0 rejects GCC 16.
if(NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  gemmd_probe_nvcc(default_host_compiler_error)
  if(default_host_compiler_error)
    find_program(CMAKE_CUDA_HOST_COMPILER
      NAMES g++-15 g++-14 g++-13 g++-12 g++
      VALIDATOR gemmd_validate_host_compiler)
    if(NOT CMAKE_CUDA_HOST_COMPILER)
      message(FATAL_ERROR
        "${nvcc} accepts none of the installed host compilers. Install a GCC "
        "that it supports (CUDA 13.0: GCC 15 or earlier) and set CUDAHOSTCXX to "
        "its g++, or pass -DGEMMD_CUDA=OFF for a CPU-only daemon. With its "
        "default host compiler, nvcc reports:\n${default_host_compiler_error}")
    endif()
  endif()
endif()

set(CMAKE_CUDA_ARCHITECTURES 80)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(GEMMD_CUDA_TOOLKIT_DIRECTORY ${CUDAToolkit_LIBRARY_ROOT}
    CACHE INTERNAL "Read by scripts/lint.sh")

# The host compiler's library directory would precede the C++ compiler's on the
# link line, and supply a libstdc++ that is too old for the C++ objects.
foreach(directory IN LISTS CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES)
  if(EXISTS ${directory}/libstdc++.so)
    list(REMOVE_ITEM CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES ${directory})
  endif()
endforeach()
