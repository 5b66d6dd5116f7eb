// The top-k epilogue: each warp compares its accumulator registers with the
// row's threshold, and appends only scores >= threshold to the candidate list
// in global memory. Most scores cost one comparison.

#ifndef GEMMD_KERNELS_CUDA_SM90_EPILOGUE_TOP_K_CUH_
#define GEMMD_KERNELS_CUDA_SM90_EPILOGUE_TOP_K_CUH_

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/epilogue/top_k_filter.cuh"
#include "kernels/cuda/primitives/block_swizzle.h"
#include "kernels/cuda/primitives/ptx.cuh"
#include "kernels/cuda/primitives/warp_tile.h"

namespace gemmd::cuda::sm90 {

// Filters one of a lane's two rows. The lane holds two of every eight columns.
template <int kMmaN, int kRowHalf>
class RowFilter {
 public:
  using AccumulatorFragment = Fragment<float, kMmaN / 2>;

  __device__ RowFilter(const EpilogueParams& epilogue_params,
                       const WorkTileInfo& tile, int warp)
      : epilogue_params_(epilogue_params) {
    const int lane = ptx::ReadLaneId();
    const int row = tile.row + warp * kMmaM + lane / 4 + 8 * kRowHalf;
    col_ = tile.col + lane % 4 * 2;
    list_ = &GetCandidateList<float>(epilogue_params.epilogue.d, row);
    const int col_count = row < tile.row_end ? tile.col_end - col_ : 0;
    if (col_count > 0) {
      pass_mask_ =
          ~uint64_t{0} >> (64 - col_count / 8 * 2 - std::min(col_count % 8, 2));
      threshold_ = list_->threshold;
    }
  }

  // Finds the scores that reach the threshold, and reserves list entries for
  // them.
  __device__ void CompareScores(const AccumulatorFragment& accumulators) {
    uint32_t mask_words[2] = {};
#pragma unroll
    for (int i = 0; i < kScoreCount; ++i) {
      if (GetScore(accumulators, i) >= threshold_) {
        mask_words[i / 32] |= 1U << i % 32;
      }
    }
    pass_mask_ &= uint64_t{mask_words[1]} << 32 | mask_words[0];
    if (pass_mask_ != 0) {
      entry_index_ = atomicAdd(&list_->count, __popcll(pass_mask_));
    }
  }

  // Register arrays need compile-time indices, so in each iteration a lane
  // selects one group of its scores. The warp stays converged.
  __device__ void AppendCandidates(const AccumulatorFragment& accumulators) {
    while (__any_sync(~0U, pass_mask_ != 0)) {
      const int first_index =
          (__ffsll(pass_mask_) - 1) / kGroupSize * kGroupSize;
      float group[kGroupSize] = {};
#pragma unroll
      for (int i = 0; i < kScoreCount; ++i) {
        if (i / kGroupSize * kGroupSize == first_index) {
          group[i % kGroupSize] = GetScore(accumulators, i);
        }
      }
      const auto group_mask = static_cast<uint8_t>(pass_mask_ >> first_index);
      pass_mask_ ^= uint64_t{group_mask} << first_index;
      const int col = epilogue_params_.top_k_filter.first_col + col_ +
                      GetColOffset(first_index);
#pragma unroll
      for (int i = 0; i < kGroupSize; ++i) {
        if ((group_mask >> i & 1) != 0 &&
            entry_index_ <
                GetCandidateCapacity<float>(epilogue_params_.epilogue.d)) {
          list_->entries()[entry_index_++] = {group[i], col + GetColOffset(i)};
        }
      }
    }
  }

 private:
  static constexpr int kScoreCount = kMmaN / 4;
  static constexpr int kGroupSize = 8;
  static_assert(kScoreCount <= 64, "pass_mask_ has one bit per score");

  __device__ static int GetColOffset(int i) { return i / 2 * 8 + i % 2; }
  __device__ static float GetScore(const AccumulatorFragment& accumulators,
                                   int i) {
    return accumulators.values[i / 2 * 4 + 2 * kRowHalf + i % 2];
  }

  const EpilogueParams& epilogue_params_;
  int col_;
  CandidateList<float>* list_;
  float threshold_ = 0;
  uint64_t pass_mask_ = 0;  // Initially, the scores that are in bounds.
  int entry_index_ = 0;
};

// Interleaves the two rows, so that their memory latencies overlap.
template <int kElementCount>
__device__ void FilterWarpTile(
    const EpilogueParams& epilogue_params, const WorkTileInfo& tile, int warp,
    const Fragment<float, kElementCount>& accumulators) {
  RowFilter<2 * kElementCount, 0> top_row(epilogue_params, tile, warp);
  RowFilter<2 * kElementCount, 1> bottom_row(epilogue_params, tile, warp);
  top_row.CompareScores(accumulators);
  bottom_row.CompareScores(accumulators);
  top_row.AppendCandidates(accumulators);
  bottom_row.AppendCandidates(accumulators);
}

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_EPILOGUE_TOP_K_CUH_
