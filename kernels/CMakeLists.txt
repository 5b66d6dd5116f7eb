gemmd_add_library(gemmd_kernels
  SOURCES
    backend.cc
    accumulation_order.cc
    subproblem.cc
  DEPS
    gemmd_tensor
    absl::time)

add_subdirectory(cpu)
add_subdirectory(cuda)
