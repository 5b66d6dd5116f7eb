// Per-thread access to a K vector (a row of op(A) or a column of op(B)), in any
// layout and alignment.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_STRIDED_VECTOR_CUH_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_STRIDED_VECTOR_CUH_

#include <cstdint>

#include "kernels/cuda/primitives/device_operand.h"
#include "kernels/cuda/primitives/fragment.h"

namespace gemmd::cuda {

// Element i is at data[i * stride].
template <typename T>
struct StridedVector {
  const T* data;
  int64_t stride;
};

template <typename T>
__device__ StridedVector<T> GetKVector(const T* matrix, int64_t stride,
                                       Layout layout, int mn_index) {
  if (layout == Layout::kKMajor) return {matrix + mn_index * stride, 1};
  return {matrix + mn_index, stride};
}

template <typename T>
__device__ StridedVector<T> GetKVector(const DeviceOperand& operand,
                                       int batch_index, int mn_index) {
  return GetKVector(
      reinterpret_cast<const T*>(operand.data +
                                 batch_index * operand.batch_stride_bytes),
      operand.stride_bytes / sizeof(T), operand.layout, mn_index);
}

// Returns the batch index of the B for `row`: from `table` in a grouped GEMM,
// otherwise `batch_index`.
__device__ inline int GetBBatchIndex(const GroupedProblemTable& table, int row,
                                     int batch_index) {
  return table.problems != nullptr
             ? table.problems[table.problem_indices[row]].b_batch_index
             : batch_index;
}

// Returns kElementCount elements starting at `first_k`, zero-filled from `k`.
template <int kElementCount, typename T>
__device__ Fragment<T, kElementCount> LoadElements(StridedVector<T> vector,
                                                   int first_k, int k) {
  const T* source = vector.data + first_k * vector.stride;
  if (vector.stride == 1 && first_k + kElementCount <= k &&
      reinterpret_cast<uintptr_t>(source) % 16 == 0) {
    return *reinterpret_cast<const Fragment<T, kElementCount>*>(source);
  }
  Fragment<T, kElementCount> fragment;
#pragma unroll
  for (int i = 0; i < kElementCount; ++i, source += vector.stride) {
    fragment.values[i] = first_k + i < k ? *source : T{0};
  }
  return fragment;
}

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_STRIDED_VECTOR_CUH_
