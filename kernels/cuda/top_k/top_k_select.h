// The selection kernel reduces each row's candidate list to its top k, and
// raises the row's threshold above the lowest of them. One block per row.

#ifndef GEMMD_KERNELS_CUDA_TOP_K_TOP_K_SELECT_H_
#define GEMMD_KERNELS_CUDA_TOP_K_TOP_K_SELECT_H_

#include <cstddef>
#include <cstdint>

#include "common/tensor/dtype.h"
#include "kernels/cuda/primitives/kernel_timer.h"

namespace gemmd::cuda {

// The output of one row.
struct TopKOutput {
  void* scores;
  int32_t* indices;
  int count;
};

struct TopKSelectParams {
  std::byte* lists;  // One CandidateList per row.
  int64_t list_bytes;
  int keep_count;
  int first_chunk_col_count;  // 0 for every chunk but the first.
  const TopKOutput* outputs;  // One per row for the last chunk; otherwise null.
  bool* has_overflowed;       // Set if a list exceeded its capacity.
  KernelTimestamps* timestamps;
};

inline constexpr int kMaxSelectThreadCount = 1024;

// `score_dtype` is f32 or f64. The block size must be a power of two.
const void* GetTopKSelectKernel(DType score_dtype);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_TOP_K_TOP_K_SELECT_H_
