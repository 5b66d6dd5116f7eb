#include <cstring>

#include "kernels/cuda/pack/pack.h"
#include "kernels/cuda/primitives/bf16x3.cuh"
#include "kernels/cuda/primitives/kernel_timer.cuh"
#include "kernels/cuda/primitives/strided_vector.cuh"

namespace gemmd::cuda {
namespace {

template <typename T>
__device__ StridedVector<T> FindKVector(const PackParams& params,
                                        unsigned mn_index) {
  Operand operand = params.source;
  unsigned batch_index = mn_index / params.matrix_mn_extent;
  unsigned index_in_matrix = mn_index - batch_index * params.matrix_mn_extent;
  if (params.grouped_a.problems != nullptr) {
    const GroupedProblem& problem =
        params.grouped_a.problems[params.grouped_a.problem_indices[mn_index]];
    operand = problem.a;
    index_in_matrix = mn_index - problem.first_row;
    batch_index = 0;
  } else if (params.grouped_b != nullptr) {
    operand = params.grouped_b[batch_index];
    batch_index = 0;
  }
  return GetKVector(
      static_cast<const T*>(operand.data) + batch_index * operand.batch_stride,
      operand.stride, operand.layout, index_in_matrix);
}

template <typename Elements>
__device__ uint4 CastToUint4(const Elements& elements) {
  uint4 bits;
  memcpy(&bits, &elements, sizeof(bits));
  return bits;
}

template <typename T>
__device__ void CopyVector(StridedVector<T> source, int vector_index, int k,
                           uint4* destination) {
  constexpr int kElementCount = sizeof(uint4) / sizeof(T);
  destination[vector_index] = CastToUint4(
      LoadElements<kElementCount>(source, vector_index * kElementCount, k));
}

__device__ void SplitVectorToBf16x3(StridedVector<float> source,
                                    int vector_index, int k,
                                    uint4* destination) {
  constexpr int kVectorsPerKTile = kBf16x3TileK / 8;
  const auto [v] = LoadElements<8>(source, vector_index * 8, k);
  const Bf16Triple x = SplitToBf16Triple({v[0], v[1]}),
                   y = SplitToBf16Triple({v[2], v[3]}),
                   z = SplitToBf16Triple({v[4], v[5]}),
                   w = SplitToBf16Triple({v[6], v[7]});
  destination += vector_index + vector_index / kVectorsPerKTile *
                                    (kBf16TermCount - 1) * kVectorsPerKTile;
  destination[0] = {x.high, y.high, z.high, w.high};
  destination[kVectorsPerKTile] = {x.middle, y.middle, z.middle, w.middle};
  destination[2 * kVectorsPerKTile] = {x.low, y.low, z.low, w.low};
}

// Transposes a block of kBlockExtent x kBlockExtent elements of an aligned,
// MN-major operand in registers.
template <typename T>
__device__ void TransposeBlock(const PackParams& params, unsigned block_index,
                               int vector_index) {
  constexpr int kBlockExtent = sizeof(uint4) / sizeof(T);
  const unsigned blocks_per_matrix =
      CeilDiv(params.matrix_mn_extent, kBlockExtent);
  const unsigned batch_index = block_index / blocks_per_matrix;
  const int first_mn_index =
      (block_index - batch_index * blocks_per_matrix) * kBlockExtent;
  const unsigned mn_index =
      batch_index * params.matrix_mn_extent + first_mn_index;
  if (mn_index >= params.mn_extent) return;
  const StridedVector<T> source = FindKVector<T>(params, mn_index);
  const auto destination = [&](int i) {
    return reinterpret_cast<uint4*>(params.destination +
                                    (mn_index + i) * params.stride_bytes);
  };
  if (first_mn_index + kBlockExtent > params.matrix_mn_extent ||
      (vector_index + 1) * kBlockExtent > params.k) {
#pragma unroll 1
    for (int i = 0;
         i < min(kBlockExtent, params.matrix_mn_extent - first_mn_index); ++i) {
      CopyVector<T>({source.data + i, source.stride}, vector_index, params.k,
                    destination(i));
    }
    return;
  }
  T block[kBlockExtent][kBlockExtent];
#pragma unroll
  for (int i = 0; i < kBlockExtent; ++i) {
    const uint4 bits = *reinterpret_cast<const uint4*>(
        source.data + (vector_index * kBlockExtent + i) * source.stride);
    memcpy(block[i], &bits, sizeof(bits));
  }
#pragma unroll
  for (int i = 0; i < kBlockExtent; ++i) {
    Fragment<T, kBlockExtent> transposed;
#pragma unroll
    for (int j = 0; j < kBlockExtent; ++j) transposed.values[j] = block[j][i];
    destination(i)[vector_index] = CastToUint4(transposed);
  }
}

template <typename T, PackMode kPackMode>
__global__ void __launch_bounds__(kPackThreadCount)
    PackKernel(const __grid_constant__ PackParams params) {
  const auto [mn_index, vector_index] = params.thread_map.GetVectorCoord(
      blockIdx.x * kPackThreadCount + threadIdx.x);
  ptx::LaunchDependentGrids();
  ptx::WaitOnDependentGrids();
  if (threadIdx.x == 0) RecordStartTime(params.timestamps);
  if constexpr (kPackMode == PackMode::kTranspose) {
    TransposeBlock<T>(params, mn_index, vector_index);
  } else if (mn_index < params.mn_extent) {
    auto* destination = reinterpret_cast<uint4*>(
        params.destination + mn_index * params.stride_bytes);
    if constexpr (kPackMode == PackMode::kBf16x3) {
      SplitVectorToBf16x3(FindKVector<T>(params, mn_index), vector_index,
                          params.k, destination);
    } else {
      CopyVector(FindKVector<T>(params, mn_index), vector_index, params.k,
                 destination);
    }
  }
  if (threadIdx.x == 0) RecordEndTime(params.timestamps);
}

template <typename T>
const void* GetKernelInstance(PackMode pack_mode) {
  return reinterpret_cast<const void*>(pack_mode == PackMode::kTranspose
                                           ? PackKernel<T, PackMode::kTranspose>
                                           : PackKernel<T, PackMode::kCopy>);
}

}  // namespace

const void* GetPackKernel(DType dtype, PackMode pack_mode) {
  if (pack_mode == PackMode::kBf16x3) {
    return reinterpret_cast<const void*>(PackKernel<float, PackMode::kBf16x3>);
  }
  if (GetElementSize(dtype) == 1) return GetKernelInstance<uint8_t>(pack_mode);
  if (GetElementSize(dtype) == 2) return GetKernelInstance<uint16_t>(pack_mode);
  return GetElementSize(dtype) == 4 ? GetKernelInstance<uint32_t>(pack_mode)
                                    : GetKernelInstance<uint64_t>(pack_mode);
}

}  // namespace gemmd::cuda
