gemmd_add_library(gemmd_memory
  SOURCES
    admission_controller.cc
    range_allocator.cc
    staging_buffer.cc
  DEPS
    absl::btree
    gemmd_kernels)
