// The order in which a GEMM accumulates along K. It alone determines how an
// output row is rounded, so for batch invariance it does not depend on m or on
// the other problems of a group.

#ifndef GEMMD_KERNELS_ACCUMULATION_ORDER_H_
#define GEMMD_KERNELS_ACCUMULATION_ORDER_H_

#include <compare>
#include <cstdint>

#include "common/tensor/dtype.h"
#include "common/tensor/options.h"

namespace gemmd {

// K is divided into split-K partitions, and each partition into promotion
// intervals. An interval is accumulated from zero by MMA instructions (FMA on a
// CPU). A partition adds its intervals in index order, and the result adds the
// partitions in index order.
struct AccumulationOrder {
  DType dtype = DType::kF32;  // Of A and B.
  Precision precision = Precision::kFull;
  int64_t k = 0;
  int partition_count = 0;  // No partition is empty, so this is 0 if k is 0.
  // A multiple of promotion_interval_k. The last partition may be shorter.
  int64_t partition_k = 0;
  int64_t promotion_interval_k = 0;  // A multiple of GetTileK().
  bool uses_simt_kernel =
      false;  // B is too small to benefit from tensor cores.

  auto operator<=>(const AccumulationOrder&) const = default;
};

// The K extent of one mainloop iteration (a K tile), in bytes.
inline constexpr int kKTileBytes = 128;

constexpr int64_t GetTileK(DType dtype) {
  return kKTileBytes / GetElementSize(dtype);
}

// The only inputs that an AccumulationOrder may depend on. `n` is the column
// count of the full op(B), never that of a subproblem.
struct AccumulationOrderKey {
  DType dtype = DType::kF32;
  Precision precision = Precision::kFull;
  int64_t n = 0;
  int64_t k = 0;
  int split_k = 0;  // Maximum partition count; 0 selects it automatically.
};

AccumulationOrder SelectAccumulationOrder(const AccumulationOrderKey& key);

}  // namespace gemmd

#endif  // GEMMD_KERNELS_ACCUMULATION_ORDER_H_
