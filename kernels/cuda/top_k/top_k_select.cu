#include <climits>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "common/tensor/options.h"
#include "kernels/cuda/epilogue/top_k_candidates.h"
#include "kernels/cuda/primitives/kernel_timer.cuh"
#include "kernels/cuda/primitives/warp_tile.h"
#include "kernels/cuda/top_k/top_k_select.h"

namespace gemmd::cuda {
namespace {

// Returns an integer key that is larger for a higher score and, on a tie, for a
// lower column. NaN is below every other score. Keys are unique within a row.
template <typename Score>
__device__ auto GetSortKey(Candidate<Score> candidate) {
  using Bits = std::conditional_t<sizeof(Score) == 4, uint32_t, uint64_t>;
  using SortKey = std::conditional_t<sizeof(Score) == 4, uint64_t, __uint128_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  const Score score = candidate.score + 0;  // Converts -0 to +0.
  const Bits bits = reinterpret_cast<const Bits&>(score);
  const Bits ordered = isnan(score) ? 0 : bits & kSign ? ~bits : bits | kSign;
  return SortKey{ordered} << 32 | ~static_cast<uint32_t>(candidate.col);
}

// Returns the minimum score with which a later column ranks above `score`.
template <typename Score>
__device__ Score GetThresholdAbove(Score score) {
  constexpr Score kInfinity = INFINITY;
  if (isnan(score)) return -kInfinity;
  return score == kInfinity ? Score{NAN} : std::nextafter(score, kInfinity);
}

constexpr int kRadix = 256;

// The histogram bin that contains the element of a given rank.
struct RadixPivot {
  int digit;
  int greater_count;  // Elements in higher bins.
  int equal_count;
};

// Finds the bin of the `rank`-th largest element. Called by a whole warp.
__device__ RadixPivot FindRadixPivot(const int (&histogram)[kRadix], int rank) {
  constexpr int kBinsPerLane = kRadix / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  RadixPivot pivot = {.digit = kRadix - 1 - lane * kBinsPerLane};
  int lane_sum = 0;
  for (int i = 0; i < kBinsPerLane; ++i) lane_sum += histogram[pivot.digit - i];
  int inclusive_sum = lane_sum;
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int preceding_sum = __shfl_up_sync(~0U, inclusive_sum, distance);
    if (lane >= distance) inclusive_sum += preceding_sum;
  }
  pivot.greater_count = inclusive_sum - lane_sum;
  for (int i = 1;
       i < kBinsPerLane && pivot.greater_count + histogram[pivot.digit] < rank;
       ++i) {
    pivot.greater_count += histogram[pivot.digit--];
  }
  const int pivot_lane = __ffs(__ballot_sync(~0U, inclusive_sum >= rank)) - 1;
  return {__shfl_sync(~0U, pivot.digit, pivot_lane),
          __shfl_sync(~0U, pivot.greater_count, pivot_lane),
          __shfl_sync(~0U, histogram[pivot.digit], pivot_lane)};
}

// Block-wide radix select and sort of one row, in shared memory. All threads of
// the block call each method.
template <typename Score>
struct BlockTopK {
  using SortKey = decltype(GetSortKey(Candidate<Score>{}));
  static constexpr int kDigitCount = sizeof(Score) + sizeof(int);
  static constexpr Candidate<Score> MakeSentinel() {
    return {Score{NAN}, INT_MAX};
  }

  __device__ void ResetCounters() {
    for (int i = threadIdx.x; i < kDigitCount * kRadix; i += blockDim.x) {
      histogram[i / kRadix][i % kRadix] = 0;
    }
    if (threadIdx.x == 0) count = 0;
    __syncthreads();  // The counters are zero before any atomicAdd.
  }

  // Sorts the first `selected_count` entries with a bitonic network.
  __device__ void SortEntries(int selected_count) {
    const int padded_count =
        selected_count < 2 ? 1 : 2 << (31 - __clz(selected_count - 1));
    for (int i = selected_count + threadIdx.x; i < padded_count;
         i += blockDim.x) {
      entries[i] = MakeSentinel();
    }
    for (int sequence_size = 2; sequence_size <= padded_count;
         sequence_size *= 2) {
      for (int distance = sequence_size / 2; distance > 0; distance /= 2) {
        // Waits for the swaps of the previous step. Swaps over a distance of up
        // to 32 entries stay within one warp.
        sequence_size == 2 || distance >= kWarpSize ? __syncthreads()
                                                    : __syncwarp();
        for (int pair = threadIdx.x; pair < padded_count / 2;
             pair += blockDim.x) {
          const int i = 2 * pair - (pair & (distance - 1));
          const Candidate<Score> x = entries[i], y = entries[i + distance];
          if ((GetSortKey(y) > GetSortKey(x)) != ((i & sequence_size) == 0)) {
            continue;
          }
          entries[i] = y;
          entries[i + distance] = x;
        }
      }
    }
    __syncthreads();  // The sorted entries are visible to all threads.
  }

