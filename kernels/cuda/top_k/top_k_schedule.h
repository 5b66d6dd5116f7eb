// Divides the columns of a top-k GEMM into chunks. Every score of the first
// chunk is a candidate. Later chunks are wider, because fewer scores reach the
// threshold.

#ifndef GEMMD_KERNELS_CUDA_TOP_K_TOP_K_SCHEDULE_H_
#define GEMMD_KERNELS_CUDA_TOP_K_TOP_K_SCHEDULE_H_

#include <cstdint>
#include <vector>

#include "kernels/subproblem.h"

namespace gemmd::cuda {

inline constexpr int64_t kFirstChunkColCount = 2048;

// The order of the scores that the chunk widths assume.
enum class ScoreOrder : uint8_t {
  kRandom,     // A candidate list can overflow if the scores are ascending.
  kAscending,  // The worst case: every score becomes a candidate.
};

struct TopKChunkSchedule {
  int64_t row_count;
  int64_t n;
  int keep_count;
  // Candidates per row and chunk. At least min(kFirstChunkColCount, n).
  int64_t capacity;

  std::vector<Range> MakeChunks(ScoreOrder score_order) const;
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_TOP_K_TOP_K_SCHEDULE_H_
