#include "kernels/cuda/dispatch/problem_splitter.h"

#include <array>
#include <optional>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "kernels/subproblem.h"

namespace gemmd::cuda {
namespace {

struct Subproblem {
  Problem problem;
  int64_t n;
  int first_col = 0;
};

// Bisects the batch or, for a single matrix, the dimension whose packed operand
// is larger.
std::array<Subproblem, 2> BisectProblem(
    const ProblemGroup& group, const std::optional<OperandPlan>& operands) {
  const Problem& problem = group.problems[0];
  const DType dtype = group.accumulation_order.dtype;
  if (problem.batch_count > 1) {
    const int64_t midpoint = problem.batch_count / 2;
    return {{{SliceBatch(problem, dtype, {0, midpoint}), group.n},
             {SliceBatch(problem, dtype,
                         {midpoint, problem.batch_count - midpoint}),
              group.n}}};
  }
  // A multiple of 256 keeps both halves aligned and avoids partial tiles.
  const auto get_split_point = [](int64_t mn_extent) {
    return mn_extent > 512 ? RoundUp(mn_extent / 2, 256) : mn_extent / 2;
  };
  const bool prefers_row_split =
      operands.has_value() ? operands->a_pack_bytes >= operands->b_pack_bytes
                           : problem.m >= group.n;
  if (group.n == 1 || (prefers_row_split && problem.m > 1)) {
    const int64_t midpoint = get_split_point(problem.m);
    return {{{SliceRows(problem, dtype, {0, midpoint}), group.n},
             {SliceRows(problem, dtype, {midpoint, problem.m - midpoint}),
              group.n}}};
  }
  const int64_t midpoint = get_split_point(group.n);
  return {{{problem, midpoint},
           {SliceColumns(problem, dtype, midpoint), group.n - midpoint,
            static_cast<int>(midpoint)}}};
}

// NOLINTNEXTLINE(misc-no-recursion): each call halves the group.
absl::Status LaunchOrBisect(const ProblemGroup& group, TopKFilter top_k_filter,
                            const LaunchContext& context) {
  const std::optional<OperandPlan> operands = PlanOperands(
      group, SelectKernelFamily(group.accumulation_order, context.device));
  const Problem& problem = group.problems[0];
  const bool is_one_element = group.problems.size() == 1 &&
                              problem.batch_count * problem.m == 1 &&
                              group.n == 1;
  // A quarter of the workspace is reserved for split-K partial sums; without
  // split-K, a GEMM with large k and few tiles occupies few SMs.
  const int64_t max_pack_bytes =
      std::ssize(context.workspace) / 4 * (is_one_element ? 4 : 3);
  if (operands.has_value() &&
      operands->a_pack_bytes + operands->b_pack_bytes <= max_pack_bytes) {
    return LaunchGemmKernels(group, top_k_filter, *operands, context);
  }

  if (const size_t midpoint = group.problems.size() / 2; midpoint > 0) {
    GEMMD_RETURN_IF_ERROR(LaunchOrBisect(
        {group.accumulation_order, group.n, group.problems.first(midpoint)},
        top_k_filter, context));
    return LaunchOrBisect(
        {group.accumulation_order, group.n, group.problems.subspan(midpoint)},
        top_k_filter, context);
  }
  if (is_one_element) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("k = %d does not fit a workspace of %d bytes",
                        group.accumulation_order.k, context.workspace.size()));
  }
  for (Subproblem subproblem : BisectProblem(group, operands)) {
    // All columns of a row share one candidate list.
    if (top_k_filter.mode != TopKFilter::Mode::kDisabled &&
        subproblem.first_col > 0) {
      subproblem.problem.epilogue.d = problem.epilogue.d;
    }
    GEMMD_RETURN_IF_ERROR(LaunchOrBisect(
        {group.accumulation_order, subproblem.n, {&subproblem.problem, 1}},
        {top_k_filter.mode, top_k_filter.first_col + subproblem.first_col},
        context));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status LaunchSplitToFit(const ProblemGroup& input_group,
                              TopKFilter top_k_filter,
                              const LaunchContext& context) {
  const KernelFamily family =
      SelectKernelFamily(input_group.accumulation_order, context.device);
  for (ProblemGroup remaining = input_group;
       remaining.n > 0 && !remaining.problems.empty();) {
    ProblemGroup group = remaining;
    group.problems =
        remaining.problems.first(GetFirstGroupSize(remaining, family));
    remaining.problems.remove_prefix(group.problems.size());
    if (group.problems[0].m * group.problems[0].batch_count == 0) continue;
    GEMMD_RETURN_IF_ERROR(LaunchOrBisect(group, top_k_filter, context));
  }
  return absl::OkStatus();
}

}  // namespace gemmd::cuda