  // Returns a key such that exactly `keep_count` candidates have at least that
  // key. Most significant digit first; three or four digits usually suffice.
  __device__ SortKey FindMinSelectedKey(const Candidate<Score>* candidates,
                                        int candidate_count, int keep_count) {
    SortKey min_key = 0;
    for (int digit = kDigitCount - 1; candidate_count > keep_count; --digit) {
      const int shift = 8 * digit;
#pragma unroll 4
      for (int i = threadIdx.x; i < candidate_count; i += blockDim.x) {
        const SortKey key_suffix =
            (GetSortKey(candidates[i]) ^ min_key) >> shift;
        if (key_suffix < kRadix) atomicAdd(&histogram[digit][key_suffix], 1);
      }
      __syncthreads();  // The histogram is complete.
      const RadixPivot pivot = FindRadixPivot(histogram[digit], keep_count);
      min_key |= SortKey(pivot.digit) << shift;
      keep_count -= pivot.greater_count;
      if (pivot.equal_count == keep_count) break;
    }
    return min_key;
  }

  // Writes the top `keep_count` candidates to `entries`, sorted, and returns
  // their number.
  __device__ int SelectCandidates(const Candidate<Score>* candidates,
                                  int candidate_count, int keep_count) {
    const SortKey min_key =
        FindMinSelectedKey(candidates, candidate_count, keep_count);
#pragma unroll 4
    for (int i = threadIdx.x; i < candidate_count; i += blockDim.x) {
      const Candidate<Score> candidate = candidates[i];
      if (GetSortKey(candidate) >= min_key) {
        entries[atomicAdd(&count, 1)] = candidate;
      }
    }
    SortEntries(min(candidate_count, keep_count));
    return min(candidate_count, keep_count);
  }

  Candidate<Score> entries[kMaxTopK];
  int histogram[kDigitCount][kRadix];
  int count;
};

template <typename Score>
__global__ void __launch_bounds__(kMaxSelectThreadCount)
    TopKSelectKernel(const __grid_constant__ TopKSelectParams params) {
  __shared__ BlockTopK<Score> block_top_k;
  block_top_k.ResetCounters();
  ptx::LaunchDependentGrids();
  ptx::WaitOnDependentGrids();
  if (threadIdx.x == 0) RecordStartTime(params.timestamps);

  auto& list = *reinterpret_cast<CandidateList<Score>*>(
      params.lists + blockIdx.x * params.list_bytes);
  const int candidate_count = params.first_chunk_col_count > 0
                                  ? params.first_chunk_col_count
                                  : list.count;
  const bool has_overflowed =
      candidate_count > list.GetCapacity(params.list_bytes);
  if (has_overflowed) *params.has_overflowed = true;
  const int selected_count = block_top_k.SelectCandidates(
      list.entries(), has_overflowed ? 0 : candidate_count, params.keep_count);
  if (params.outputs != nullptr) {
    const TopKOutput output = params.outputs[blockIdx.x];
    for (int i = threadIdx.x; i < min(output.count, selected_count);
         i += blockDim.x) {
      static_cast<Score*>(output.scores)[i] = block_top_k.entries[i].score;
      output.indices[i] = block_top_k.entries[i].col;
    }
  } else {
    for (int i = threadIdx.x; i < selected_count; i += blockDim.x) {
      list.entries()[i] = block_top_k.entries[i];
    }
    // The first chunk supplies keep_count entries, so a shorter list implies an
    // overflow, and this pass is repeated.
    if (threadIdx.x == 0) {
      list = {
          selected_count == params.keep_count
              ? GetThresholdAbove(block_top_k.entries[selected_count - 1].score)
              : Score{NAN},
          selected_count};
    }
  }
  if (threadIdx.x == 0) RecordEndTime(params.timestamps);
}

}  // namespace

const void* GetTopKSelectKernel(DType score_dtype) {
  return reinterpret_cast<const void*>(score_dtype == DType::kF64
                                           ? TopKSelectKernel<double>
                                           : TopKSelectKernel<float>);
}

}  // namespace gemmd::cuda
