#include "kernels/cpu/gemm.h"

#include <algorithm>
#include <chrono>

#include "common/base/integer_math.h"
#include "kernels/cpu/blocking.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/macro_kernel.h"

namespace gemmd::cpu {
namespace {

// Bounds the memory that the row blocks of one chunk occupy.
constexpr int64_t kMaxChunkRowCount = int64_t{1} << 18;

template <typename Real>
class GemmDriver {
 public:
  GemmDriver(const ProblemGroup& chunk, const LaunchContext& context)
      : accumulation_order_(chunk.accumulation_order),
        n_(chunk.n),
        context_(context),
        config_(SelectBlockingConfig(chunk, context.pool->thread_count(),
                                     std::ssize(context.workspace))),
        row_blocks_(SplitIntoRowBlocks(chunk, config_.tile_m)) {}

  void RunKernels() const {
    const int64_t tile_count = CountTiles(config_.tile_n);
    if (!config_.is_parallel_split_k) {
      return LaunchKernel(
          KernelStage::kGemm, "cpu_gemm", tile_count, [&](int64_t task_index) {
            const Tile tile = GetTile(task_index, config_.tile_n);
            WriteOutput(
                tile, AccumulateAllPartitions<Real>(accumulation_order_, tile));
          });
    }
    LaunchKernel(KernelStage::kGemm, "cpu_gemm_split",
                 tile_count * accumulation_order_.partition_count,
                 [&](int64_t task_index) {
                   const Tile tile =
                       GetTile(task_index % tile_count, config_.tile_n);
                   const int64_t partition = task_index / tile_count;
                   AccumulatePartition(accumulation_order_, tile, partition,
                                       GetPartialAccumulators(tile, partition));
                 });
    LaunchKernel(KernelStage::kReduce, "cpu_reduce", CountTiles(kPanelWidth),
                 [&](int64_t task_index) {
                   ReducePartitions(GetTile(task_index, kPanelWidth));
                 });
  }

 private:
  void LaunchKernel(KernelStage stage, absl::string_view kernel_name,
                    int64_t task_count,
                    absl::FunctionRef<void(int64_t)> task) const {
    context_.LaunchKernel({stage, kernel_name, accumulation_order_.dtype},
                          {task_count, config_.thread_count}, task);
  }

  int64_t CountTiles(int64_t tile_n) const {
    return std::ssize(row_blocks_) * CeilDiv(n_, tile_n);
  }

  // Consecutive tiles share rows of A, or a small B that stays in the cache.
  Tile GetTile(int64_t tile_index, int64_t tile_n) const {
    const int64_t n_tile_count = CeilDiv(n_, tile_n);
    const int64_t first_column = tile_index % n_tile_count * tile_n;
    return {&row_blocks_[tile_index / n_tile_count],
            {first_column, std::min(tile_n, n_ - first_column)}};
  }

  // The workspace layout, outermost first, is [partition][row block][panel].
  Real* GetPartialAccumulators(const Tile& tile, int64_t partition) const {
    const int64_t row_count =
        row_blocks_.back().first_row + row_blocks_.back().row_count;
    return reinterpret_cast<Real*>(context_.workspace.data()) +
           (partition * row_count + tile.row_block->first_row) *
               RoundUp(n_, kPanelWidth) +
           tile.column_range.first * tile.row_block->row_count;
  }

  void ReducePartitions(const Tile& panel) const {
    Real* accumulators = GetPartialAccumulators(panel, 0);
    for (int partition = 1; partition < accumulation_order_.partition_count;
         ++partition) {
      AddAccumulators(GetPartialAccumulators(panel, partition),
                      panel.row_block->row_count * kPanelWidth, accumulators);
    }
    WriteOutput(panel, accumulators);
  }

  void WriteOutput(const Tile& tile, Real* accumulators) const {
    AccumulatorTile<Real> accumulator_tile =
        tile.MakeAccumulatorTile(accumulators);
    for (const Problem& subproblem : tile.row_block->subproblems) {
      accumulator_tile.row_count = subproblem.m;
      ApplyEpilogue(accumulator_tile,
                    SliceColumns(subproblem, accumulation_order_.dtype,
                                 tile.column_range.first)
                        .epilogue);
      accumulator_tile.data = accumulator_tile.GetPointer(subproblem.m, 0);
    }
  }

  const AccumulationOrder& accumulation_order_;
  int64_t n_;
  const LaunchContext& context_;
  BlockingConfig config_;
  std::vector<RowBlock> row_blocks_;
};

}  // namespace

void LaunchContext::LaunchKernel(KernelTime kernel_time,
                                 ParallelForOptions options,
                                 absl::FunctionRef<void(int64_t)> task) const {
  const auto start_time = std::chrono::steady_clock::now();
  pool->ParallelFor(options, task);
  kernel_time.duration =
      absl::FromChrono(std::chrono::steady_clock::now() - start_time);
  kernel_times->push_back(kernel_time);
}

void RunGemm(const ProblemGroup& group, const LaunchContext& context) {
  ForEachChunk(group, kMaxChunkRowCount, [&](const ProblemGroup& chunk) {
    if (chunk.accumulation_order.dtype == DType::kF64) {
      GemmDriver<double>(chunk, context).RunKernels();
    } else if (chunk.accumulation_order.dtype == DType::kI8) {
      GemmDriver<int32_t>(chunk, context).RunKernels();
    } else {
      GemmDriver<float>(chunk, context).RunKernels();
    }
  });
}

}  // namespace gemmd::cpu
