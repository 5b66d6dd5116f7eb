// The instantiations of the sm90 kernel and their resource usage.
//
// A warpgroup computes a 64 x mma_n tile. Only mma_n and the MmaKind are
// compile-time parameters. A tile is narrow if mma_n <= kMaxNarrowMmaN, and
// wide otherwise.

#ifndef GEMMD_KERNELS_CUDA_PLANNER_SM90_KERNEL_TRAITS_H_
#define GEMMD_KERNELS_CUDA_PLANNER_SM90_KERNEL_TRAITS_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "common/base/integer_math.h"
#include "kernels/cuda/planner/kernel_config.h"
#include "kernels/cuda/primitives/mma_type.h"

namespace gemmd::cuda::sm90 {

enum class MmaKind : uint8_t { kFloat, kInt8, kBf16x3, kF64 };

constexpr MmaKind GetMmaKind(MmaType mma_type) {
  if (mma_type == MmaType::kI8) return MmaKind::kInt8;
  if (mma_type == MmaType::kF64) return MmaKind::kF64;
  return mma_type == MmaType::kF32 ? MmaKind::kBf16x3 : MmaKind::kFloat;
}

inline constexpr std::array kFloatMmaNs = {
    16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 256};
inline constexpr std::array kInt8MmaNs = {16, 32, 64, 128, 192, 256};
inline constexpr std::array kBf16x3MmaNs = {16, 32, 64, 96, 128};
inline constexpr std::array kF64MmaNs = {16, 48, 64, 128};

constexpr std::span<const int> GetSupportedMmaNs(MmaKind mma_kind) {
  if (mma_kind == MmaKind::kInt8) return kInt8MmaNs;
  if (mma_kind == MmaKind::kBf16x3) return kBf16x3MmaNs;
  return mma_kind == MmaKind::kF64 ? std::span<const int>(kF64MmaNs)
                                   : kFloatMmaNs;
}

inline constexpr int kWarpsPerWarpgroup = 4;
inline constexpr int kWgmmaM = kWarpsPerWarpgroup * kMmaM;
inline constexpr int kMaxConsumerWarpCount = 2 * kWarpsPerWarpgroup;
inline constexpr int kMaxStageCount = 32;
inline constexpr int kMaxNarrowMmaN = 64;

// Returns the number of accumulator sets that fit in a consumer thread's
// registers; see AccumulateInOrder().
constexpr int GetAccumulatorSetCount(MmaKind mma_kind, int mma_n) {
  if (mma_kind == MmaKind::kInt8) return 1;
  if (mma_kind == MmaKind::kF64) return mma_n < kMaxNarrowMmaN ? 2 : 1;
  const int accumulator_register_count =
      mma_kind == MmaKind::kBf16x3 ? 144 : 192;
  return std::min(3, accumulator_register_count / (mma_n / 2));
}

// The MMAs of a narrow k-tile take less time than a stage's barrier operations,
// so a stage may hold several k-tiles.
constexpr bool SupportsMultipleKTilesPerStage(MmaKind mma_kind, int mma_n) {
  if (mma_kind == MmaKind::kF64) return mma_n < kMaxNarrowMmaN;
  return mma_n <= kMaxNarrowMmaN && mma_kind != MmaKind::kBf16x3;
}

// Wide tiles need the producers' registers, and setmaxnreg applies to a whole
// warpgroup. Narrow tiles use two producer warps, so that two blocks fit an SM.
constexpr bool ReallocatesRegisters(int mma_n) {
  return mma_n > kMaxNarrowMmaN;
}
constexpr int GetProducerWarpCount(int mma_n) {
  return ReallocatesRegisters(mma_n) ? kWarpsPerWarpgroup : 2;
}

// Up to this mma_n, two blocks with two consumer warpgroups each fit an SM.
inline constexpr int kMaxHalfSmMmaN = 32;

// If false, a consumer keeps one wgmma group in flight, and releases each stage
// one iteration later.
constexpr bool ReleasesStageImmediately(int mma_n, int k_tiles_per_stage) {
  return mma_n <= kMaxHalfSmMmaN ||
         (mma_n <= kMaxNarrowMmaN && k_tiles_per_stage > 1);
}

constexpr bool HasFastEpilogue(MmaKind mma_kind, int mma_n) {
  return mma_n >= 64 && mma_kind != MmaKind::kF64;
}

// The widest tiles have spare registers to hold half of a 16-bit output tile
// until the next mainloop.
constexpr bool DefersTmaStores(MmaKind mma_kind, int mma_n) {
  return mma_kind == MmaKind::kFloat &&
         GetAccumulatorSetCount(mma_kind, mma_n) == 1;
}

// Returns the number of MMA tiles along M in a warp tile, which is normally
// kMmaM x mma_n. An f64 warp loads its own operands, and a warp tile of 2 *
// kMmaM x mma_n / 2 needs fewer loads.
constexpr int GetMmaCountM(MmaKind mma_kind, int mma_n) {
  return mma_kind == MmaKind::kF64 && mma_n % 32 == 0 ? 2 : 1;
}

// Returns the offset of a warp tile in the block tile, in MMA coordinates.
constexpr Extent GetWarpOrigin(int mma_count_m, int mma_n, int warp) {
  return {warp / mma_count_m * mma_count_m * kMmaM,
          warp % mma_count_m * (mma_n / mma_count_m)};
}

// The start of a block's shared memory. It is followed by one staging buffer
// per consumer warp, and then by the pipeline stages. The alignment is the
// period of the 128-byte swizzle.
struct alignas(1024) PipelineBarriers {
  uint64_t full_barriers[kMaxStageCount];
  uint64_t empty_barriers[kMaxStageCount];
};

constexpr int GetFirstStageOffset(int consumer_warp_count) {
  return static_cast<int>(sizeof(PipelineBarriers)) +
         consumer_warp_count * kStagingBytes;
}

// Returns the maximum shared memory per block with which two blocks fit an SM.
// The driver reserves 1 KiB per block; the 5 KiB cover the second block and a
// few blocks of a pack or reduction kernel.
constexpr int GetHalfSmSmemBytes(const DeviceSpec& device) {
  return (device.max_smem_bytes_per_block - 5 * 1024) / 2;
}

// An MN-major k-tile is loaded in square TMA boxes of this extent.
constexpr int GetMNMajorBoxExtent(DType dtype) {
  return static_cast<int>(GetTileK(dtype));
}

// Returns the shared memory size of one k-tile of an operand.
constexpr int GetKTileBytes(int mn_extent, Layout layout, DType dtype) {
  return kKTileBytes * RoundUp(mn_extent, layout == Layout::kMNMajor
                                              ? GetMNMajorBoxExtent(dtype)
                                              : 1);
}

// Returns the number of rows of a TMA box that each block of a multicast group
// loads. It is a multiple of 8, the period of the swizzle.
constexpr int GetMulticastRowCount(int box_row_count, int multicast_size) {
  return multicast_size == 1
             ? box_row_count
             : RoundUp(CeilDiv(box_row_count, multicast_size), 8);
}

// Returns the shared memory size of one k-tile of a bf16x3 A.
constexpr int GetBf16x3KTileBytes(int mn_extent) {
  return kBf16TermCount * mn_extent * kKTileBytes / 2;
}

// The block-level quantities derived from a KernelConfig.
struct KernelTraits {
  KernelTraits(const GemmDescriptor& descriptor, const KernelConfig& config)
      : mma_kind(GetMmaKind(GetMmaType(descriptor.accumulation_order))),
        a_bytes(mma_kind == MmaKind::kBf16x3
                    ? GetBf16x3KTileBytes(config.tile.m)
                    : GetKTileBytes(config.tile.m, descriptor.a_layout,
                                    descriptor.accumulation_order.dtype)),
        b_bytes(GetKTileBytes(config.tile.n, descriptor.b_layout,
                              descriptor.accumulation_order.dtype)),
        stage_bytes(config.k_tiles_per_stage * (a_bytes + b_bytes)),
        mma_a_extent(config.tile.m),
        mma_n(config.tile.n) {
    if (config.operand_order == OperandOrder::kSwapAB) {
      std::swap(mma_a_extent, mma_n);
    }
  }

