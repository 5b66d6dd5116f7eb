# A program of one CUDA file and one C++23 file, built with gemmd's toolchain
# modules. test_compilers.py configures it.
cmake_minimum_required(VERSION 4.4)
project(cuda_project LANGUAGES CXX)

include(../../../cmake/Compiler.cmake)
include(../../../cmake/Cuda.cmake)

add_executable(print_version main.cc nvcc_version.cu)
set_target_properties(print_version PROPERTIES CXX_STANDARD 23 CUDA_STANDARD 20)
install(TARGETS print_version)
