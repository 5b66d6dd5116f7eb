// Row, column and batch ranges of a Problem. With the AccumulationOrder of the
// full problem, a subproblem's output is bitwise identical to the corresponding
// range of the full output.

#ifndef GEMMD_KERNELS_SUBPROBLEM_H_
#define GEMMD_KERNELS_SUBPROBLEM_H_

#include <cstdint>

#include "kernels/problem.h"

namespace gemmd {

// The indices [first, first + count).
struct Range {
  int64_t first = 0;
  int64_t count = 0;
};

// Returns the view of `operand` that starts at `first_mn_index`, which must be
// a multiple of kPanelWidth for Layout::kPanels.
Operand SliceOperand(const Operand& operand, DType dtype,
                     int64_t first_mn_index);

// Returns the subproblem for the batch indices in `batch_range`.
Problem SliceBatch(const Problem& problem, DType dtype, Range batch_range);

// Returns the subproblem for `row_range`. Requires problem.batch_count == 1.
Problem SliceRows(const Problem& problem, DType dtype, Range row_range);

// Returns the subproblem that starts at `first_column`; ProblemGroup::n gives
// its column count. Requires problem.top_k.count == 0.
Problem SliceColumns(const Problem& problem, DType dtype, int64_t first_column);

}  // namespace gemmd

#endif  // GEMMD_KERNELS_SUBPROBLEM_H_
