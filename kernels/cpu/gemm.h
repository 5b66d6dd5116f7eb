// The GEMM driver: runs the tiles of a ProblemGroup on the thread pool,
// followed by the split-K reduction if the partitions ran in parallel.

#ifndef GEMMD_KERNELS_CPU_GEMM_H_
#define GEMMD_KERNELS_CPU_GEMM_H_

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "kernels/backend.h"
#include "kernels/cpu/thread_pool.h"

namespace gemmd::cpu {

// The resources of a stream that its kernels use. Owns none of them.
struct LaunchContext {
  // Runs `task` as a parallel loop, and appends `kernel_time` to `kernel_times`
  // with the measured duration.
  void LaunchKernel(KernelTime kernel_time, ParallelForOptions options,
                    absl::FunctionRef<void(int64_t)> task) const;

  ThreadPool* pool = nullptr;
  absl::Span<std::byte> workspace;  // Aligned to a cache line.
  std::vector<KernelTime>* kernel_times = nullptr;
};

// Computes D for each problem. Requires group.n > 0 and top_k.count == 0.
void RunGemm(const ProblemGroup& group, const LaunchContext& context);

}  // namespace gemmd::cpu

#endif  // GEMMD_KERNELS_CPU_GEMM_H_
