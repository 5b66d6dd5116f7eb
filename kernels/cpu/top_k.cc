#include "kernels/cpu/top_k.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/blocking.h"
#include "kernels/subproblem.h"

namespace gemmd::cpu {
namespace {

// A larger score buffer would be evicted from the cache before it is read.
constexpr int64_t kMaxScoreBytes = int64_t{16} << 20;

template <typename Real>
struct Candidate {
  // Returns true if this ranks before `other`, so the root of a std heap is the
  // lowest-ranked candidate.
  bool operator<(const Candidate& other) const {
    if (score > other.score) return true;
    if (score < other.score) return false;
    if (std::isnan(score) == std::isnan(other.score)) return col < other.col;
    return std::isnan(other.score);
  }

  Real score;
  int32_t col;
};

// The k highest-ranked candidates of one row so far.
template <typename Real>
class TopKHeap {
 public:
  // `row_problem` has m == 1; `heap` has capacity for its top_k.count
  // candidates.
  TopKHeap(const Problem& row_problem, Candidate<Real>* heap)
      : params_(row_problem.top_k),
        scores_(static_cast<Real*>(row_problem.epilogue.d.data)),
        heap_(heap),
        end_(heap) {}

  // Columns arrive in increasing order, so an equal score never replaces a
  // candidate.
  void PushScores(const Real* scores, Range column_range) {
    for (int64_t j = 0; j < column_range.count; ++j) {
      const Candidate<Real> candidate{
          scores[j], static_cast<int32_t>(column_range.first + j)};
      if (end_ - heap_ == params_.count) {
        if (candidate.score <= heap_->score || !(candidate < *heap_)) continue;
        std::pop_heap(heap_, end_--);
      }
      *end_++ = candidate;
      std::push_heap(heap_, end_);
    }
  }

  void WriteOutput() {
    std::sort_heap(heap_, end_);
    for (int64_t i = 0; i < end_ - heap_; ++i) {
      scores_[i] = heap_[i].score;
      params_.indices[i] = heap_[i].col;
    }
  }

 private:
  TopKParams params_;
  Real* scores_;
  Candidate<Real>* heap_;
  Candidate<Real>* end_;
};

// Returns the subproblems of `chunk` that start at `first_column`, with top-k
// disabled and their output redirected to `scores`.
std::vector<Problem> MakeScoreSubproblems(const ProblemGroup& chunk,
                                          int64_t first_column, Output scores) {
  std::vector<Problem> subproblems;
  for (Problem problem : chunk.problems) {
    problem.top_k = {};
    problem =
        SliceColumns(problem, chunk.accumulation_order.dtype, first_column);
    problem.epilogue.d = scores;
    scores.data = static_cast<std::byte*>(scores.data) +
                  problem.m * scores.row_stride * GetElementSize(scores.dtype);
    subproblems.push_back(problem);
  }
  return subproblems;
}

// The heaps occupy the first `region_bytes` of the workspace, and the scores
// the next `region_bytes`.
template <typename Real>
void RunTopKChunk(const ProblemGroup& chunk, const LaunchContext& context,
                  int64_t region_bytes) {
  auto* heap = reinterpret_cast<Candidate<Real>*>(context.workspace.data());
  auto* scores =
      reinterpret_cast<Real*>(context.workspace.data() + region_bytes);
  LaunchContext gemm_context = context;
  gemm_context.workspace.remove_prefix(2 * region_bytes);

  std::vector<TopKHeap<Real>> row_heaps;
  for (const Problem& problem : chunk.problems) {
    for (int64_t row = 0; row < problem.m; ++row) {
      row_heaps.emplace_back(
          SliceRows(problem, chunk.accumulation_order.dtype, {row, 1}), heap);
      heap += problem.top_k.count;
    }
  }
  const int64_t row_count = std::ssize(row_heaps);
  const DType dtype = chunk.problems.front().epilogue.d.dtype;
  const int64_t max_column_count = region_bytes /
                                   (row_count * GetElementSize(dtype)) /
                                   kPanelWidth * kPanelWidth;
  for (int64_t first_column = 0; first_column < chunk.n;
       first_column += max_column_count) {
    const Range column_range{
        first_column, std::min(max_column_count, chunk.n - first_column)};
    const auto subproblems = MakeScoreSubproblems(
        chunk, first_column, {scores, column_range.count, dtype});
    RunGemm({chunk.accumulation_order, column_range.count, subproblems},
            gemm_context);
    context.LaunchKernel(
        {KernelStage::kTopK, "cpu_select", chunk.accumulation_order.dtype},
        {.task_count = row_count}, [&](int64_t row) {
          row_heaps[row].PushScores(scores + row * column_range.count,
                                    column_range);
          if (first_column + max_column_count >= chunk.n) {
            row_heaps[row].WriteOutput();
          }
        });
  }
}

}  // namespace

void RunGemmWithTopK(const ProblemGroup& group, const LaunchContext& context) {
  constexpr int64_t kHeapBytes = kMaxTopK * sizeof(Candidate<double>);
  static_assert(kMinTopKWorkspaceBytes >= 4 * kHeapBytes);
  const int64_t max_row_count =
      std::min<int64_t>(std::ssize(context.workspace) / 4, kMaxScoreBytes) /
      kHeapBytes;
  ForEachChunk(group, max_row_count, [&](const ProblemGroup& chunk) {
    if (chunk.accumulation_order.dtype == DType::kF64) {
      RunTopKChunk<double>(chunk, context, max_row_count * kHeapBytes);
    } else {
      RunTopKChunk<float>(chunk, context, max_row_count * kHeapBytes);
    }
  });
}

}  // namespace gemmd::cpu
