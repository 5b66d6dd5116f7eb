// Builds the device tables that describe the problems of a grouped GEMM.

#ifndef GEMMD_KERNELS_CUDA_DISPATCH_GROUPED_TABLES_H_
#define GEMMD_KERNELS_CUDA_DISPATCH_GROUPED_TABLES_H_

#include <cstdint>
#include <vector>

#include "kernels/cuda/planner/operand_plan.h"
#include "kernels/cuda/primitives/block_swizzle.h"
#include "kernels/cuda/primitives/device_operand.h"
#include "kernels/cuda/runtime/launch_queue.h"

namespace gemmd::cuda {

// Returns an upper bound on the total size of the tables of `group`.
int64_t GetMaxTableBytes(const OperandPlan& operands,
                         const ProblemGroup& group);

GroupedProblemTable UploadProblemTable(const OperandPlan& operands,
                                       const ProblemGroup& group,
                                       LaunchQueue& queue);

const Operand* UploadBOperands(const std::vector<RowSegment>& segments,
                               LaunchQueue& queue);

// Divides each segment into row blocks of at most `rows_per_block` rows.
std::vector<RowBlock> MakeRowBlockTable(const std::vector<RowSegment>& segments,
                                        int rows_per_block);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_DISPATCH_GROUPED_TABLES_H_
