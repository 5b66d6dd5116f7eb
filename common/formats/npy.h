// NumPy's .npy format, versions 1 to 3.
//
// NumPy saves the dtypes of ml_dtypes as void types. V2 can only be bfloat16.
// V1 is written for float8_e4m3fn but rejected on input, because the other
// 8-bit floats and int4 have the same descriptor.

#ifndef GEMMD_COMMON_FORMATS_NPY_H_
#define GEMMD_COMMON_FORMATS_NPY_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/formats/stored_tensor.h"

namespace gemmd {

inline constexpr absl::string_view kNpyMagic = "\x93NUMPY";

// Parses the header of `file`, the complete contents of a .npy file. Does not
// access the elements.
//
// InvalidArgument: malformed, truncated, or of an unsupported dtype.
absl::StatusOr<StoredTensor> ParseNpy(absl::string_view file);

// Returns the bytes that precede the contiguous elements of `spec`.
std::string MakeNpyHeader(const TensorSpec& spec);

}  // namespace gemmd

#endif  // GEMMD_COMMON_FORMATS_NPY_H_
