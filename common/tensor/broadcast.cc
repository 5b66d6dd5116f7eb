#include "common/tensor/broadcast.h"

#include <algorithm>

namespace gemmd {
namespace {

// Dimensions are aligned at the innermost one; a missing dimension is 1.
int64_t GetDimFromEnd(absl::Span<const int64_t> dims, size_t i) {
  return i < dims.size() ? dims[dims.size() - 1 - i] : 1;
}

}  // namespace

std::optional<Dims> Broadcast::GetResultDims(absl::Span<const int64_t> a,
                                             absl::Span<const int64_t> b) {
  Dims dims;
  for (size_t i = std::max(a.size(), b.size()); i-- > 0;) {
    const int64_t a_dim = GetDimFromEnd(a, i);
    const int64_t b_dim = GetDimFromEnd(b, i);
    if (a_dim != b_dim && a_dim != 1 && b_dim != 1) return std::nullopt;
    dims.push_back(a_dim == 1 ? b_dim : a_dim);
  }
  return dims;
}

Broadcast::Broadcast(absl::Span<const int64_t> a, absl::Span<const int64_t> b) {
  int64_t a_stride = 1;
  int64_t b_stride = 1;
  for (size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
    const int64_t a_dim = GetDimFromEnd(a, i);
    const int64_t b_dim = GetDimFromEnd(b, i);
    const Axis axis = {.count = a_dim == 1 ? b_dim : a_dim,
                       .a_batch_stride = a_dim == 1 ? 0 : a_stride,
                       .b_batch_stride = b_dim == 1 ? 0 : b_stride};
    a_stride *= a_dim;
    b_stride *= b_dim;
    count_ *= axis.count;
    if (axis.count == 1) continue;
    Axis* inner = axes_.empty() ? nullptr : &axes_.back();
    if (inner != nullptr &&
        axis.a_batch_stride == inner->a_batch_stride * inner->count &&
        axis.b_batch_stride == inner->b_batch_stride * inner->count) {
      inner->count *= axis.count;
    } else {
      axes_.push_back(axis);
    }
  }
}

Broadcast::StridedBatchRange Broadcast::GetRangeFrom(
    int64_t batch_index) const {
  if (axes_.empty()) return {};
  const Axis& inner = axes_.front();
  StridedBatchRange range = {.count = inner.count - batch_index % inner.count,
                             .a_batch_stride = inner.a_batch_stride,
                             .b_batch_stride = inner.b_batch_stride};
  for (const Axis& axis : axes_) {
    range.a_first_index += batch_index % axis.count * axis.a_batch_stride;
    range.b_first_index += batch_index % axis.count * axis.b_batch_stride;
    batch_index /= axis.count;
  }
  return range;
}

}  // namespace gemmd
