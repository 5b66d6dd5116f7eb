// Splits a job into subtasks, so that small jobs can run between the subtasks
// of a large one.

#ifndef GEMMD_SERVER_SCHEDULER_SUBTASK_ITERATOR_H_
#define GEMMD_SERVER_SCHEDULER_SUBTASK_ITERATOR_H_

#include <compare>
#include <cstdint>

#include "common/tensor/broadcast.h"
#include "kernels/problem.h"
#include "server/device/stream_pool.h"
#include "server/memory/host_device_range.h"

namespace gemmd {

// Makes a batched `operand` start at matrix `first`, and advance by `step`
// matrices per batch index.
void SelectBatchRange(Operand& operand, DType dtype, int64_t first,
                      int64_t step);

// The properties that all jobs in one batch share.
struct BatchKey {
  AccumulationOrder accumulation_order;
  int64_t n = 0;
  bool has_top_k = false;

  auto operator<=>(const BatchKey&) const = default;
};

// The device work of one job. A job without rows only copies its inputs. On a
// device that shares host memory, no range is copied.
struct JobDescriptor {
  HostDeviceRange inputs;
  BatchKey batch_key;
  int64_t row_count = 0;  // Of D: batch.count() * first_problem.m.
  Broadcast batch;
  Problem first_problem;  // Batch index 0; batch strides locate the others.
  HostDeviceRange d;
  HostDeviceRange indices;
};

// The maximum work in one batch. Costs are fractions of these limits.
struct BatchLimits {
  double flops = 0;   // For 16-bit inputs; wider types cost more per flop.
  int64_t bytes = 0;  // Of inputs, and separately of outputs.
};

// Iterates over the subtasks of one job. They depend only on the job's shape
// and the limits, and the result is bitwise identical for every split.
class SubtaskIterator {
 public:
  SubtaskIterator() = default;
  SubtaskIterator(JobDescriptor descriptor, const BatchLimits& limits);

  const BatchKey& batch_key() const { return descriptor_.batch_key; }
  const void* b() const { return descriptor_.first_problem.b.data; }

  // Of the current subtask. `b_cost` is additional, unless a co-batched job
  // reads the same B.
  double cost() const { return cost_; }
  double b_cost() const { return b_cost_; }
  double flops() const;

  // Appends the current subtask to `batch`.
  void AppendTo(DeviceBatch& batch) const;

  // Advances to the next subtask. Returns false if there is none.
  bool Advance();

 private:
  void SelectSubtask();
  int64_t ComputeEndRow() const;
  int64_t CountStridedRows(int64_t row, int64_t end) const;
  Problem MakeProblem(int64_t row, int64_t rows) const;

  JobDescriptor descriptor_;
  int64_t max_bytes_ = 1;
  int64_t min_row_count_ = 1;
  double row_cost_ = 0;
  double matrix_cost_ = 0;  // Of reading one B.

  // The current subtask: a byte range of the inputs, then a row range of D.
  int64_t begin_byte_ = 0;
  int64_t end_byte_ = 0;
  int64_t begin_row_ = 0;
  int64_t end_row_ = 0;
  double cost_ = 0;
  double b_cost_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_SCHEDULER_SUBTASK_ITERATOR_H_
