#include "kernels/cuda/epilogue/epilogue.cuh"
#include "kernels/cuda/planner/kernel_config.h"
#include "kernels/cuda/primitives/kernel_timer.cuh"
#include "kernels/cuda/reduction/reduction_op.h"
#include "kernels/cuda/reduction/split_k_reduction.h"

namespace gemmd::cuda {
namespace {

// Returns the sum of `partition_count` fragments that are `stride` fragments
// apart. Loads are issued in batches, so that their latencies overlap, and in
// reverse order, so that the compiler cannot sink each load to its addition.
template <typename AccumulatorFragment>
__device__ AccumulatorFragment AddPartitions(
    const AccumulatorFragment* partials, int64_t stride, int partition_count) {
  constexpr int kLoadBatchSize = 128 / sizeof(AccumulatorFragment);
  AccumulatorFragment total = {};
  if (partition_count > 0) ReductionOpPlus::SetIdentity(total);
#pragma unroll 1
  for (; partition_count > 0; partition_count -= kLoadBatchSize) {
    AccumulatorFragment loaded[kLoadBatchSize];
    const AccumulatorFragment* source =
        partials + min(partition_count, kLoadBatchSize) * stride;
#pragma unroll
    for (int i = kLoadBatchSize - 1; i >= 0; --i) {
      if (i < partition_count) {
        loaded[i] = ptx::LoadVolatileGlobal(source -= stride);
      }
    }
    partials += kLoadBatchSize * stride;
#pragma unroll
    for (int i = 0; i < kLoadBatchSize; ++i) {
      if (i < partition_count) ReductionOpPlus::Accumulate(total, loaded[i]);
    }
  }
  return total;
}

// Discards consumed partial sums from L2, to avoid their write-back to DRAM.
// Called by a whole warp; the lanes that share a cache line divide the
// partitions among them. Small partial sums stay in L2 until the next GEMM
// overwrites them: discarding is 4% slower at 0.25 MB, and 5% faster at 16 MB.
template <typename AccumulatorFragment>
__device__ void DiscardPartitions(const AccumulatorFragment* partials,
                                  int64_t index, int64_t stride,
                                  int partition_count) {
  constexpr int kLanesPerCacheLine =
      ptx::kCacheLineBytes / sizeof(AccumulatorFragment);
  constexpr int64_t kMinBytes = 4 << 20;
  if (stride % kLanesPerCacheLine != 0 ||
      stride * partition_count < kMinBytes / sizeof(AccumulatorFragment)) {
    return;
  }
  __syncwarp();  // All lanes have read their part of the cache line.
  if (index >= stride) return;
  const int lane = threadIdx.x % kLanesPerCacheLine;
  for (int i = lane; i < partition_count; i += kLanesPerCacheLine) {
    ptx::DiscardGlobalL2(partials + i * stride + index - lane);
  }
}

template <typename ElementAccumulator, int kVectorSize>
__global__ void __launch_bounds__(kReductionThreadCount,
                                  sizeof(ElementAccumulator) == 4 ? 7 : 4)
    SplitKReductionKernel(const __grid_constant__ ReductionParams params) {
  using AccumulatorFragment = Fragment<ElementAccumulator, kVectorSize>;
  const int64_t vectors_per_row = GetPartialRowStride(params.n) / kVectorSize;
  const int64_t index =
      int64_t{blockIdx.x} * kReductionThreadCount + threadIdx.x;
  const int row = index / vectors_per_row;
  const int col = (index - row * vectors_per_row) * kVectorSize;

  // Signaling this early lets the next GEMM load its weights during the
  // reduction.
  ptx::LaunchDependentGrids();
  ptx::PrefetchKernelParameter(params.epilogue_params);
  ptx::WaitOnDependentGrids();
  if (threadIdx.x == 0) RecordStartTime(params.timestamps);
  const auto* partials =
      static_cast<const AccumulatorFragment*>(params.partials);
  const int64_t stride = params.row_count * vectors_per_row;
  if (row < params.row_count && col < params.n) {
    RunEpilogue(
        params.epilogue_params, GlobalTileIterator({row, col, 1}, params.n),
        AddPartitions(partials + index, stride, params.partition_count));
  }
  DiscardPartitions(partials, index, stride, params.partition_count);
  if (threadIdx.x == 0) RecordEndTime(params.timestamps);
}

template <typename ElementAccumulator>
const void* GetKernelInstance(int vector_size) {
  return reinterpret_cast<const void*>(
      vector_size == 1
          ? SplitKReductionKernel<ElementAccumulator, 1>
          : SplitKReductionKernel<ElementAccumulator, kReductionVectorSize>);
}

}  // namespace

const void* GetReductionKernel(DType accumulator_dtype, int vector_size) {
  if (accumulator_dtype == DType::kF64) {
    return GetKernelInstance<double>(vector_size);
  }
  if (accumulator_dtype == DType::kI32) {
    return GetKernelInstance<int>(vector_size);
  }
  return GetKernelInstance<float>(vector_size);
}

}  // namespace gemmd::cuda
