#include "kernels/accumulation_order.h"

#include <algorithm>

#include "common/base/integer_math.h"

namespace gemmd {
namespace {

// The SIMT kernel is used when neither n nor k exceeds this.
constexpr int64_t kMaxSimtExtent = 32;

// Tensor cores truncate when they accumulate, so the rounding bias grows with
// the number of K tiles in a promotion interval.
constexpr int64_t kMaxUnsplitKTileCount = 512;
constexpr int64_t kMaxPartitionKTileCount = 256;

// Thresholds at which split-K speeds up a GEMM with small m, measured by
// bench_plans on Hopper. A GEMM with large m adds the partitions serially and
// loses up to 10%, so the partition count is no higher than small m needs.
struct SplitKHeuristic {
  int64_t bandwidth_bound_n;  // From this n, one partition saturates DRAM.
  int64_t full_occupancy_n;   // n * partition_count that occupies every SM.
  int64_t min_k_tile_count;   // Fewer K tiles do not amortize the reduction.
  int64_t min_partition_k_tile_count;
};

// For large n, tiles with a small N extent occupy every SM without split-K.
// Full-precision f32 (three bf16 terms) takes as long on such a tile as on a
// full-size tile, and seven times as long as bf16.
constexpr SplitKHeuristic kDefaultHeuristic = {1152, 4096, 48, 16};
constexpr SplitKHeuristic kF32Heuristic = {8192, 16384, 12, 4};

// The closer `n` is to bandwidth_bound_n, the larger `k_tile_count` must be for
// split-K to reduce the latency.
int64_t GetPartitionCountForSpeed(const SplitKHeuristic& heuristic, int64_t n,
                                  int64_t k_tile_count) {
  const int64_t saved_k_tile_count =
      k_tile_count - k_tile_count * n / heuristic.bandwidth_bound_n;
  if (k_tile_count < heuristic.min_k_tile_count ||
      3 * saved_k_tile_count < heuristic.min_k_tile_count) {
    return 1;
  }
  return std::min(heuristic.full_occupancy_n / std::max(n, kMaxSimtExtent),
                  k_tile_count / heuristic.min_partition_k_tile_count);
}

bool IsFullF32(const AccumulationOrderKey& key) {
  return key.dtype == DType::kF32 && key.precision == Precision::kFull;
}

int64_t SelectPartitionCount(const AccumulationOrderKey& key,
                             int64_t k_tile_count) {
  if (key.split_k > 0) return key.split_k;
  const int64_t count_for_speed = GetPartitionCountForSpeed(
      IsFullF32(key) ? kF32Heuristic : kDefaultHeuristic, key.n, k_tile_count);
  const int64_t count_for_accuracy =
      k_tile_count > kMaxUnsplitKTileCount
          ? CeilDiv(k_tile_count, kMaxPartitionKTileCount)
          : 1;
  return std::max(count_for_speed, count_for_accuracy);
}

int64_t SelectPromotionIntervalK(const AccumulationOrderKey& key,
                                 int64_t partition_k) {
  if (key.dtype == DType::kF8E4M3) return 2 * GetTileK(key.dtype);
  return IsFullF32(key) ? 4 * GetTileK(key.dtype) : partition_k;
}

}  // namespace

AccumulationOrder SelectAccumulationOrder(const AccumulationOrderKey& key) {
  const int64_t tile_k = GetTileK(key.dtype);
  const int64_t k_tile_count = std::max<int64_t>(CeilDiv(key.k, tile_k), 1);
  // For a small output tile, one pipeline stage holds several K tiles, which
  // must all belong to the same promotion interval.
  const int64_t k_tile_alignment = key.split_k > 0 ? 1 : IsFullF32(key) ? 4 : 8;
  const int64_t min_partition_k =
      RoundUp(CeilDiv(k_tile_count, SelectPartitionCount(key, k_tile_count)),
              k_tile_alignment) *
      tile_k;
  const int64_t promotion_interval_k =
      std::min(SelectPromotionIntervalK(key, min_partition_k), min_partition_k);
  const int64_t partition_k = RoundUp(min_partition_k, promotion_interval_k);
  return {.dtype = key.dtype,
          .precision = key.precision,
          .k = key.k,
          .partition_count = static_cast<int>(CeilDiv(key.k, partition_k)),
          .partition_k = partition_k,
          .promotion_interval_k = promotion_interval_k,
          .uses_simt_kernel = std::max(key.n, key.k) <= kMaxSimtExtent};
}

}  // namespace gemmd
