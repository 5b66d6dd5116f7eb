// Top-k: the GEMM writes one range of columns at a time to the workspace, and
// each row keeps its k highest scores in a heap.

#ifndef GEMMD_KERNELS_CPU_TOP_K_H_
#define GEMMD_KERNELS_CPU_TOP_K_H_

#include <cstdint>

#include "kernels/cpu/gemm.h"

namespace gemmd::cpu {

// The smallest workspace that fits the heap and score buffer of one row.
inline constexpr int64_t kMinTopKWorkspaceBytes = int64_t{64} << 10;

// Computes the top-k values and indices of each problem. Requires group.n > 0.
void RunGemmWithTopK(const ProblemGroup& group, const LaunchContext& context);

}  // namespace gemmd::cpu

#endif  // GEMMD_KERNELS_CPU_TOP_K_H_
