// Partitions a ProblemGroup into tasks for the thread pool. The result is
// bitwise identical for every blocking configuration.

#ifndef GEMMD_KERNELS_CPU_BLOCKING_H_
#define GEMMD_KERNELS_CPU_BLOCKING_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/problem.h"

namespace gemmd::cpu {

inline constexpr int64_t kMaxTileM = 384;

// A tile with at most this many rows is bound by memory bandwidth.
inline constexpr int64_t kMaxMemoryBoundM = 24;

// Calls `visit` with consecutive chunks of `group`, each of at most
// `max_row_count` rows and 4096 problems. Every problem in a chunk has m > 0
// and batch_count == 1.
void ForEachChunk(const ProblemGroup& group, int64_t max_row_count,
                  absl::FunctionRef<void(const ProblemGroup&)> visit);

struct BlockingConfig {
  int64_t tile_m = 0;  // At most kMaxTileM.
  int64_t tile_n = 0;  // A multiple of kPanelWidth; at most kMaxTileN.
  int thread_count = 1;
  // Each partition of a tile is a separate task that writes to the workspace.
  bool is_parallel_split_k = false;
};

// Returns the configuration with the lowest estimated time for `chunk`.
BlockingConfig SelectBlockingConfig(const ProblemGroup& chunk, int thread_count,
                                    int64_t workspace_bytes);

// Consecutive rows that share one B: the M range of a tile.
struct RowBlock {
  std::vector<Problem> subproblems;
  int64_t first_row = 0;  // Relative to the first row of the chunk.
  int64_t row_count = 0;
};

std::vector<RowBlock> SplitIntoRowBlocks(const ProblemGroup& chunk,
                                         int64_t max_row_count);

}  // namespace gemmd::cpu

#endif  // GEMMD_KERNELS_CPU_BLOCKING_H_
