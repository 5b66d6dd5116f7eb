// Decides which operands of one launch are read in place and which are first
// packed into the workspace. Makes no CUDA call.

#ifndef GEMMD_KERNELS_CUDA_PLANNER_OPERAND_PLAN_H_
#define GEMMD_KERNELS_CUDA_PLANNER_OPERAND_PLAN_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "kernels/cuda/planner/kernel_config.h"
#include "kernels/cuda/primitives/device_operand.h"
#include "kernels/problem.h"

namespace gemmd::cuda {

// Row and column indices have 32 bits, and may exceed the extent by one tile.
// The other two limits bound the size of a grouped GEMM's tables.
inline constexpr int64_t kMaxLaunchExtent = int64_t{1} << 30;
inline constexpr size_t kMaxGroupedProblemCount = 4096;
inline constexpr int64_t kMaxGroupedRowCount = 65536;

inline constexpr int64_t kWorkspaceAlignment = 1024;

// The rows of consecutive problems of a grouped GEMM that share one B.
struct RowSegment {
  Operand b;
  int row_count;
  int b_batch_index;  // Index in OperandPlan::b.
};

struct OperandPlan {
  // `data` is null for an operand that must be packed.
  DeviceOperand a;
  DeviceOperand b;
  int64_t a_pack_bytes = 0;
  int64_t b_pack_bytes = 0;
  int row_count = 0;                 // Total over all problems and matrices.
  std::vector<RowSegment> segments;  // Empty unless the GEMM is grouped.
};

// Returns how many leading problems of `group` can share one launch: one
// problem, or several small ones whose B operands have compatible layouts.
size_t GetFirstGroupSize(const ProblemGroup& group, KernelFamily family);

// Returns nullopt if `group` exceeds a launch limit. `group` must not be empty.
std::optional<OperandPlan> PlanOperands(const ProblemGroup& group,
                                        KernelFamily family);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PLANNER_OPERAND_PLAN_H_
