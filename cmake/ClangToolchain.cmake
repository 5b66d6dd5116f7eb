# Toolchain file for clang 22 with the libstdc++ of the g++ on the PATH. By
# default clang uses the distribution's, which on Debian 12 lacks most of C++23.

set(CMAKE_C_COMPILER clang-22)
set(CMAKE_CXX_COMPILER clang++-22)

execute_process(COMMAND g++ -print-libgcc-file-name
  OUTPUT_VARIABLE libgcc_path COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET libgcc_path PARENT_PATH gcc_install_directory)
set(CMAKE_CXX_FLAGS_INIT --gcc-install-dir=${gcc_install_directory})
