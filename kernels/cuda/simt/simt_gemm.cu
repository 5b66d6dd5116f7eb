#include "kernels/cuda/epilogue/epilogue.cuh"
#include "kernels/cuda/primitives/kernel_timer.cuh"
#include "kernels/cuda/primitives/strided_vector.cuh"
#include "kernels/cuda/simt/simt_gemm.h"

namespace gemmd::cuda {
namespace {

using Vector = Fragment<float, kSimtVectorSize>;

// Returns four elements of `source` starting at `offset`. With kIsAligned, they
// must be in bounds, contiguous and 16-byte aligned.
template <bool kIsAligned>
__device__ Vector LoadVector(StridedVector<float> source, int offset,
                             int extent) {
  if constexpr (kIsAligned) {
    return *reinterpret_cast<const Vector*>(source.data + offset);
  } else {
    return LoadElements<kSimtVectorSize>(source, offset, extent);
  }
}

// Returns a 4 x 4 block of B, indexed [n][k]. Loads are vectorized along the
// contiguous dimension.
template <bool kIsAligned>
__device__ Fragment<Vector, kSimtVectorSize> LoadBlockOfB(
    const SimtGemmParams& params, int batch_index, int col, int offset) {
  const bool is_k_major = params.b.layout == Layout::kKMajor;
  const StridedVector<float> first_vector =
      GetKVector<float>(params.b, batch_index, 0);
  const int64_t stride = params.b.stride_bytes / sizeof(float);
  Fragment<Vector, kSimtVectorSize> block;
#pragma unroll
  for (int i = 0; i < kSimtVectorSize; ++i) {
    const int row = (is_k_major ? col : offset) + i;
    const bool is_in_bounds = row < (is_k_major ? params.n : params.k);
    block.values[i] = LoadVector<kIsAligned>(
        StridedVector<float>{first_vector.data + row * stride, 1},
        is_k_major ? offset : col,
        !is_in_bounds ? 0
        : is_k_major  ? params.k
                      : params.n);
  }
  if (is_k_major) return block;
  Fragment<Vector, kSimtVectorSize> transposed;
#pragma unroll
  for (int i = 0; i < kSimtVectorSize * kSimtVectorSize; ++i) {
    transposed.values[i / kSimtVectorSize].values[i % kSimtVectorSize] =
        block.values[i % kSimtVectorSize].values[i / kSimtVectorSize];
  }
  return transposed;
}

template <bool kIsAligned>
__device__ Vector ComputeDotProducts(const SimtGemmParams& params, int row,
                                     int col) {
  const int batch_index = row / params.m;
  const int b_batch_index =
      GetBBatchIndex(params.epilogue_params.problem_table, row, batch_index);
  const StridedVector<float> a =
      GetKVector<float>(params.a, batch_index, row - batch_index * params.m);
  Vector accumulators = {};
#pragma unroll(kIsAligned ? 2 : 1)
  for (int offset = 0; offset < params.k; offset += kSimtVectorSize) {
    const auto [a_values] = LoadVector<kIsAligned>(a, offset, params.k);
    const auto [b_vectors] =
        LoadBlockOfB<kIsAligned>(params, b_batch_index, col, offset);
#pragma unroll
    for (int i = 0; i < kSimtVectorSize * kSimtVectorSize; ++i) {
      const int mn_index = i % kSimtVectorSize, k_index = i / kSimtVectorSize;
      accumulators.values[mn_index] =
          fmaf(a_values[k_index], b_vectors[mn_index].values[k_index],
               accumulators.values[mn_index]);
    }
  }
  return accumulators;
}

__global__ void __launch_bounds__(kSimtThreadCount)
    SimtGemmKernel(const __grid_constant__ SimtGemmParams params) {
  const int row =
      blockIdx.x * (kSimtThreadCount >> params.log2_threads_per_row) +
      (threadIdx.x >> params.log2_threads_per_row);
  const int col = (threadIdx.x & ((1 << params.log2_threads_per_row) - 1)) *
                  kSimtVectorSize;
  ptx::LaunchDependentGrids();
  ptx::WaitOnDependentGrids();
  if (threadIdx.x == 0) RecordStartTime(params.timestamps);
  if (row < params.row_count && col < params.n) {
    RunEpilogue(
        params.epilogue_params, GlobalTileIterator({row, col, 1}, params.n),
        params.is_aligned ? ComputeDotProducts<true>(params, row, col)
                          : ComputeDotProducts<false>(params, row, col));
  }
  if (threadIdx.x == 0) RecordEndTime(params.timestamps);
}

}  // namespace

const void* GetSimtGemmKernel() {
  return reinterpret_cast<const void*>(SimtGemmKernel);
}

}  // namespace gemmd::cuda
