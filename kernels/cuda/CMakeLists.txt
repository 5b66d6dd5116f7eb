# Each directory is one target, and can include only its DEPS:
#
#   top_k -> dispatch -> sm80, sm90 -> reduction -> planner -> epilogue
#                     -> pack -> planner
#                     -> simt -> epilogue -> primitives
#   sm80, sm90, pack -> runtime -> primitives

# The driver compiles the sm_90 PTX for GPUs that are newer than Hopper.
set(CMAKE_CUDA_ARCHITECTURES 80-real 90)

# The host logic of these directories is built and tested without the toolkit.
add_subdirectory(primitives)
add_subdirectory(epilogue)
add_subdirectory(planner)
add_subdirectory(pack)
add_subdirectory(reduction)
add_subdirectory(top_k)

if(NOT GEMMD_CUDA)
  gemmd_add_library(gemmd_kernels_cuda SOURCES backend_stub.cc DEPS gemmd_kernels)
  return()
endif()

add_subdirectory(runtime)
add_subdirectory(simt)
add_subdirectory(sm80)
add_subdirectory(sm90)
add_subdirectory(dispatch)

gemmd_add_library(gemmd_kernels_cuda
  SOURCES
    backend.cc
    gpu_stream.cc
  DEPS
    gemmd_kernels_cuda_dispatch
    gemmd_kernels_cuda_top_k)
