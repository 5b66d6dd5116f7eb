#include "server/scheduler/subtask_iterator.h"

#include <algorithm>
#include <utility>

#include "common/base/integer_math.h"
#include "kernels/subproblem.h"

namespace gemmd {
namespace {

// Reading B takes as long as multiplying it by this many rows (an H100 does 800
// TFLOP/s and 3 TB/s), so no subtask has fewer rows, unless top-k dominates
// its cost.
constexpr int64_t kRowsPerReadOfB = 256;

// Ranking a score takes about as long as a dot product of this length, on a GPU
// and on a CPU. The small result of a top-k job does not reflect its cost.
constexpr int64_t kEquivalentKPerScore = 512;

// The fixed cost of describing one problem and sending its response.
constexpr double kProblemCost = 1.0 / 1024;

int64_t GetResultColumnCount(const JobDescriptor& descriptor) {
  return descriptor.batch_key.has_top_k ? descriptor.first_problem.top_k.count
                                        : descriptor.batch_key.n;
}

double GetFlopsPerRow(const BatchKey& batch_key) {
  return 2 * static_cast<double>(batch_key.n * batch_key.accumulation_order.k);
}

}  // namespace

void SelectBatchRange(Operand& operand, DType dtype, int64_t first,
                      int64_t step) {
  operand.data = static_cast<const std::byte*>(operand.data) +
                 first * operand.batch_stride * GetElementSize(dtype);
  operand.batch_stride *= step;
}

SubtaskIterator::SubtaskIterator(JobDescriptor descriptor,
                                 const BatchLimits& limits)
    : descriptor_(std::move(descriptor)), max_bytes_(limits.bytes) {
  // Tensor cores take about four times as long for twice the width.
  const auto width = static_cast<double>(
                         GetElementSize(batch_key().accumulation_order.dtype)) /
                     2;
  const double compute =
      GetFlopsPerRow(batch_key()) * width * width / limits.flops;
  const double ranking =
      batch_key().has_top_k
          ? 2 * static_cast<double>(batch_key().n * kEquivalentKPerScore) /
                limits.flops
          : 0;
  const auto result_bytes = static_cast<double>(
      GetResultColumnCount(descriptor_) *
      GetElementSize(descriptor_.first_problem.epilogue.d.dtype));
  row_cost_ = std::max(compute, ranking) +
              result_bytes / static_cast<double>(limits.bytes);
  matrix_cost_ = compute * kRowsPerReadOfB;
  min_row_count_ = ranking > compute ? 1 : kRowsPerReadOfB;
  SelectSubtask();
}

void SubtaskIterator::SelectSubtask() {
  end_byte_ =
      std::min(begin_byte_ + max_bytes_, descriptor_.inputs.GetTransferBytes());
  end_row_ = end_byte_ == descriptor_.inputs.GetTransferBytes()
                 ? ComputeEndRow()
                 : begin_row_;
  const int64_t rows = end_row_ - begin_row_;
  cost_ = kProblemCost + row_cost_ * static_cast<double>(rows) +
          static_cast<double>(end_byte_ - begin_byte_) /
              static_cast<double>(max_bytes_);
  b_cost_ = rows == 0 ? 0
                      : matrix_cost_ * static_cast<double>(CeilDiv(
                                           rows, descriptor_.first_problem.m));
}

// A subtask covers either a row range of one GEMM, or whole GEMMs of the batch.
int64_t SubtaskIterator::ComputeEndRow() const {
  if (begin_row_ == descriptor_.row_count) return begin_row_;
  const int64_t m = descriptor_.first_problem.m;
  const int64_t max_row_count =
      RoundUp(static_cast<int64_t>(1 / row_cost_) + 1, min_row_count_);
  if (m > max_row_count)
    return std::min(begin_row_ + max_row_count, RoundUp(begin_row_ + 1, m));

  const double gemm_cost = row_cost_ * static_cast<double>(m) + matrix_cost_;
  int64_t end =
      std::min(descriptor_.row_count,
               begin_row_ + m * (static_cast<int64_t>(1 / gemm_cost) + 1));
  int64_t row = begin_row_;
  for (double cost = 0; row < end && cost < 1; cost += kProblemCost) {
    row += CountStridedRows(row, end);
  }
  return row;
}

// Returns how many rows from `row` to `end` one problem can describe.
int64_t SubtaskIterator::CountStridedRows(int64_t row, int64_t end) const {
  const int64_t m = descriptor_.first_problem.m;
  return std::min(end - row, descriptor_.batch.GetRangeFrom(row / m).count * m);
}

Problem SubtaskIterator::MakeProblem(int64_t row, int64_t rows) const {
  const DType dtype = batch_key().accumulation_order.dtype;
  const Problem& first = descriptor_.first_problem;
  const Broadcast::StridedBatchRange range =
      descriptor_.batch.GetRangeFrom(row / first.m);
  Problem problem =
      SliceBatch(first, dtype, {row / first.m, CeilDiv(rows, first.m)});
  problem.a = first.a;
  problem.b = first.b;
  SelectBatchRange(problem.a, dtype, range.a_first_index, range.a_batch_stride);
  SelectBatchRange(problem.b, dtype, range.b_first_index, range.b_batch_stride);
  return rows < first.m ? SliceRows(problem, dtype, {row % first.m, rows})
                        : problem;
}

double SubtaskIterator::flops() const {
  return GetFlopsPerRow(batch_key()) *
         static_cast<double>(end_row_ - begin_row_);
}

void SubtaskIterator::AppendTo(DeviceBatch& batch) const {
  if (end_byte_ > begin_byte_) {
    batch.copies_in.push_back(
        {.destination = descriptor_.inputs.device + begin_byte_,
         .source = descriptor_.inputs.host + begin_byte_,
         .bytes = end_byte_ - begin_byte_});
  }
  if (end_row_ == begin_row_) return;
  batch.accumulation_order = batch_key().accumulation_order;
  batch.n = batch_key().n;
  for (int64_t row = begin_row_; row < end_row_;) {
    const int64_t rows = CountStridedRows(row, end_row_);
    batch.problems.push_back(MakeProblem(row, rows));
    row += rows;
  }
  for (const HostDeviceRange& result : {descriptor_.d, descriptor_.indices}) {
    if (result.GetTransferBytes() == 0) continue;
    const int64_t row_bytes = result.bytes / descriptor_.row_count;
    batch.copies_out.push_back(
        {.destination = result.host + begin_row_ * row_bytes,
         .source = result.device + begin_row_ * row_bytes,
         .bytes = (end_row_ - begin_row_) * row_bytes});
  }
}

bool SubtaskIterator::Advance() {
  begin_byte_ = end_byte_;
  begin_row_ = end_row_;
  if (begin_byte_ == descriptor_.inputs.GetTransferBytes() &&
      begin_row_ == descriptor_.row_count)
    return false;
  SelectSubtask();
  return true;
}

}  // namespace gemmd
