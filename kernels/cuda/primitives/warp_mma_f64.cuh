// The warp-level f64 MMA over one k-tile, for the sm80 and sm90 mainloops.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_WARP_MMA_F64_CUH_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_WARP_MMA_F64_CUH_

#include <cstdint>

#include "kernels/cuda/primitives/ptx_mma.cuh"
#include "kernels/cuda/primitives/smem_swizzle.cuh"
#include "kernels/cuda/primitives/warp_tile.h"
#include "kernels/problem.h"

namespace gemmd::cuda {

// Returns a lane's fragment of the 8 K vectors starting at `mn_index`. An
// MN-major k-tile is a sequence of 16 x 16 boxes.
template <Layout kLayout>
__device__ ptx::F64Fragment LoadF64Fragment(uint32_t k_tile_address,
                                            int mn_index) {
  // A lane may hold any 4 of the 16 K indices, provided that both operands
  // agree. Starting at pair 0, 2, 5 or 7 avoids bank conflicts in either
  // layout.
  const int lane = threadIdx.x % kWarpSize;
  const int k_pair = lane % 4 * 5 / 2;
  if constexpr (kLayout == Layout::kKMajor) {
    const uint32_t first_address =
        k_tile_address + GetSwizzledOffset(lane / 4, k_pair * 16);
    const double2 x =
        GetSmemReference<double2>(first_address + mn_index * kKTileBytes);
    const double2 y = GetSmemReference<double2>((first_address ^ 16) +
                                                mn_index * kKTileBytes);
    return {{x.x, x.y, y.x, y.y}};
  } else {
    const uint32_t first_address =
        k_tile_address + GetSwizzledOffset(2 * k_pair, lane / 4 * 8);
    ptx::F64Fragment fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      fragment.values[i] = GetSmemReference<double>(
          (first_address ^ GetSwizzledOffset(i, mn_index % 16 * 8)) +
          mn_index / 16 * 16 * kKTileBytes);
    }
    return fragment;
  }
}

// Computes a warp tile of kMmaCountM * kMmaM x kMmaN. The `mma_a` and `mma_b`
// arguments are the shared memory addresses of the warp's part of a k-tile.
template <int kMmaCountM, int kMmaN, Layout kLayoutA = Layout::kKMajor,
          Layout kLayoutB = Layout::kKMajor>
class WarpMmaF64 {
 public:
  // The operands of the first MMAs of a k-tile.
  struct LeadingFragments {
    ptx::F64Fragment mma_a[2 * kMmaCountM];
    ptx::F64Fragment mma_b;
  };

  // Operand B of the last 16 columns.
  struct TrailingFragments {
    ptx::F64Fragment first;
    ptx::F64Fragment second;
  };

  __device__ static LeadingFragments LoadLeadingFragments(uint32_t mma_a,
                                                          uint32_t mma_b) {
    LeadingFragments leading;
#pragma unroll
    for (int i = 0; i < 2 * kMmaCountM; ++i) {
      leading.mma_a[i] = LoadF64Fragment<kLayoutA>(mma_a, 8 * i);
    }
    leading.mma_b = LoadF64Fragment<kLayoutB>(mma_b, 0);
    return leading;
  }

  // `accumulators` holds the MMA tiles consecutively.
  __device__ static void AccumulateKTile(const LeadingFragments& leading,
                                         uint32_t mma_b, double* accumulators) {
    AccumulateTrailing(leading, AccumulateBody(leading, mma_b, accumulators),
                       accumulators);
  }

  // Accumulates all but the last 16 columns, and returns their operands. The
  // k-tile's shared memory is not read afterwards.
  __device__ static TrailingFragments AccumulateBody(
      const LeadingFragments& leading, uint32_t mma_b, double* accumulators) {
    const auto load = [&](int col) {
      return col == 0 ? leading.mma_b : LoadF64Fragment<kLayoutB>(mma_b, col);
    };
#pragma unroll
    for (int col = 0; col < kTrailingCol; col += 8) {
      const ptx::F64Fragment fragment = load(col);
#pragma unroll
      for (int mma_m_index = 0; mma_m_index < kMmaCountM; ++mma_m_index) {
        IssueMma(leading, fragment, {mma_m_index, col}, accumulators);
      }
    }
    return {load(kTrailingCol), load(kTrailingCol + 8)};
  }

  // The outer loop is over M, which frees the registers of operand A early.
  __device__ static void AccumulateTrailing(const LeadingFragments& leading,
                                            const TrailingFragments& trailing,
                                            double* accumulators) {
#pragma unroll
    for (int mma_m_index = 0; mma_m_index < kMmaCountM; ++mma_m_index) {
      IssueMma(leading, trailing.first, {mma_m_index, kTrailingCol},
               accumulators);
      IssueMma(leading, trailing.second, {mma_m_index, kTrailingCol + 8},
               accumulators);
    }
  }

 private:
  static constexpr int kTrailingCol = kMmaN - 16;

  // `coord` is the MMA tile's index along M (x) and its first column (y).
  __device__ static void IssueMma(const LeadingFragments& leading,
                                  const ptx::F64Fragment& mma_b, int2 coord,
                                  double* accumulators) {
    ptx::Mma(accumulators + (coord.x * kMmaN + coord.y) / 2,
             leading.mma_a[2 * coord.x], leading.mma_a[2 * coord.x + 1], mma_b);
  }
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_WARP_MMA_F64_CUH_
