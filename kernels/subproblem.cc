#include "kernels/subproblem.h"

#include <cstddef>

namespace gemmd {
namespace {

// Returns null if `data` is null, so an absent operand remains absent.
const void* AdvancePointer(const void* data, DType dtype,
                           int64_t element_count) {
  if (data == nullptr) return nullptr;
  return static_cast<const std::byte*>(data) +
         element_count * GetElementSize(dtype);
}

void OffsetOutputOrigin(Problem& problem, int64_t row, int64_t col) {
  Epilogue& epilogue = problem.epilogue;
  for (EpilogueOperand* operand :
       {&epilogue.c, &epilogue.bias, &epilogue.scale_a, &epilogue.scale_b}) {
    operand->data =
        AdvancePointer(operand->data, operand->dtype,
                       row * operand->row_stride + col * operand->col_stride);
  }
  Output& d = epilogue.d;
  const int64_t offset = row * d.row_stride + col;
  d.data = static_cast<std::byte*>(d.data) + offset * GetElementSize(d.dtype);
  if (problem.top_k.count > 0) problem.top_k.indices += offset;
}

}  // namespace

Operand SliceOperand(const Operand& operand, DType dtype,
                     int64_t first_mn_index) {
  const int64_t mn_stride =
      operand.layout == Layout::kMNMajor ? 1 : operand.stride;
  Operand slice = operand;
  slice.data = AdvancePointer(operand.data, dtype, first_mn_index * mn_stride);
  return slice;
}

Problem SliceBatch(const Problem& problem, DType dtype, Range batch_range) {
  Problem subproblem = problem;
  subproblem.batch_count = batch_range.count;
  for (Operand* operand : {&subproblem.a, &subproblem.b}) {
    operand->data = AdvancePointer(operand->data, dtype,
                                   batch_range.first * operand->batch_stride);
  }
  OffsetOutputOrigin(subproblem, batch_range.first * problem.m, 0);
  return subproblem;
}

Problem SliceRows(const Problem& problem, DType dtype, Range row_range) {
  Problem subproblem = problem;
  subproblem.m = row_range.count;
  subproblem.a = SliceOperand(problem.a, dtype, row_range.first);
  OffsetOutputOrigin(subproblem, row_range.first, 0);
  return subproblem;
}

Problem SliceColumns(const Problem& problem, DType dtype,
                     int64_t first_column) {
  Problem subproblem = problem;
  subproblem.b = SliceOperand(problem.b, dtype, first_column);
  OffsetOutputOrigin(subproblem, 0, first_column);
  return subproblem;
}

}  // namespace gemmd
