// Adds accumulators in a fixed order. Serial accumulation within a block and
// the split-K reduction kernel both use it, so their results are bitwise
// identical.

#ifndef GEMMD_KERNELS_CUDA_REDUCTION_REDUCTION_OP_H_
#define GEMMD_KERNELS_CUDA_REDUCTION_REDUCTION_OP_H_

#include "kernels/cuda/planner/kernel_config.h"
#include "kernels/cuda/primitives/fragment.h"
#include "kernels/host_device.h"

namespace gemmd::cuda {

struct ReductionOpPlus {
  // The additive identity is -0, because +0 + -0 is +0.
  template <typename ElementAccumulator, int kElementCount>
  GEMMD_HOST_DEVICE static void SetIdentity(
      Fragment<ElementAccumulator, kElementCount>& total) {
    for (int i = 0; i < kElementCount; ++i) {
      total.values[i] = -ElementAccumulator{0};
    }
  }

  template <typename ElementAccumulator, int kElementCount>
  GEMMD_HOST_DEVICE static void Accumulate(
      Fragment<ElementAccumulator, kElementCount>& total,
      const Fragment<ElementAccumulator, kElementCount>& addend) {
    for (int i = 0; i < kElementCount; ++i) total.values[i] += addend.values[i];
  }
};

// Accumulates `k_tile_count` k-tiles into `total` in the order of `schedule`.
// One accumulator set suffices for a single promotion interval; two for several
// intervals, or several partitions of one interval; three for the general case.
// `run_mainloop(fragment, count)` overwrites `fragment` with the product of the
// next `count` k-tiles.
template <int kAccumulatorSetCount, typename AccumulatorFragment,
          typename MainloopFunction>
GEMMD_HOST_DEVICE void AccumulateInOrder(AccumulationSchedule schedule,
                                         int k_tile_count,
                                         AccumulatorFragment& total,
                                         MainloopFunction run_mainloop) {
  if constexpr (kAccumulatorSetCount == 1) {
    run_mainloop(total, k_tile_count);
  } else {
    AccumulatorFragment partition;
    // If uninitialized, its registers would be live throughout the kernel.
    AccumulatorFragment interval = {};
    ReductionOpPlus::SetIdentity(total);
    ReductionOpPlus::SetIdentity(partition);
    for (int interval_count = 1; k_tile_count > 0; ++interval_count) {
      run_mainloop(interval, k_tile_count < schedule.k_tiles_per_interval
                                 ? k_tile_count
                                 : schedule.k_tiles_per_interval);
      k_tile_count -= schedule.k_tiles_per_interval;
      ReductionOpPlus::Accumulate(kAccumulatorSetCount == 2 ? total : partition,
                                  interval);
      if (kAccumulatorSetCount == 3 &&
          (interval_count == schedule.intervals_per_partition ||
           k_tile_count <= 0)) {
        ReductionOpPlus::Accumulate(total, partition);
        ReductionOpPlus::SetIdentity(partition);
        interval_count = 0;
      }
    }
  }
}

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_REDUCTION_REDUCTION_OP_H_
