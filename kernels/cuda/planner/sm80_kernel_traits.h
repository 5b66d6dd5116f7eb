// The instantiations of the sm80 kernel and their resource usage.

#ifndef GEMMD_KERNELS_CUDA_PLANNER_SM80_KERNEL_TRAITS_H_
#define GEMMD_KERNELS_CUDA_PLANNER_SM80_KERNEL_TRAITS_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/accumulation_order.h"
#include "kernels/cuda/primitives/block_swizzle.h"
#include "kernels/cuda/primitives/warp_tile.h"

namespace gemmd::cuda::sm80 {

struct KernelTraits {
  Extent tile;
  Extent warp_grid;
  int stage_count;

  constexpr int GetThreadCount() const { return warp_grid.area() * kWarpSize; }
  constexpr int GetStageBytes() const {
    return (tile.m + tile.n) * kKTileBytes;
  }
  constexpr int GetSmemBytes() const { return stage_count * GetStageBytes(); }

  // Returns the number of accumulator sets that fit in a thread's registers;
  // see AccumulateInOrder().
  constexpr int GetAccumulatorSetCount(DType accumulator_dtype) const {
    const int64_t register_count =
        tile.area() / GetThreadCount() * GetElementSize(accumulator_dtype) / 4;
    if (register_count > 128) return 0;
    return accumulator_dtype == DType::kI32
               ? 1
               : std::min<int>(3, 128 / register_count);
  }
};

// All but the last fit the 99 KiB of shared memory per block of an L4.
inline constexpr std::array<KernelTraits, 4> kKernelTraits = {{
    {.tile = {16, 32}, .warp_grid = {1, 2}, .stage_count = 12},
    {.tile = {64, 64}, .warp_grid = {2, 2}, .stage_count = 4},
    {.tile = {128, 128}, .warp_grid = {4, 2}, .stage_count = 3},
    {.tile = {128, 256}, .warp_grid = {2, 4}, .stage_count = 3},
}};

// Requires `tile` to be the tile shape of an element of kKernelTraits.
constexpr int FindTraitsIndex(Extent tile) {
  int index = 0;
  while (kKernelTraits[index].tile != tile) ++index;
  return index;
}

}  // namespace gemmd::cuda::sm80

#endif  // GEMMD_KERNELS_CUDA_PLANNER_SM80_KERNEL_TRAITS_H_
