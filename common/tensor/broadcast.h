// Broadcasting of the batch dimensions of A and B, by NumPy's rules.

#ifndef GEMMD_COMMON_TENSOR_BROADCAST_H_
#define GEMMD_COMMON_TENSOR_BROADCAST_H_

#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "common/tensor/tensor.h"

namespace gemmd {

// Maps a batch index of the result to a matrix of A and a matrix of B. Batch
// indices are in row-major order. The default batch count is 1.
class Broadcast {
 public:
  // Consecutive batch indices over which the matrix indices of A and B advance
  // by constant strides: one strided batched GEMM.
  struct StridedBatchRange {
    int64_t count = 1;
    int64_t a_first_index = 0;  // Index of the first matrix of A.
    int64_t b_first_index = 0;
    int64_t a_batch_stride =
        0;  // Stride in matrices: 1, or 0 if A is broadcast.
    int64_t b_batch_stride = 0;
  };

  // Returns the result's batch dimensions, or nullopt if the batch dimensions
  // `a` and `b` are not broadcastable.
  static std::optional<Dims> GetResultDims(absl::Span<const int64_t> a,
                                           absl::Span<const int64_t> b);

  Broadcast() = default;

  // Requires that `a` and `b` are broadcastable and that the batch count fits
  // int64_t.
  Broadcast(absl::Span<const int64_t> a, absl::Span<const int64_t> b);

  int64_t count() const { return count_; }

  // Returns the longest range that starts at `batch_index`. Requires
  // batch_index < count().
  StridedBatchRange GetRangeFrom(int64_t batch_index) const;

 private:
  struct Axis {
    int64_t count;
    int64_t a_batch_stride;
    int64_t b_batch_stride;
  };

  // Innermost first. Adjacent axes with contiguous strides are coalesced.
  absl::InlinedVector<Axis, 1> axes_;
  int64_t count_ = 1;
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_TENSOR_BROADCAST_H_
