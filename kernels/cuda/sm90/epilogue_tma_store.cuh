// The TMA store epilogue, for a large, aligned D: a warp converts its
// accumulators into swizzled boxes in shared memory, and starts its next tile
// while TMA stores them. The caller applies scale and bias to float
// accumulators; integer accumulators are scaled here.

#ifndef GEMMD_KERNELS_CUDA_SM90_EPILOGUE_TMA_STORE_CUH_
#define GEMMD_KERNELS_CUDA_SM90_EPILOGUE_TMA_STORE_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/epilogue/epilogue.cuh"
#include "kernels/cuda/planner/sm90_kernel_traits.h"
#include "kernels/cuda/primitives/ptx.cuh"
#include "kernels/cuda/primitives/smem_swizzle.cuh"
#include "kernels/cuda/sm90/kernel_params.h"

namespace gemmd::cuda::sm90 {

// All blocks finish their tiles at about the same time, so their stores
// saturate the memory system. With kDefersStores, the boxes that do not fit the
// staging buffer stay in registers until FlushDeferredStores().
template <typename ElementAccumulator, int kMmaN, bool kDefersStores>
class TmaStoreEpilogue {
 public:
  using AccumulatorFragment = Fragment<ElementAccumulator, kMmaN / 2>;

  // `staging` is shared memory private to this warp.
  __device__ TmaStoreEpilogue(const KernelParams& params, void* staging)
      : params_(params), staging_(ptx::GetSmemAddress(staging)) {}

  __device__ void StoreTile(const AccumulatorFragment& accumulators,
                            const WorkTileInfo& tile, int warp) {
    int3 origin = {
        tile.col, tile.row_in_matrix,
        tile.split_index * params_.swizzle.batch_count + tile.batch_index};
    (is_swapped() ? origin.x : origin.y) += warp * kMmaM;
    const Epilogue& epilogue = params_.epilogue_params.epilogue;
    const float scale =
        std::is_integral_v<ElementAccumulator> ? LoadUniformScale(epilogue) : 1;
    if (epilogue.d.dtype == DType::kBF16) {
      StoreTileAs<__nv_bfloat162>(accumulators, origin, scale);
    } else if (epilogue.d.dtype == DType::kF16) {
      StoreTileAs<__half2>(accumulators, origin, scale);
    } else if (std::is_integral_v<ElementAccumulator> &&
               epilogue.d.dtype == DType::kI32) {
      StoreTileAs<int2>(accumulators, origin, scale);
    } else {
      StoreTileAs<float2>(accumulators, origin, scale);
    }
  }

  __device__ bool has_deferred_stores() const { return has_deferred_stores_; }

  // Stores the boxes that StoreTile() deferred. Call it before the next
  // StoreTile().
  __device__ void FlushDeferredStores() {
    if (!has_deferred_stores_) return;
    has_deferred_stores_ = false;
#pragma unroll
    for (int i = 0; i < kDeferredBoxCount; ++i) {
      StoreBox<uint32_t>(kStagedBoxCount + i, deferred_origin_,
                         [&](uint32_t box_address) {
                           FillBox(box_address, deferred_boxes_[i]);
                         });
    }
  }

 private:
  // A lane's fragment of a box of 16-bit values.
  using BoxFragment = Fragment<uint4, kStoreBoxInnerBytes / 32>;

  static constexpr int kBoxBytes = kMmaM * kStoreBoxInnerBytes;
  static constexpr int kStagedBoxCount = 2;  // Double buffering.
  static constexpr int kDeferredBoxCount = 2;
  static_assert(kStagedBoxCount * kBoxBytes == kStagingBytes);

  template <typename Pair>
  static constexpr int kBoxN = 2 * kStoreBoxInnerBytes / sizeof(Pair);

  __device__ bool is_swapped() const {
    return params_.operand_order == OperandOrder::kSwapAB;
  }

  // The last box is shifted back to end at the tile's edge.
  template <typename Pair>
  __device__ static int GetBoxOffset(int box_index) {
    static_assert(kMmaN >= kBoxN<Pair>);
    return std::min(box_index * kBoxN<Pair>, kMmaN - kBoxN<Pair>);
  }

  template <typename Pair>
  __device__ static auto ConvertPair(const ElementAccumulator* accumulators,
                                     float scale) {
    const float2 scaled = {accumulators[0] * scale, accumulators[1] * scale};
    if constexpr (std::is_same_v<Pair, int2>) {
      return int2{static_cast<int>(accumulators[0]),
                  static_cast<int>(accumulators[1])};
    } else if constexpr (std::is_same_v<Pair, float2>) {
      return scaled;
    } else if constexpr (std::is_same_v<Pair, __half2>) {
      return CastToUint32(__float22half2_rn(scaled));
    } else {
      return CastToUint32(__float22bfloat162_rn(scaled));
    }
  }

