// The location and layout of a tensor in a file.

#ifndef GEMMD_COMMON_FORMATS_STORED_TENSOR_H_
#define GEMMD_COMMON_FORMATS_STORED_TENSOR_H_

#include <bit>
#include <cstdint>
#include <string>

#include "common/tensor/tensor.h"

namespace gemmd {

// If `unsupported_dtype` is empty, GetCheckedByteCount(spec) succeeds and the
// elements are within the file.
struct StoredTensor {
  std::string path;
  std::string name;  // Empty in a .npy file.
  TensorSpec spec;
  std::string unsupported_dtype;  // Such as "I64", if it has no DType.
  int64_t offset = 0;             // Of the first element, in bytes.
  bool fortran_order = false;
  std::endian byte_order = std::endian::little;
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_FORMATS_STORED_TENSOR_H_
