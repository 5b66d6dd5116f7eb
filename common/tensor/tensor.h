// Tensors in the layout of the wire and disk formats: contiguous, row-major and
// little-endian.

#ifndef GEMMD_COMMON_TENSOR_TENSOR_H_
#define GEMMD_COMMON_TENSOR_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/tensor/dtype.h"

namespace gemmd {

// Outermost first.
using Dims = absl::InlinedVector<int64_t, 4>;

struct TensorSpec {
  DType dtype = DType::kF32;
  Dims dims;

  bool operator==(const TensorSpec&) const = default;
};

// Returns the byte count of an untrusted `spec`, or nullopt if a dimension is
// negative or the product of the nonzero dimensions overflows. If it succeeds,
// no product of a subset of the dimensions overflows.
std::optional<int64_t> GetCheckedByteCount(const TensorSpec& spec);

// Both require dimensions for which GetCheckedByteCount() succeeds.
int64_t GetElementCount(absl::Span<const int64_t> dims);
int64_t GetByteCount(const TensorSpec& spec);

std::string ToString(absl::Span<const int64_t> dims);  // "[64, 32]"
std::string ToString(const TensorSpec& spec);          // "f32[64, 32]"

// Does not own its elements.
struct TensorView {
  TensorSpec spec;
  const void* data = nullptr;
};

// Owns its elements. The process caches the buffer of one destroyed tensor of
// 16 to 256 MiB, and reuses it for the next allocation of the same size.
class Tensor {
 public:
  Tensor() = default;  // data() is null.

  // Leaves the elements uninitialized.
  //
  // InvalidArgument:   `spec` fails GetCheckedByteCount().
  // ResourceExhausted: the allocation failed.
  static absl::StatusOr<Tensor> Allocate(TensorSpec spec);

  const TensorSpec& spec() const { return spec_; }
  std::byte* data() { return data_.get(); }
  const std::byte* data() const { return data_.get(); }
  TensorView view() const { return {spec_, data()}; }

 private:
  struct BufferDeleter {
    int64_t byte_count;
    void operator()(std::byte* data) const;
  };

  TensorSpec spec_;
  std::unique_ptr<std::byte[], BufferDeleter> data_;
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_TENSOR_TENSOR_H_
