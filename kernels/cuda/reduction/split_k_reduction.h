// The split-K reduction kernel adds the partial sums in partition order and
// applies the epilogue. With no partitions, it computes a GEMM with k = 0.

#ifndef GEMMD_KERNELS_CUDA_REDUCTION_SPLIT_K_REDUCTION_H_
#define GEMMD_KERNELS_CUDA_REDUCTION_SPLIT_K_REDUCTION_H_

#include <cstdint>

#include "kernels/cuda/epilogue/epilogue_params.h"
#include "kernels/cuda/primitives/kernel_timer.h"

namespace gemmd::cuda {

inline constexpr int kReductionThreadCount = 128;
inline constexpr int kReductionVectorSize = 4;  // One 16-byte load of f32.

struct ReductionParams {
  // [partition_count][row_count][GetPartialRowStride(n)], aligned to 128 bytes.
  // The contents are undefined after the launch.
  const void* partials;
  int partition_count;
  int row_count;
  int n;
  EpilogueParams epilogue_params;
  KernelTimestamps* timestamps;
};

// Returns the number of elements per thread. A small D, or one with many
// partitions, needs one thread per element to keep enough loads in flight. The
// thresholds are the crossover points measured with bench_kernels.
constexpr int SelectReductionVectorSize(int64_t element_count,
                                        int partition_count) {
  return element_count <= (partition_count > 8 ? 256 : 16) * 1024
             ? 1
             : kReductionVectorSize;
}

// `vector_size` is 1 or kReductionVectorSize.
const void* GetReductionKernel(DType accumulator_dtype, int vector_size);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_REDUCTION_SPLIT_K_REDUCTION_H_