  int GetConsumerWarpCount() const {
    return CeilDiv(mma_a_extent, kWgmmaM) * kWarpsPerWarpgroup;
  }
  // Returns the number of warps that release a stage together. A wgmma
  // completes for its whole warpgroup; f64 warps use mma.sync and advance
  // independently.
  int GetConsumerGroupWarpCount() const {
    return mma_kind == MmaKind::kF64 ? 1 : kWarpsPerWarpgroup;
  }
  int GetThreadCount() const {
    return kWarpSize * (GetConsumerWarpCount() + GetProducerWarpCount(mma_n));
  }
  bool FitsHalfSm() const {
    return mma_n <= kMaxHalfSmMmaN ||
           (!ReallocatesRegisters(mma_n) && mma_a_extent <= kWgmmaM);
  }

  // A wgmma reads 64 rows of operand A even from a smaller tile. The excess
  // results are discarded, but the addresses must be valid.
  int GetSmemBytes(int stage_count) const {
    return GetFirstStageOffset(GetConsumerWarpCount()) +
           stage_count * stage_bytes +
           (RoundUp(mma_a_extent, kWgmmaM) - mma_a_extent) * kKTileBytes;
  }

  MmaKind mma_kind;
  int a_bytes;  // Per k-tile.
  int b_bytes;
  int stage_bytes;
  int mma_a_extent;
  int mma_n;
};

// The epilogue implementation that a launch uses.
enum class EpiloguePath : uint8_t {
  kGeneric,     // epilogue/warp_epilogue.cuh; supports every operation.
  kTmaStore,    // sm90/epilogue_tma_store.cuh.
  kTopKFilter,  // sm90/epilogue_top_k.cuh.
};

inline EpiloguePath SelectEpiloguePath(const GemmDescriptor& descriptor,
                                       const KernelConfig& config) {
  const KernelTraits traits(descriptor, config);
  if (!HasFastEpilogue(traits.mma_kind, traits.mma_n) ||
      traits.mma_a_extent < kWgmmaM) {
    return EpiloguePath::kGeneric;
  }
  if (config.split_count == 1) {
    // Only the generic epilogue recomputes non-finite bf16x3 accumulators.
    if (!descriptor.supports_fast_epilogue ||
        traits.mma_kind == MmaKind::kBf16x3) {
      return EpiloguePath::kGeneric;
    }
    if (descriptor.has_top_k) {
      return traits.mma_kind == MmaKind::kFloat &&
                     config.operand_order == OperandOrder::kDefault
                 ? EpiloguePath::kTopKFilter
                 : EpiloguePath::kGeneric;
    }
  }
  return descriptor.is_grouped ? EpiloguePath::kGeneric
                               : EpiloguePath::kTmaStore;
}

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_PLANNER_SM90_KERNEL_TRAITS_H_
