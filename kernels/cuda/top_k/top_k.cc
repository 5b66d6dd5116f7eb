#include "kernels/cuda/top_k/top_k.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "kernels/cuda/dispatch/problem_splitter.h"
#include "kernels/cuda/top_k/top_k_schedule.h"
#include "kernels/cuda/top_k/top_k_select.h"
#include "kernels/subproblem.h"

namespace gemmd::cuda {
namespace {

// More rows per pass would shorten the candidate lists, and hence the chunks.
constexpr int64_t kMaxPassRowCount = 1024;

// One pass over all columns, for a subset of the rows.
class TopKPass {
 public:
  TopKPass(const ProblemGroup& group, const LaunchContext& context)
      : accumulation_order_(group.accumulation_order),
        n_(group.n),
        score_dtype_(group.accumulation_order.dtype == DType::kF64
                         ? DType::kF64
                         : DType::kF32),
        gemm_context_(context) {
    // The GEMMs get a third of the workspace, and at least enough to pack one
    // row of A and one column of B. The remainder holds the candidate lists.
    const int64_t min_pack_bytes =
        GetPackedStrideBytes(accumulation_order_.dtype, accumulation_order_.k,
                             PackMode::kCopy) +
        GetPackedStrideBytes(
            accumulation_order_.dtype, accumulation_order_.k,
            GetPackModeOfA(
                accumulation_order_,
                SelectKernelFamily(accumulation_order_, gemm_context_.device)));
    const int64_t gemm_workspace_bytes =
        std::max(std::ssize(context.workspace) / 3,
                 min_pack_bytes + 2 * kWorkspaceAlignment);
    gemm_context_.workspace = context.workspace.subspan(
        0, RoundUp(gemm_workspace_bytes, kWorkspaceAlignment));
    candidate_lists_ =
        context.workspace.subspan(gemm_context_.workspace.size());
  }

  // Returns the number of rows that can still be added.
  int64_t GetFreeRowCount() const {
    const int64_t row_count =
        GetTotalEntryCount() / (2 + kMaxTopK + kFirstChunkColCount);
    return std::min(row_count, kMaxPassRowCount) - std::ssize(outputs_);
  }

  void AddProblem(const Problem& problem) {
    const Output& d = problem.epilogue.d;
    for (int64_t row = 0; row < problem.batch_count * problem.m; ++row) {
      const int64_t offset = row * d.row_stride;
      outputs_.push_back({static_cast<std::byte*>(d.data) +
                              offset * GetElementSize(score_dtype_),
                          problem.top_k.indices + offset, problem.top_k.count});
    }
    keep_count_ = std::max(keep_count_, problem.top_k.count);
    problems_.push_back(problem);
    problems_.back().top_k = {};
  }

  // Launches the kernels for the added rows, and resets the pass.
  absl::Status LaunchPass() {
    if (outputs_.empty()) return absl::OkStatus();
    const int64_t row_count = std::ssize(outputs_);
    const TopKChunkSchedule schedule = {
        row_count, n_, keep_count_,
        std::min(GetTotalEntryCount() / row_count - 2 - keep_count_, n_)};
    list_bytes_ = RoundUp((1 + keep_count_ + schedule.capacity) * 2 *
                              GetElementSize(score_dtype_),
                          16);
    GEMMD_RETURN_IF_ERROR(RunWithOverflowRetry(schedule));
    problems_.clear();
    outputs_.clear();
    keep_count_ = 0;
    return absl::OkStatus();
  }

 private:
  int64_t GetTotalEntryCount() const {
    return std::ssize(candidate_lists_) / (2 * GetElementSize(score_dtype_));
  }

  // The schedule that cannot overflow can have ten times as many chunks. The
  // schedule for random scores therefore runs first, and the pass is repeated
  // only if a candidate list overflows.
  absl::Status RunWithOverflowRetry(const TopKChunkSchedule& schedule) {
    const std::vector<Range> ascending_chunks =
        schedule.MakeChunks(ScoreOrder::kAscending);
    const std::vector<Range> random_chunks =
        schedule.MakeChunks(ScoreOrder::kRandom);
    if (random_chunks.size() < ascending_chunks.size()) {
      gemm_context_.queue.overflow_flag() = false;
      GEMMD_RETURN_IF_ERROR(LaunchChunks(random_chunks));
      GEMMD_RETURN_IF_ERROR(gemm_context_.queue.WaitUntilIdle());
      if (!gemm_context_.queue.overflow_flag()) return absl::OkStatus();
    }
    return LaunchChunks(ascending_chunks);
  }

