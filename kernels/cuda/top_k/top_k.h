// GEMM with a fused per-row top-k. Columns are processed in chunks: the
// epilogue keeps only scores above the row's current k-th largest, and a
// selection kernel raises that threshold after each chunk. The full score
// matrix is never stored.

#ifndef GEMMD_KERNELS_CUDA_TOP_K_TOP_K_H_
#define GEMMD_KERNELS_CUDA_TOP_K_TOP_K_H_

#include "absl/status/status.h"
#include "kernels/cuda/dispatch/gemm_dispatch.h"

namespace gemmd::cuda {

// Requires top_k.count > 0 in every problem. With many rows and columns, it
// synchronizes the stream to check for a candidate list overflow.
absl::Status LaunchTopK(const ProblemGroup& group,
                        const LaunchContext& context);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_TOP_K_TOP_K_H_
