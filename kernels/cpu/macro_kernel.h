// The macro-kernel: one thread accumulates one tile of D in the given
// AccumulationOrder.

#ifndef GEMMD_KERNELS_CPU_MACRO_KERNEL_H_
#define GEMMD_KERNELS_CPU_MACRO_KERNEL_H_

#include <cstdint>

#include "kernels/cpu/blocking.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/subproblem.h"

namespace gemmd::cpu {

struct Tile {
  // Returns a view of this tile's accumulators at `data`.
  template <typename Real>
  AccumulatorTile<Real> MakeAccumulatorTile(Real* data) const {
    return {data, row_block->row_count * kPanelWidth, row_block->row_count,
            column_range.count};
  }

  const RowBlock* row_block = nullptr;
  Range column_range;  // `first` is a multiple of kPanelWidth.
};

// Writes the result of one split-K partition to `accumulators`. Real is as in
// MicroKernelArgs.
template <typename Real>
void AccumulatePartition(const AccumulationOrder& accumulation_order,
                         const Tile& tile, int64_t partition,
                         Real* accumulators);

// Accumulates all partitions in index order. Returns a pointer to thread-local
// storage, which is valid until this thread's next call.
template <typename Real>
Real* AccumulateAllPartitions(const AccumulationOrder& accumulation_order,
                              const Tile& tile);

}  // namespace gemmd::cpu

#endif  // GEMMD_KERNELS_CPU_MACRO_KERNEL_H_
