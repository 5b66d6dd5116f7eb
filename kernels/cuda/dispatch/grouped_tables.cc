#include "kernels/cuda/dispatch/grouped_tables.h"

namespace gemmd::cuda {
namespace {

// The worst case has one RowBlock per row. The constant covers alignment
// padding.
constexpr int64_t ComputeTableBytesBound(int64_t problem_count,
                                         int64_t row_count) {
  return problem_count * int64_t{sizeof(GroupedProblem) + sizeof(Operand)} +
         row_count * int64_t{sizeof(int) + sizeof(RowBlock)} + 64;
}
static_assert(ComputeTableBytesBound(kMaxGroupedProblemCount,
                                     kMaxGroupedRowCount) <=
              LaunchQueue::kTableBytes);

}  // namespace

int64_t GetMaxTableBytes(const OperandPlan& operands,
                         const ProblemGroup& group) {
  return ComputeTableBytesBound(std::ssize(group.problems), operands.row_count);
}

GroupedProblemTable UploadProblemTable(const OperandPlan& operands,
                                       const ProblemGroup& group,
                                       LaunchQueue& queue) {
  std::vector<GroupedProblem> entries;
  std::vector<int> problem_indices;
  entries.reserve(group.problems.size());
  problem_indices.reserve(operands.row_count);
  auto segment = operands.segments.begin();
  for (const Problem& problem : group.problems) {
    if (problem.b != segment->b) ++segment;
    const auto first_row = static_cast<int>(problem_indices.size());
    problem_indices.insert(problem_indices.end(), problem.m,
                           static_cast<int>(entries.size()));
    entries.push_back(
        {problem.epilogue, problem.a, first_row, segment->b_batch_index});
  }
  return {queue.UploadTable(entries), queue.UploadTable(problem_indices)};
}

const Operand* UploadBOperands(const std::vector<RowSegment>& segments,
                               LaunchQueue& queue) {
  std::vector<Operand> b_operands;
  b_operands.reserve(segments.size());
  for (const RowSegment& segment : segments) b_operands.push_back(segment.b);
  return queue.UploadTable(b_operands);
}

std::vector<RowBlock> MakeRowBlockTable(const std::vector<RowSegment>& segments,
                                        int rows_per_block) {
  std::vector<RowBlock> row_blocks;
  int row_end = 0;
  for (const RowSegment& segment : segments) {
    const int first_row = row_end;
    row_end += segment.row_count;
    for (int row = first_row; row < row_end; row += rows_per_block) {
      row_blocks.push_back({row, row_end, segment.b_batch_index});
    }
  }
  return row_blocks;
}

}  // namespace gemmd::cuda
