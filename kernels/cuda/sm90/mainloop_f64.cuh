// The sm90 mainloop for f64, which wgmma does not support: each warp loads its
// operands from the pipeline stage and multiplies them with mma.sync.

#ifndef GEMMD_KERNELS_CUDA_SM90_MAINLOOP_F64_CUH_
#define GEMMD_KERNELS_CUDA_SM90_MAINLOOP_F64_CUH_

#include <cstdint>

#include "kernels/cuda/primitives/fragment.h"
#include "kernels/cuda/primitives/warp_mma_f64.cuh"
#include "kernels/cuda/sm90/pipeline.cuh"
#include "kernels/cuda/sm90/smem_operands.cuh"

namespace gemmd::cuda::sm90 {

// Releases a stage that was read with ordinary shared memory loads.
__device__ inline void ReleaseStageAfterLoads(const TmaPipeline& pipeline) {
  ptx::FenceAsyncProxy();  // Otherwise the arrival can overtake a load.
  __syncwarp();            // All lanes have read the stage.
  pipeline.ReleaseStage(pipeline.stage_index());
}

// The addresses of a warp's operands in the first stage.
struct WarpAddresses {
  uint32_t mma_a;
  uint32_t mma_b;
};

// All warps finish a k-tile at about the same time. The trailing MMAs keep the
// tensor cores busy while the next k-tile's leading fragments load.
template <typename WarpMmaOp>
__device__ void RunWideF64Mainloop(WarpAddresses addresses,
                                   TmaPipeline& pipeline, double* accumulators,
                                   int k_tile_count) {
  const auto load_leading = [&](uint32_t offset) {
    return WarpMmaOp::LoadLeadingFragments(addresses.mma_a + offset,
                                           addresses.mma_b + offset);
  };
  pipeline.WaitForStage();
  auto leading = load_leading(pipeline.stage_offset());
#pragma unroll 1
  do {
    const auto trailing = WarpMmaOp::AccumulateBody(
        leading, addresses.mma_b + pipeline.stage_offset(), accumulators);
    ReleaseStageAfterLoads(pipeline);
    pipeline.AdvanceStage();
    if (--k_tile_count > 0) pipeline.WaitForStage();
    // Unused in the last iteration.
    const auto next_leading = load_leading(pipeline.stage_offset());
    WarpMmaOp::AccumulateTrailing(leading, trailing, accumulators);
    leading = next_leading;
  } while (k_tile_count > 0);
}

template <typename WarpMmaOp>
__device__ void RunNarrowF64Mainloop(const SmemOperands& operands,
                                     WarpAddresses addresses,
                                     TmaPipeline& pipeline,
                                     double* accumulators, int k_tile_count) {
#pragma unroll 1
  for (; k_tile_count > 0;
       k_tile_count -= operands.k_tiles_per_stage, pipeline.AdvanceStage()) {
    uint32_t mma_a = addresses.mma_a + pipeline.stage_offset();
    uint32_t mma_b = addresses.mma_b + pipeline.stage_offset();
    pipeline.WaitForStage();
#pragma unroll 1
    for (int i = 0; i < min(k_tile_count, operands.k_tiles_per_stage); ++i) {
      WarpMmaOp::AccumulateKTile(WarpMmaOp::LoadLeadingFragments(mma_a, mma_b),
                                 mma_b, accumulators);
      mma_a += operands.mma_a.k_tile_bytes;
      mma_b += operands.mma_b.k_tile_bytes;
    }
    ReleaseStageAfterLoads(pipeline);
  }
}

// Overwrites `accumulators` with the product of the next `k_tile_count`
// k-tiles.
template <int kElementCount>
__device__ void RunF64Mainloop(const SmemOperands& operands,
                               TmaPipeline& pipeline,
                               Fragment<double, kElementCount>& accumulators,
                               int k_tile_count) {
  constexpr int kMmaN = 2 * kElementCount;
  constexpr int kMmaCountM = GetMmaCountM(MmaKind::kF64, kMmaN);
  const Extent origin = GetWarpOrigin(
      kMmaCountM, kMmaN, threadIdx.x / kWarpSize % kWarpsPerWarpgroup);
  const WarpAddresses addresses = {
      operands.mma_a.address + origin.m * kKTileBytes,
      operands.mma_b.address + origin.n * kKTileBytes};
  accumulators = {};
  DispatchOnLayouts(operands, [&]<Layout kLayoutA, Layout kLayoutB> {
    using WarpMmaOp =
        WarpMmaF64<kMmaCountM, kMmaN / kMmaCountM, kLayoutA, kLayoutB>;
    if constexpr (SupportsMultipleKTilesPerStage(MmaKind::kF64, kMmaN)) {
      RunNarrowF64Mainloop<WarpMmaOp>(operands, addresses, pipeline,
                                      accumulators.values, k_tile_count);
    } else {
      RunWideF64Mainloop<WarpMmaOp>(addresses, pipeline, accumulators.values,
                                    k_tile_count);
    }
  });
}

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_MAINLOOP_F64_CUH_
