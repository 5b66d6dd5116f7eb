// Dispatches a consumer warp's accumulators to the launch's EpiloguePath.

#ifndef GEMMD_KERNELS_CUDA_SM90_EPILOGUE_CUH_
#define GEMMD_KERNELS_CUDA_SM90_EPILOGUE_CUH_

#include <type_traits>

#include "kernels/cuda/epilogue/warp_epilogue.cuh"
#include "kernels/cuda/planner/sm90_kernel_traits.h"
#include "kernels/cuda/sm90/epilogue_tma_store.cuh"
#include "kernels/cuda/sm90/epilogue_top_k.cuh"
#include "kernels/cuda/sm90/kernel_params.h"

namespace gemmd::cuda::sm90 {

// Applies a uniform scale and a bias in registers, for OperandOrder::kDefault.
template <int kElementCount>
__device__ void ApplyScaleAndBias(
    const Epilogue& epilogue, const WorkTileInfo& tile,
    Fragment<float, kElementCount>& accumulators) {
  const int lane = ptx::ReadLaneId();
  const float scale = LoadUniformScale(epilogue);
  const auto biases =
      GlobalTileIterator({0, tile.col + lane, kWarpSize}, tile.col_end)
          .LoadFragment<CeilDiv(2 * kElementCount, kWarpSize)>(
              epilogue.bias, EpilogueValues<float>().bias);
#pragma unroll
  for (int i = 0; i < kElementCount / 2; ++i) {
    const int col = i / 2 * 8 + i % 2;  // For lanes with lane % 4 == 0.
    const float bias = __shfl_sync(~0U, biases.values[col / kWarpSize],
                                   col % kWarpSize + lane % 4 * 2);
#pragma unroll
    for (int row_half = 0; row_half < 2; ++row_half) {
      float& accumulator =
          accumulators.values[i / 2 * 4 + 2 * row_half + i % 2];
      accumulator = fmaf(scale, accumulator, bias);
    }
  }
}

// The same for OperandOrder::kSwapAB, where a lane holds two columns of D.
template <int kElementCount>
__device__ void ApplyScaleAndBiasSwapped(
    const Epilogue& epilogue, const WorkTileInfo& tile, int warp,
    Fragment<float, kElementCount>& accumulators) {
  const float scale = LoadUniformScale(epilogue);
  const int col = tile.col + warp * kMmaM + ptx::ReadLaneId() / 4;
  const auto biases =
      GlobalTileIterator({0, col, 8}, tile.col_end)
          .LoadFragment<2>(epilogue.bias, EpilogueValues<float>().bias);
#pragma unroll
  for (int i = 0; i < kElementCount; ++i) {
    accumulators.values[i] =
        fmaf(scale, accumulators.values[i], biases.values[i / 2 % 2]);
  }
}

template <MmaKind kMmaKind, int kMmaN>
class TileEpilogue {
 public:
  using ElementAccumulator = std::conditional_t<
      kMmaKind == MmaKind::kF64, double,
      std::conditional_t<kMmaKind == MmaKind::kInt8, int, float>>;
  using AccumulatorFragment = Fragment<ElementAccumulator, kMmaN / 2>;

  // `staging` is shared memory private to this warp.
  __device__ TileEpilogue(const KernelParams& params, int warp, void* staging)
      : params_(params),
        warp_(warp),
        staging_(staging),
        tma_store_(params, staging) {}

  // Modifies `accumulators`.
  __device__ void StoreTile(const WorkTileInfo& tile,
                            AccumulatorFragment& accumulators) {
    if constexpr (HasFastEpilogue(kMmaKind, kMmaN)) {
      if (params_.epilogue_path != EpiloguePath::kGeneric) {
        return RunFastEpilogue(tile, accumulators);
      }
    }
    constexpr int kMmaCountM = GetMmaCountM(kMmaKind, kMmaN);
    constexpr SupportedOperandOrders kOperandOrders =
        kMmaKind == MmaKind::kBf16x3 ? SupportedOperandOrders::kSwapAB
                                     : SupportedOperandOrders::kBoth;
    const Extent origin = GetWarpOrigin(kMmaCountM, kMmaN, warp_);
    WarpEpilogue<ElementAccumulator, kMmaCountM, kMmaN / kMmaCountM,
                 kOperandOrders>(params_.epilogue_params, tile, staging_,
                                 params_.operand_order)
        .StoreTile(accumulators, {origin.m, origin.n});
  }

  // See TmaStoreEpilogue.
  __device__ bool has_deferred_stores() const {
    return tma_store_.has_deferred_stores();
  }
  __device__ void FlushDeferredStores() {
    if constexpr (DefersTmaStores(kMmaKind, kMmaN)) {
      tma_store_.FlushDeferredStores();
    }
  }

 private:
  __device__ void RunFastEpilogue(const WorkTileInfo& tile,
                                  AccumulatorFragment& accumulators) {
    if constexpr (kMmaKind == MmaKind::kFloat) {
      const EpilogueParams& epilogue_params = params_.epilogue_params;
      if (epilogue_params.kind != EpilogueKind::kConvertOnly) {
        params_.operand_order == OperandOrder::kSwapAB
            ? ApplyScaleAndBiasSwapped(epilogue_params.epilogue, tile, warp_,
                                       accumulators)
            : ApplyScaleAndBias(epilogue_params.epilogue, tile, accumulators);
      }
      if (params_.epilogue_path == EpiloguePath::kTopKFilter) {
        return FilterWarpTile(epilogue_params, tile, warp_, accumulators);
      }
    }
    tma_store_.StoreTile(accumulators, tile, warp_);
  }

  const KernelParams& params_;
  int warp_;
  void* staging_;
  TmaStoreEpilogue<ElementAccumulator, kMmaN, DefersTmaStores(kMmaKind, kMmaN)>
      tma_store_;
};

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_EPILOGUE_CUH_