  // `accumulators` points to the first accumulator of the box.
  template <typename Pair>
  __device__ static BoxFragment ConvertBox(
      const ElementAccumulator* accumulators, float scale) {
    BoxFragment fragment;
#pragma unroll
    for (uint4& registers : fragment.values) {
      registers = {ConvertPair<Pair>(accumulators, scale),
                   ConvertPair<Pair>(accumulators + 2, scale),
                   ConvertPair<Pair>(accumulators + 4, scale),
                   ConvertPair<Pair>(accumulators + 6, scale)};
      accumulators += 8;
    }
    return fragment;
  }

  __device__ void FillBox(uint32_t box_address,
                          const BoxFragment& fragment) const {
    const int lane = ptx::ReadLaneId();
    if (is_swapped()) {
      box_address +=
          GetSwizzledOffset<32>(lane / 16 * 8 + lane % 8, lane / 8 % 2 * 16);
#pragma unroll
      for (const uint4& registers : fragment.values) {
        ptx::StMatrixTrans(box_address, registers);
        box_address += 16 * 32;
      }
    } else {
#pragma unroll
      for (int byte_offset = 0; byte_offset < kStoreBoxInnerBytes;
           byte_offset += 32) {
        ptx::StMatrix(
            box_address +
                GetSwizzledOffset(lane % 16, byte_offset + lane / 16 * 16),
            fragment.values[byte_offset / 32]);
      }
    }
  }

  template <typename Pair>
  __device__ void FillBox(uint32_t box_address,
                          const ElementAccumulator* accumulators,
                          float scale) const {
    if constexpr (sizeof(Pair) == 4) {
      FillBox(box_address, ConvertBox<Pair>(accumulators, scale));
    } else {
      const int lane = ptx::ReadLaneId();
#pragma unroll
      for (int i = 0; i < kBoxN<Pair> / 4; ++i) {
        const int m_index = lane / 4 + i % 2 * 8;
        const int n_index = i / 2 * 8 + lane % 4 * 2;
        const Pair pair = ConvertPair<Pair>(accumulators + 2 * i, scale);
        if (is_swapped()) {
          const uint32_t address =
              box_address + GetSwizzledOffset<64>(n_index, 4 * m_index);
          GetSmemReference<decltype(pair.x)>(address) = pair.x;
          GetSmemReference<decltype(pair.y)>(address + 64) = pair.y;
        } else {
          GetSmemReference<Pair>(
              box_address + GetSwizzledOffset(m_index, 4 * n_index)) = pair;
        }
      }
    }
  }

  // Calls `fill_box` to write box `i` of the warp tile, and issues its TMA
  // store.
  template <typename Pair, typename FillFunction>
  __device__ void StoreBox(int i, int3 origin, FillFunction fill_box) const {
    const bool is_leader = ptx::ReadLaneId() == 0;
    const uint32_t box_address = staging_ + i % kStagedBoxCount * kBoxBytes;
    if (is_leader) i == 0 ? ptx::TmaStoreWait<0>() : ptx::TmaStoreWait<1>();
    __syncwarp();  // TMA has finished reading this buffer.
    fill_box(box_address);
    ptx::FenceAsyncProxy();
    __syncwarp();  // The box is complete and visible to TMA.
    (is_swapped() ? origin.y : origin.x) += GetBoxOffset<Pair>(i);
    if (is_leader) ptx::TmaStore({&params_.d, origin, box_address});
  }

  template <typename Pair>
  __device__ void StoreTileAs(const AccumulatorFragment& accumulators,
                              int3 origin, float scale) {
    constexpr int kBoxCount = CeilDiv(kMmaN, kBoxN<Pair>);
    constexpr bool kDefersBoxes = kDefersStores && sizeof(Pair) == 4;
    static_assert(!kDefersBoxes ||
                  kBoxCount == kStagedBoxCount + kDeferredBoxCount);
#pragma unroll
    for (int i = 0; i < kBoxCount; ++i) {
      const ElementAccumulator* box_accumulators =
          accumulators.values + GetBoxOffset<Pair>(i) / 2;
      if constexpr (kDefersBoxes) {
        if (i >= kStagedBoxCount) {
          deferred_boxes_[i - kStagedBoxCount] =
              ConvertBox<Pair>(box_accumulators, scale);
          continue;
        }
      }
      StoreBox<Pair>(i, origin, [&](uint32_t box_address) {
        FillBox<Pair>(box_address, box_accumulators, scale);
      });
    }
    deferred_origin_ = origin;
    has_deferred_stores_ = kDefersBoxes;
  }

  const KernelParams& params_;
  uint32_t staging_;
  BoxFragment deferred_boxes_[kDeferredBoxCount] = {};
  int3 deferred_origin_ = {};
  bool has_deferred_stores_ = false;
};

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_EPILOGUE_TMA_STORE_CUH_
