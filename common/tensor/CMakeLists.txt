gemmd_add_library(gemmd_tensor
  SOURCES
    broadcast.cc
    convert.cc
    dtype.cc
    operation.cc
    tensor.cc
  DEPS
    absl::algorithm_container
    absl::inlined_vector
    absl::span
    absl::status
    absl::statusor
    absl::str_format
    absl::strings
    gemmd_base)

# Lets the compiler turn the branches of rounding into vector selects.
set_source_files_properties(convert.cc PROPERTIES
  COMPILE_OPTIONS -fno-trapping-math)