  absl::Status LaunchChunks(const std::vector<Range>& chunks) {
    for (const Range chunk : chunks) {
      GEMMD_RETURN_IF_ERROR(LaunchChunkGemm(chunk));
      GEMMD_RETURN_IF_ERROR(LaunchChunkSelect(chunk));
    }
    return absl::OkStatus();
  }

  absl::Status LaunchChunkGemm(Range chunk) {
    std::vector<Problem> subproblems;
    std::byte* candidate_list = candidate_lists_.data();
    for (const Problem& problem : problems_) {
      subproblems.push_back(
          SliceColumns(problem, accumulation_order_.dtype, chunk.first));
      subproblems.back().epilogue.d = {
          candidate_list, list_bytes_ / GetElementSize(score_dtype_),
          score_dtype_};
      candidate_list += problem.batch_count * problem.m * list_bytes_;
    }
    const auto mode = chunk.first == 0 ? TopKFilter::Mode::kKeepAll
                                       : TopKFilter::Mode::kAboveThreshold;
    return LaunchSplitToFit({accumulation_order_, chunk.count, subproblems},
                            {mode, static_cast<int>(chunk.first)},
                            gemm_context_);
  }

  absl::Status LaunchChunkSelect(Range chunk) {
    TopKSelectParams params = {
        .lists = candidate_lists_.data(),
        .list_bytes = list_bytes_,
        .keep_count = keep_count_,
        .first_chunk_col_count =
            chunk.first == 0 ? static_cast<int>(chunk.count) : 0,
        .has_overflowed = &gemm_context_.queue.overflow_flag()};
    const int64_t row_count = std::ssize(outputs_);
    if (chunk.first + chunk.count == n_) {
      GEMMD_RETURN_IF_ERROR(gemm_context_.queue.ReserveTableBytes(
          (row_count + 1) * int64_t{sizeof(TopKOutput)}));
      params.outputs = gemm_context_.queue.UploadTable(outputs_);
    }
    // With more rows than SMs, small blocks let all rows run concurrently.
    return gemm_context_.queue.LaunchKernel(
        {.kernel = GetTopKSelectKernel(score_dtype_),
         .block_count = row_count,
         .thread_count = row_count <= gemm_context_.device.sm_count
                             ? kMaxSelectThreadCount
                             : 128,
         .label = {KernelStage::kTopK, "top_k", accumulation_order_.dtype}},
        params);
  }

  AccumulationOrder accumulation_order_;
  int64_t n_;
  DType score_dtype_;
  LaunchContext gemm_context_;
  absl::Span<std::byte> candidate_lists_;
  int64_t list_bytes_ = 0;
  int keep_count_ = 0;
  std::vector<Problem> problems_;
  std::vector<TopKOutput> outputs_;
};

// Adds `problem` in whole matrices where they fit the pass, otherwise in row
// ranges. Launches the pass whenever it is full.
absl::Status AddProblemToPasses(const Problem& problem, DType dtype,
                                TopKPass& pass) {
  const int64_t row_count = problem.batch_count * problem.m;
  for (int64_t added_row_count = 0; added_row_count < row_count;) {
    if (pass.GetFreeRowCount() == 0) GEMMD_RETURN_IF_ERROR(pass.LaunchPass());
    const int64_t batch_index = added_row_count / problem.m;
    const int64_t row = added_row_count % problem.m;
    const int64_t matrix_count =
        std::min(pass.GetFreeRowCount(), row_count - added_row_count) /
        problem.m;
    const Problem subproblem =
        row == 0 && matrix_count > 0
            ? SliceBatch(problem, dtype, {batch_index, matrix_count})
            : SliceRows(
                  SliceBatch(problem, dtype, {batch_index, 1}), dtype,
                  {row, std::min(pass.GetFreeRowCount(), problem.m - row)});
    pass.AddProblem(subproblem);
    added_row_count += subproblem.batch_count * subproblem.m;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status LaunchTopK(const ProblemGroup& group,
                        const LaunchContext& context) {
  TopKPass pass(group, context);
  if (pass.GetFreeRowCount() == 0) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the top_k candidate list of one row does not fit a workspace of %d "
        "bytes at k = %d",
        context.workspace.size(), group.accumulation_order.k));
  }
  for (const Problem& problem : group.problems) {
    GEMMD_RETURN_IF_ERROR(
        AddProblemToPasses(problem, group.accumulation_order.dtype, pass));
  }
  return pass.LaunchPass();
}

}  // namespace gemmd::cuda
