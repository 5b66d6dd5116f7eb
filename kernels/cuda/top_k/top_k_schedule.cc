#include "kernels/cuda/top_k/top_k_schedule.h"

#include <algorithm>
#include <cmath>

#include "common/base/integer_math.h"

namespace gemmd::cuda {
namespace {

// In bench_top_k, the launches of one chunk take as long as this many
// candidates.
constexpr double kChunkCostInCandidates = 1.2e6;
constexpr double kMinGrowth = 3;
constexpr double kMaxGrowth = 24;

// Avoids partial tiles.
constexpr int64_t kChunkAlignment = 256;

}  // namespace

std::vector<Range> TopKChunkSchedule::MakeChunks(ScoreOrder score_order) const {
  // With scores in random order, a chunk that is g times as wide as all
  // previous chunks together adds about g * keep_count candidates per row.
  const double growth = std::min(
      std::clamp(
          kChunkCostInCandidates / static_cast<double>(row_count * keep_count),
          kMinGrowth, kMaxGrowth),
      std::max(static_cast<double>(capacity) / (4 * keep_count), 0.25));
  std::vector<Range> chunks = {{0, std::min(kFirstChunkColCount, n)}};
  for (int64_t col = kFirstChunkColCount; col < n; col += chunks.back().count) {
    // The remaining chunks grow geometrically.
    const double log_remaining_growth = std::log(static_cast<double>(n) / col);
    const double remaining_chunk_count =
        std::ceil(log_remaining_growth / std::log1p(growth));
    int64_t col_count = RoundUp(
        std::llround(col *
                     std::expm1(log_remaining_growth / remaining_chunk_count)),
        kChunkAlignment);
    if (score_order == ScoreOrder::kAscending) {
      col_count = std::min(
          col_count,
          capacity >= n ? n : capacity / kChunkAlignment * kChunkAlignment);
    }
    chunks.push_back({col, std::min(col_count, n - col)});
  }
  return chunks;
}

}  // namespace gemmd::cuda
