// The sm90 GEMM kernel: persistent and warp-specialized. In each block, one
// producer warp loads A, one loads B, and one or two consumer warpgroups run
// the mainloop and the epilogue.

#ifndef GEMMD_KERNELS_CUDA_SM90_GEMM_CUH_
#define GEMMD_KERNELS_CUDA_SM90_GEMM_CUH_

#include <cstddef>

#include "kernels/cuda/planner/sm90_kernel_traits.h"
#include "kernels/cuda/primitives/kernel_timer.cuh"
#include "kernels/cuda/reduction/reduction_op.h"
#include "kernels/cuda/sm90/epilogue.cuh"
#include "kernels/cuda/sm90/kernel_params.h"
#include "kernels/cuda/sm90/mainloop.cuh"
#include "kernels/cuda/sm90/pipeline.cuh"
#include "kernels/cuda/sm90/tile_loader.cuh"

namespace gemmd::cuda::sm90 {

extern __shared__ PipelineBarriers smem[];

// The persistent tile scheduler. All warps of all blocks of a cluster iterate
// equally often, so a block with an empty tile still issues its multicast loads
// and releases its stages.
template <typename Visitor>
__device__ void ForEachTile(const BlockSwizzle& swizzle, Visitor visit) {
  const unsigned cluster_stride = __clusterGridDimInClusters().x;
#pragma unroll 1
  for (unsigned i = __clusterIdx().x; i < swizzle.GetClusterCount();
       i += cluster_stride) {
    visit(swizzle.GetWorkTile(i, __clusterRelativeBlockRank()));
  }
}

__device__ inline void RunProducerA(const KernelParams& params,
                                    TmaPipeline pipeline) {
  const TileLoader loader(params.a, params.k_tiles_per_stage,
                          GetMulticastGroupOfA(params.swizzle.cluster,
                                               __clusterRelativeBlockRank()));
  ForEachTile(params.swizzle, [&](const WorkTileInfo& tile) {
    loader.LoadTile(tile, tile.batch_index, tile.row_in_matrix, pipeline);
  });
  pipeline.WaitForConsumers();
}

__device__ inline void RunProducerB(const KernelParams& params,
                                    TmaPipeline pipeline) {
  const TileLoader loader(params.b, params.k_tiles_per_stage,
                          GetMulticastGroupOfB(params.swizzle.cluster,
                                               __clusterRelativeBlockRank()));
  ForEachTile(params.swizzle, [&](const WorkTileInfo& tile) {
    loader.LoadTile(tile, tile.b_batch_index, tile.col, pipeline);
  });
}

template <MmaKind kMmaKind, int kMmaN>
__device__ void RunConsumer(const KernelParams& params, TmaPipeline pipeline,
                            int warp) {
  using ConsumerEpilogue = TileEpilogue<kMmaKind, kMmaN>;
  using AccumulatorFragment = typename ConsumerEpilogue::AccumulatorFragment;
  const SmemOperands operands(params, pipeline, warp);
  ConsumerEpilogue epilogue(
      params, warp,
      reinterpret_cast<std::byte*>(smem + 1) + warp * kStagingBytes);
  ForEachTile(params.swizzle, [&](const WorkTileInfo& tile) {
    AccumulatorFragment accumulators;
    if constexpr (DefersTmaStores(kMmaKind, kMmaN)) {
      // The previous tile's deferred stores are issued halfway through this
      // mainloop.
      const int k_tiles_per_range = epilogue.has_deferred_stores()
                                        ? CeilDiv(tile.k_tile_count, 2)
                                        : tile.k_tile_count;
      int remaining_k_tile_count = tile.k_tile_count;
#pragma unroll 1
      do {
        RunMainloop<kMmaKind>(operands, pipeline, accumulators,
                              {min(k_tiles_per_range, remaining_k_tile_count),
                               remaining_k_tile_count < tile.k_tile_count});
        epilogue.FlushDeferredStores();
      } while ((remaining_k_tile_count -= k_tiles_per_range) > 0);
    } else {
      AccumulateInOrder<GetAccumulatorSetCount(kMmaKind, kMmaN)>(
          params.schedule, tile.k_tile_count, accumulators,
          [&](AccumulatorFragment& interval, int k_tile_count) {
            RunMainloop<kMmaKind>(operands, pipeline, interval, {k_tile_count});
          });
    }
    epilogue.StoreTile(tile, accumulators);
    __syncwarp();  // wgmma requires a converged warp.
  });
  epilogue.FlushDeferredStores();
  // TMA must finish reading shared memory before the block exits.
  ptx::TmaStoreWait<0>();
}

template <MmaKind kMmaKind, int kMmaN>
__global__ void __launch_bounds__(kWarpSize*(kMaxConsumerWarpCount +
                                             GetProducerWarpCount(kMmaN)),
                                  kMmaN <= kMaxHalfSmMmaN ? 2 : 1)
    GemmKernel(const __grid_constant__ KernelParams params) {
  const TmaPipeline pipeline(params, smem[0]);
  pipeline.InitBarriers(params.consumer_warp_count);

  // The shuffle tells the compiler that `warp` is warp-uniform.
  const int warp = __shfl_sync(~0U, threadIdx.x / kWarpSize, 0);
  if (warp >= params.consumer_warp_count) {
    if constexpr (ReallocatesRegisters(kMmaN)) ptx::DeallocateRegisters<40>();
    if (warp == params.consumer_warp_count && ptx::ElectOne()) {
      RunProducerA(params, pipeline);
    }
    if (warp == params.consumer_warp_count + 1 && ptx::ElectOne()) {
      RunProducerB(params, pipeline);
    }
  } else {
    if constexpr (ReallocatesRegisters(kMmaN)) ptx::AllocateRegisters<232>();
    if (threadIdx.x == 0 && params.epilogue_path == EpiloguePath::kTmaStore) {
      ptx::PrefetchTensorMap(params.d);
    }
    ptx::PrefetchKernelParameter(params.epilogue_params);
    ptx::WaitOnDependentGrids();
    ptx::LaunchDependentGrids();
    if (threadIdx.x == 0) RecordStartTime(params.timestamps);
    RunConsumer<kMmaKind, kMmaN>(params, pipeline, warp);
    if (threadIdx.x == 0) RecordEndTime(params.timestamps);
  }
}

// Instantiates the kernels of kMmaKind, and returns the one for `mma_n`.
template <MmaKind kMmaKind, size_t kIndex = 0>
const void* GetKernelInstance(int mma_n) {
  constexpr int kMmaN = GetSupportedMmaNs(kMmaKind)[kIndex];
  if constexpr (kIndex + 1 < GetSupportedMmaNs(kMmaKind).size()) {
    if (mma_n != kMmaN) return GetKernelInstance<kMmaKind, kIndex + 1>(mma_n);
  }
  return reinterpret_cast<const void*>(GemmKernel<kMmaKind, kMmaN>);
}

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_GEMM_CUH_
