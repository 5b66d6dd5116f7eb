// Encodes the TMA tensor map of a strided batch of matrices.

#ifndef GEMMD_KERNELS_CUDA_SM90_TENSOR_MAP_H_
#define GEMMD_KERNELS_CUDA_SM90_TENSOR_MAP_H_

#include <cuda.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/cuda/primitives/block_swizzle.h"

namespace gemmd::cuda::sm90 {

// The address and the strides are multiples of 16 bytes.
struct TensorMapParams {
  const void* data;
  int element_bytes;
  bool rounds_to_tf32 = false;
  int64_t col_count;
  int64_t row_count;
  int64_t batch_count;
  int64_t row_stride_bytes;
  int64_t batch_stride_bytes;
};

// A row of `box` has 32, 64 or 128 bytes, which selects the swizzle mode.
absl::StatusOr<CUtensorMap> EncodeTensorMap(const TensorMapParams& params,
                                            Extent box);

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_TENSOR_MAP_H_
