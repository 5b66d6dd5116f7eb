// Conversion of tensors to another dtype, or to the contiguous layout.

#ifndef GEMMD_COMMON_TENSOR_CONVERT_H_
#define GEMMD_COMMON_TENSOR_CONVERT_H_

#include <bit>

#include "absl/status/statusor.h"
#include "common/tensor/tensor.h"

namespace gemmd {

// Writes the elements of `source` to `destination` as `dtype`, each rounded
// once, to nearest even. Overflow produces Inf, or NaN in fp8. Conversion to an
// integer dtype saturates and maps NaN to 0. The buffers may be unaligned, and
// must not overlap.
void ConvertTensor(const TensorView& source, DType dtype, void* destination);

// Converts into a new tensor. Returns the errors of Tensor::Allocate(), and:
//
// InvalidArgument: an element is outside the range of `dtype`; the message
//                  gives the index of the first such element.
absl::StatusOr<Tensor> ConvertTensor(const TensorView& source, DType dtype);

// Locates consecutive elements within a tensor of `dims`.
struct ElementOffset {
  absl::Span<const int64_t> dims;
  int64_t flat_index = 0;
};

// Checks that `round_a` can convert `elements`, which are the f32 elements of A
// at `offset`, to `dtype`. Inf and NaN pass.
//
// InvalidArgument: a finite element would overflow; the message names the
//                  element of largest magnitude.
absl::Status CheckRoundA(const TensorView& elements, DType dtype,
                         ElementOffset offset);

// A non-owning view with arbitrary strides and byte order, as in NumPy.
struct StridedView {
  TensorSpec spec;
  const void* data = nullptr;  // The element whose indices are all 0.
  Dims byte_strides;           // One per dimension; may be 0 or negative.
  std::endian byte_order = std::endian::little;
};

// Copies the elements of `source` to `destination` in contiguous, row-major,
// little-endian layout.
void GatherTensor(const StridedView& source, void* destination);

// Copies into a new tensor. Returns the errors of Tensor::Allocate().
absl::StatusOr<Tensor> GatherTensor(const StridedView& source);

}  // namespace gemmd

#endif  // GEMMD_COMMON_TENSOR_CONVERT_H_
