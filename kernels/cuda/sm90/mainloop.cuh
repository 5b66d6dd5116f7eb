// The sm90 mainloop: a consumer warpgroup accumulates the k-tiles of one
// promotion interval from the pipeline with wgmma.

#ifndef GEMMD_KERNELS_CUDA_SM90_MAINLOOP_CUH_
#define GEMMD_KERNELS_CUDA_SM90_MAINLOOP_CUH_

#include <cstdint>

#include "kernels/cuda/primitives/bf16x3.cuh"
#include "kernels/cuda/primitives/fragment.h"
#include "kernels/cuda/primitives/ptx_mma.cuh"
#include "kernels/cuda/primitives/smem_swizzle.cuh"
#include "kernels/cuda/sm90/kernel_params.h"
#include "kernels/cuda/sm90/mainloop_f64.cuh"
#include "kernels/cuda/sm90/pipeline.cuh"
#include "kernels/cuda/sm90/smem_operands.cuh"

namespace gemmd::cuda::sm90 {

inline constexpr int kKBlockBytes = 32;  // The K extent of one wgmma.

// Returns the matrix descriptor of a TMA-swizzled tile with `row_bytes` of 64
// or 128. Adding i to the descriptor advances its address by 16 * i bytes.
__device__ inline uint64_t MakeWgmmaDescriptor(uint32_t address,
                                               int row_bytes) {
  constexpr uint64_t kLeadingByteOffset =
      GetMNMajorBoxExtent(DType::kF16) * kKTileBytes;
  const uint64_t stride_byte_offset = 8 * row_bytes;
  const uint64_t swizzle_mode = row_bytes == 128 ? 1 : 2;
  return (address & 0x3ffff) / 16 | kLeadingByteOffset / 16 << 16 |
         stride_byte_offset / 16 << 32 | swizzle_mode << 62;
}

// Consecutive k-tiles of one promotion interval.
struct KTileRange {
  int k_tile_count;
  // If false, the accumulators are overwritten. Only wide tiles support true.
  bool accumulates = false;
};

// Issues the wgmmas of the k-tile with the descriptors `mma_a` and `mma_b`.
template <ptx::WgmmaVariant kVariant, typename AccumulatorFragment>
__device__ void IssueKTileWgmmas(uint64_t mma_a, uint64_t mma_b,
                                 AccumulatorFragment& accumulators,
                                 bool accumulates) {
  // A k-block advances along the rows of a K-major tile, and across the rows of
  // an MN-major tile.
  constexpr int kMNMajorStepBytes = kKBlockBytes / 2 * kKTileBytes;
  constexpr int kStepBytesA =
      kVariant.is_a_mn_major ? kMNMajorStepBytes : kKBlockBytes;
  constexpr int kStepBytesB =
      kVariant.is_b_mn_major ? kMNMajorStepBytes : kKBlockBytes;
#pragma unroll
  for (int k_block = 0; k_block < kKTileBytes / kKBlockBytes; ++k_block) {
    ptx::IssueWgmma<kVariant>(accumulators.values,
                              {.mma_a = mma_a + k_block * kStepBytesA / 16,
                               .mma_b = mma_b + k_block * kStepBytesB / 16,
                               .scale_d = k_block > 0 || accumulates});
  }
}

// A wide tile is compute-bound, so one wgmma group always stays in flight.
template <ptx::WgmmaVariant kVariant, typename AccumulatorFragment>
__device__ void RunWideMainloop(const SmemOperands& operands,
                                TmaPipeline& pipeline,
                                AccumulatorFragment& accumulators,
                                KTileRange range) {
  const uint64_t mma_a =
      MakeWgmmaDescriptor(operands.mma_a.address, kKTileBytes);
  const uint64_t mma_b =
      MakeWgmmaDescriptor(operands.mma_b.address, kKTileBytes);
  int previous_stage = -1;
#pragma unroll 1
  do {
    pipeline.WaitForStage();
    ptx::FenceWgmma();
    IssueKTileWgmmas<kVariant>(mma_a + pipeline.stage_offset() / 16,
                               mma_b + pipeline.stage_offset() / 16,
                               accumulators,
                               previous_stage >= 0 || range.accumulates);
    ptx::CommitWgmmaGroup();
    ptx::WaitWgmmaGroup<1>();  // The previous stage is no longer being read.
    if (previous_stage >= 0) pipeline.ReleaseStage(previous_stage);
    previous_stage = pipeline.stage_index();
    pipeline.AdvanceStage();
  } while (--range.k_tile_count > 0);
  ptx::WaitWgmmaGroup<0>();
  pipeline.ReleaseStage(previous_stage);
}

// A narrow tile is memory-bound, so each stage is released immediately.
template <ptx::WgmmaVariant kVariant, typename AccumulatorFragment>
__device__ void RunNarrowMainloop(const SmemOperands& operands,
                                  TmaPipeline& pipeline,
                                  AccumulatorFragment& accumulators,
                                  int k_tile_count) {
  const uint64_t first_mma_a =
      MakeWgmmaDescriptor(operands.mma_a.address, kKTileBytes);
  const uint64_t first_mma_b =
      MakeWgmmaDescriptor(operands.mma_b.address, kKTileBytes);
  int k_tile = 0;
#pragma unroll 1
  do {
    uint64_t mma_a = first_mma_a + pipeline.stage_offset() / 16;
    uint64_t mma_b = first_mma_b + pipeline.stage_offset() / 16;
    const int stage_end_k_tile =
        min(k_tile_count, k_tile + operands.k_tiles_per_stage);
    pipeline.WaitForStage();
#pragma unroll 1
    do {
      ptx::FenceWgmma();
      IssueKTileWgmmas<kVariant>(mma_a, mma_b, accumulators, k_tile > 0);
      ptx::CommitWgmmaGroup();
      mma_a += operands.mma_a.k_tile_bytes / 16;
      mma_b += operands.mma_b.k_tile_bytes / 16;
    } while (++k_tile < stage_end_k_tile);
    const int stage_index = pipeline.stage_index();
    pipeline.AdvanceStage();
    ptx::WaitWgmmaGroup<0>();
    pipeline.ReleaseStage(stage_index);
  } while (k_tile < k_tile_count);
}

template <ptx::WgmmaVariant kVariant, typename ElementAccumulator,
          int kElementCount>
__device__ void RunWgmmaMainloop(
    const SmemOperands& operands, TmaPipeline& pipeline,
    Fragment<ElementAccumulator, kElementCount>& accumulators,
    KTileRange range) {
  if (ReleasesStageImmediately(2 * kElementCount, operands.k_tiles_per_stage)) {
    RunNarrowMainloop<kVariant>(operands, pipeline, accumulators,
                                range.k_tile_count);
  } else {
    RunWideMainloop<kVariant>(operands, pipeline, accumulators, range);
  }
  ptx::FenceOperand(accumulators.values);
}

template <MmaType kMmaType, typename AccumulatorFragment>
__device__ void Run16BitMainloop(const SmemOperands& operands,
                                 TmaPipeline& pipeline,
                                 AccumulatorFragment& accumulators,
                                 KTileRange range) {
  DispatchOnLayouts(operands, [&]<Layout kLayoutA, Layout kLayoutB> {
    constexpr ptx::WgmmaVariant kVariant = {
        kMmaType, kLayoutA == Layout::kMNMajor, kLayoutB == Layout::kMNMajor};
    RunWgmmaMainloop<kVariant>(operands, pipeline, accumulators, range);
  });
}

template <typename AccumulatorFragment>
__device__ void RunFloatMainloop(const SmemOperands& operands,
                                 TmaPipeline& pipeline,
                                 AccumulatorFragment& accumulators,
                                 KTileRange range) {
  using Variant = ptx::WgmmaVariant;
  if (operands.mma_type == MmaType::kBF16) {
    Run16BitMainloop<MmaType::kBF16>(operands, pipeline, accumulators, range);
  } else if (operands.mma_type == MmaType::kF8) {
    RunWgmmaMainloop<Variant{MmaType::kF8}>(operands, pipeline, accumulators,
                                            range);
  } else if (operands.mma_type == MmaType::kF16) {
    Run16BitMainloop<MmaType::kF16>(operands, pipeline, accumulators, range);
  } else {
    RunWgmmaMainloop<Variant{MmaType::kTF32}>(operands, pipeline, accumulators,
                                              range);
  }
}

// The register operand A of one wgmma, for each bf16 term.
struct Bf16x3Fragment {
  uint4 terms[kBf16TermCount];
};

// Loads this lane's fragment of 16 K indices of a swizzled f32 tile, and splits
// it into bf16 terms.
__device__ inline Bf16x3Fragment LoadBf16x3Fragment(uint32_t tile_address,
                                                    int k_block) {
  const int lane = threadIdx.x % kWarpSize;
  const int mma_m_index = threadIdx.x / kWarpSize % kWarpsPerWarpgroup;
  const auto load_pair = [&](int row_half, int k_half) {
    const int mn_index = mma_m_index * kMmaM + row_half * 8 + lane / 4;
    const int byte_offset = k_block * 64 + k_half * 32 + lane % 4 * 8;
    return SplitToBf16Triple(GetSmemReference<float2>(
        tile_address + GetSwizzledOffset(mn_index, byte_offset)));
  };
  const Bf16Triple x = load_pair(0, 0), y = load_pair(1, 0),
                   z = load_pair(0, 1), w = load_pair(1, 1);
  Bf16x3Fragment fragment = {{{x.high, y.high, z.high, w.high},
                              {x.middle, y.middle, z.middle, w.middle},
                              {x.low, y.low, z.low, w.low}}};
  for (uint4& term : fragment.terms) ptx::FenceOperand(term);
  return fragment;
}

// Overwrites `accumulators` with the bf16x3 product of the next k-tile. The
// GEMM's B is f32 in shared memory and is split here; its A was split by the
// pack kernel. The smallest term products are added first, because the tensor
// core truncates each product to the accumulator's exponent.
template <int kElementCount>
__device__ void RunBf16x3KTile(const SmemOperands& operands,
                               TmaPipeline& pipeline,
                               Fragment<float, kElementCount>& accumulators) {
  constexpr int kRowBytes = kKTileBytes / 2;
  constexpr int kTermBytes = 2 * kElementCount * kRowBytes;
  constexpr int2 kTermPairs[] = {{2, 0}, {0, 2}, {1, 1},
                                 {1, 0}, {0, 1}, {0, 0}};
  const uint64_t mma_b = MakeWgmmaDescriptor(
      operands.mma_b.address + pipeline.stage_offset(), kRowBytes);
  pipeline.WaitForStage();
  const uint32_t tile_address =
      operands.mma_a.address + pipeline.stage_offset();
  const Bf16x3Fragment mma_a[] = {LoadBf16x3Fragment(tile_address, 0),
                                  LoadBf16x3Fragment(tile_address, 1)};
  ptx::FenceWgmma();
#pragma unroll
  for (int i = 0; i < 12; ++i) {
    const auto [b_term, a_term] = kTermPairs[i / 2];
    ptx::IssueWgmma<ptx::WgmmaVariant{MmaType::kF32}>(
        accumulators.values,
        {.mma_b = mma_b + (a_term * kTermBytes + i % 2 * kKBlockBytes) / 16,
         .scale_d = i > 0,
         .a_fragment = mma_a[i % 2].terms[b_term]});
  }
  ptx::CommitWgmmaGroup();
  ptx::WaitWgmmaGroup<0>();  // Overlaps the other warpgroup's split.
  pipeline.ReleaseStage(pipeline.stage_index());
  pipeline.AdvanceStage();
  ptx::FenceOperand(accumulators.values);
}

// Accumulates the product of the pipeline's next `range.k_tile_count` k-tiles.
template <MmaKind kMmaKind, typename AccumulatorFragment>
__device__ void RunMainloop(const SmemOperands& operands, TmaPipeline& pipeline,
                            AccumulatorFragment& accumulators,
                            KTileRange range) {
  if constexpr (kMmaKind == MmaKind::kFloat) {
    RunFloatMainloop(operands, pipeline, accumulators, range);
  } else if constexpr (kMmaKind == MmaKind::kInt8) {
    RunWgmmaMainloop<ptx::WgmmaVariant{MmaType::kI8}>(operands, pipeline,
                                                      accumulators, range);
  } else if constexpr (kMmaKind == MmaKind::kBf16x3) {
    RunBf16x3KTile(operands, pipeline,
                   // The bf16x3 promotion interval is one k-tile.
                   accumulators);
  } else {
    RunF64Mainloop(operands, pipeline, accumulators, range.k_tile_count);
  }
}

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_MAINLOOP_CUH_
