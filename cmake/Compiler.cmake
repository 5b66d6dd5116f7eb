# Checks the C++ compiler's version, and makes programs load its libstdc++.

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU
   AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  message(FATAL_ERROR
    "gemmd requires GCC 13 or later, but ${CMAKE_CXX_COMPILER} is GCC "
    "${CMAKE_CXX_COMPILER_VERSION}. Set CXX to a newer compiler, and delete "
    "${PROJECT_BINARY_DIR}/CMakeCache.txt.")
endif()

# A compiler that is not the distribution's has its own libstdc++, which is not
# on the dynamic loader's search path.
find_library(GEMMD_LIBSTDCXX stdc++
  PATHS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH REQUIRED)
file(REAL_PATH ${GEMMD_LIBSTDCXX} libstdcxx_path)
cmake_path(GET libstdcxx_path PARENT_PATH libstdcxx_directory)
if(NOT libstdcxx_directory MATCHES "^(/usr)?/lib")
  list(APPEND CMAKE_BUILD_RPATH ${libstdcxx_directory})
  list(APPEND CMAKE_INSTALL_RPATH ${libstdcxx_directory})
endif()
