#include "kernels/cpu/blocking.h"

#include <algorithm>
#include <limits>

#include "common/base/integer_math.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/micro_kernel.h"
#include "kernels/subproblem.h"

namespace gemmd::cpu {
namespace {

constexpr size_t kMaxChunkProblemCount = 4096;

// Costs are in multiply-adds. This is the approximate cost of loading and
// widening one element.
constexpr int64_t kLoadCost = 12;
// About 15 us. With less work than this, waking a thread costs more than it
// saves.
constexpr double kMinCostPerThread = 1 << 20;
// Below this many output elements per thread, tiling only M and N would make
// the tiles too small.
constexpr int64_t kMinOutputsPerThread = int64_t{128} * 128;
// This many tasks per thread balance the load when some threads start late.
constexpr int64_t kMinTasksPerThread = 4;

// The row counts of a chunk. A segment is a sequence of adjacent problems with
// the same B.
struct RowStats {
  int64_t row_count = 0;
  int64_t segment_count = 0;
  int64_t max_segment_row_count = 0;
};

RowStats ComputeRowStats(const ProblemGroup& chunk) {
  RowStats row_stats;
  int64_t segment_row_count = 0;
  const Operand* previous_b = nullptr;
  for (const Problem& problem : chunk.problems) {
    if (previous_b == nullptr || problem.b != *previous_b) {
      ++row_stats.segment_count;
      segment_row_count = 0;
    }
    previous_b = &problem.b;
    segment_row_count += problem.m;
    row_stats.row_count += problem.m;
    row_stats.max_segment_row_count =
        std::max(row_stats.max_segment_row_count, segment_row_count);
  }
  return row_stats;
}

// Returns the cost of one tile per K index.
int64_t EstimateTileCost(int64_t tile_m, int64_t tile_n) {
  return tile_m * tile_n + kLoadCost * (tile_m + tile_n);
}

int64_t EstimateTime(const BlockingConfig& config, const ProblemGroup& chunk,
                     const RowStats& row_stats) {
  const int64_t row_block_count = std::max(
      row_stats.segment_count *
          (row_stats.max_segment_row_count * row_stats.segment_count ==
                   row_stats.row_count
               ? CeilDiv(row_stats.max_segment_row_count, config.tile_m)
               : 1),
      CeilDiv(row_stats.row_count, config.tile_m));
  const int64_t task_count =
      row_block_count * CeilDiv(chunk.n, config.tile_n) *
      (config.is_parallel_split_k ? chunk.accumulation_order.partition_count
                                  : 1);
  return CeilDiv(task_count, config.thread_count) *
         EstimateTileCost(config.tile_m, config.tile_n);
}

}  // namespace

void ForEachChunk(const ProblemGroup& group, int64_t max_row_count,
                  absl::FunctionRef<void(const ProblemGroup&)> visit) {
  const DType dtype = group.accumulation_order.dtype;
  std::vector<Problem> subproblems;
  int64_t chunk_row_count = 0;
  const auto flush_chunk = [&] {
    if (chunk_row_count > 0) {
      visit({group.accumulation_order, group.n, subproblems});
    }
    subproblems.clear();
    chunk_row_count = 0;
  };
  for (const Problem& problem : group.problems) {
    for (int64_t i = 0; problem.m > 0 && i < problem.batch_count; ++i) {
      const Problem matrix = SliceBatch(problem, dtype, {i, 1});
      for (int64_t first_row = 0; first_row < problem.m;) {
        const int64_t row_count =
            std::min(problem.m - first_row, max_row_count - chunk_row_count);
        subproblems.push_back(SliceRows(matrix, dtype, {first_row, row_count}));
        first_row += row_count;
        chunk_row_count += row_count;
        if (chunk_row_count == max_row_count ||
            subproblems.size() == kMaxChunkProblemCount) {
          flush_chunk();
        }
      }
    }
  }
  flush_chunk();
}

BlockingConfig SelectBlockingConfig(const ProblemGroup& chunk, int thread_count,
                                    int64_t workspace_bytes) {
  const AccumulationOrder& accumulation_order = chunk.accumulation_order;
  const RowStats row_stats = ComputeRowStats(chunk);
  const int64_t padded_n = RoundUp(chunk.n, kPanelWidth);
  const int64_t accumulator_count = row_stats.row_count * padded_n;
  const int64_t accumulator_bytes =
      accumulation_order.dtype == DType::kF64 ? 8 : 4;
  const double cost =
      static_cast<double>(accumulator_count +
                          kLoadCost * row_stats.segment_count * padded_n) *
      static_cast<double>(accumulation_order.k + kLoadCost);

  // A memory-bound GEMM gains nothing from a tile of several panels if each
  // panel is contiguous in memory.
  const bool uses_single_panel_tiles =
      row_stats.max_segment_row_count <= kMaxMemoryBoundM &&
      chunk.problems.front().b.layout == Layout::kPanels;
  const bool has_few_tiles =
      uses_single_panel_tiles
          ? row_stats.segment_count * padded_n / kPanelWidth <
                thread_count * kMinTasksPerThread
          : accumulator_count < thread_count * kMinOutputsPerThread;
  const int64_t max_tile_n =
      std::min(padded_n, uses_single_panel_tiles ? kPanelWidth : kMaxTileN);

  BlockingConfig config{
      .thread_count = static_cast<int>(
          std::clamp<double>(cost / kMinCostPerThread, 1, thread_count)),
      .is_parallel_split_k =
          accumulation_order.partition_count > 1 && has_few_tiles &&
          accumulator_count * accumulation_order.partition_count *
                  accumulator_bytes <=
              workspace_bytes};
  BlockingConfig best_config;
  int64_t best_time = std::numeric_limits<int64_t>::max();
  const int64_t min_row_block_count =
      CeilDiv(row_stats.max_segment_row_count, kMaxTileM);
  for (int64_t row_block_count = min_row_block_count;
       row_block_count < min_row_block_count + config.thread_count;
       ++row_block_count) {
    config.tile_m = std::min(
        RoundUp(CeilDiv(row_stats.max_segment_row_count, row_block_count),
                kMicroTileM),
        row_stats.max_segment_row_count);
    for (config.tile_n = max_tile_n; config.tile_n > 0;
         config.tile_n -= kPanelWidth) {
      if (const int64_t time = EstimateTime(config, chunk, row_stats);
          time < best_time) {
        best_config = config;
        best_time = time;
      }
    }
    if (config.tile_m <= kMicroTileM) break;
  }
  return best_config;
}

std::vector<RowBlock> SplitIntoRowBlocks(const ProblemGroup& chunk,
                                         int64_t max_row_count) {
  std::vector<RowBlock> row_blocks;
  int64_t problem_first_row = 0;
  for (const Problem& problem : chunk.problems) {
    for (int64_t first_row = 0; first_row < problem.m;) {
      if (row_blocks.empty() || row_blocks.back().row_count == max_row_count ||
          row_blocks.back().subproblems.back().b != problem.b) {
        row_blocks.push_back({.first_row = problem_first_row + first_row});
      }
      RowBlock& row_block = row_blocks.back();
      const int64_t slice_row_count =
          std::min(problem.m - first_row, max_row_count - row_block.row_count);
      row_block.subproblems.push_back(SliceRows(problem,
                                                chunk.accumulation_order.dtype,
                                                {first_row, slice_row_count}));
      row_block.row_count += slice_row_count;
      first_row += slice_row_count;
    }
    problem_first_row += problem.m;
  }
  return row_blocks;
}

}  // namespace gemmd::cpu
