// The sm80 GEMM kernel, for sm_80 and later: a multistage cp.async pipeline and
// mma.sync. A block computes one tile, and every warp both loads and
// multiplies.

#include <cstddef>
#include <type_traits>

#include "kernels/cuda/epilogue/warp_epilogue.cuh"
#include "kernels/cuda/planner/sm80_kernel_traits.h"
#include "kernels/cuda/primitives/kernel_timer.cuh"
#include "kernels/cuda/reduction/reduction_op.h"
#include "kernels/cuda/sm80/kernel_params.h"
#include "kernels/cuda/sm80/tile_loader.cuh"
#include "kernels/cuda/sm80/warp_mma.cuh"

namespace gemmd::cuda::sm80 {
namespace {

// Iterates over a tile's k-tiles, loading kPrefetchDistance stages ahead.
template <KernelTraits kTraits>
class Mainloop {
 public:
  static constexpr int kMmaCountM =
      kTraits.tile.m / kTraits.warp_grid.m / kMmaM;
  static constexpr int kWarpN = kTraits.tile.n / kTraits.warp_grid.n;

  // Returns the warp tile's row (x) and column (y) offset in the block tile.
  __device__ static int2 GetWarpOrigin() {
    const int warp = threadIdx.x / kWarpSize;
    return {warp % kTraits.warp_grid.m * kMmaCountM * kMmaM,
            warp / kTraits.warp_grid.m * kWarpN};
  }

  __device__ Mainloop(const KernelParams& params, const WorkTileInfo& tile,
                      uint32_t smem)
      : a_loader_(params.a, tile.batch_index, tile.row_in_matrix),
        b_loader_(params.b, tile.b_batch_index, tile.col),
        end_byte_(min(params.k_bytes,
                      (tile.first_k_tile + tile.k_tile_count) * kKTileBytes)),
        next_byte_(tile.first_k_tile * kKTileBytes),
        smem_(smem) {
#pragma unroll 1
    for (int i = 0; i < kPrefetchDistance; ++i) {
      IssueCopies();
      CommitStage();
    }
    WaitForStage();
  }

  // Overwrites `accumulators` with the product of the next `k_tile_count`
  // k-tiles.
  template <MmaType kMmaType, typename AccumulatorFragment>
  __device__ void RunMainloop(AccumulatorFragment& accumulators,
                              int k_tile_count) {
    accumulators = {};
    // f32, f64 and fp8 are compute-bound, so they are not software-pipelined.
    if constexpr (kMmaType != MmaType::kF32 && kMmaType != MmaType::kF64 &&
                  kMmaType != MmaType::kF8) {
      const int full_k_tile_count =
          min(k_tile_count, (end_byte_ - next_byte_) / kKTileBytes);
      if (full_k_tile_count > 0) {
        RunPipelined<kMmaType>(accumulators.values, full_k_tile_count);
        k_tile_count -= full_k_tile_count;
      }
    }
    RunSequential<kMmaType>(accumulators.values, k_tile_count);
  }

 private:
  using WarpMmaOp = WarpMma<kMmaCountM, kWarpN>;

  static constexpr int kPrefetchDistance = kTraits.stage_count - 1;
  static constexpr int kBOffset = kTraits.tile.m * kKTileBytes;
  static constexpr int kKBlockCount = kKTileBytes / 32;

  template <MmaType kMmaType, typename ElementAccumulator>
  __device__ void RunSequential(ElementAccumulator* accumulators,
                                int k_tile_count) {
#pragma unroll 1
    for (; k_tile_count > 0; --k_tile_count) {
      IssueCopies();
      MakeWarpMma().template AccumulateKTile<kMmaType>(accumulators);
      CommitStage();
      WaitForStage();
    }
  }

  // Software-pipelined: the operands of each k-block are loaded during the
  // previous one, also across the barrier, and the cp.async instructions are
  // distributed over the k-blocks. Every k-tile that it copies must be full.
  template <MmaType kMmaType, typename ElementAccumulator>
  __device__ void RunPipelined(ElementAccumulator* accumulators,
                               int k_tile_count) {
    auto next_operands = MakeWarpMma().template LoadKBlock<kMmaType>(0);
#pragma unroll 1
    for (; k_tile_count > 0; --k_tile_count) {
#pragma unroll
      for (int k_block = 0; k_block < kKBlockCount; ++k_block) {
        const auto operands = next_operands;
        if (k_block == kKBlockCount - 1) {
          CommitStage();
          WaitForStage();
        }
        next_operands = MakeWarpMma().template LoadKBlock<kMmaType>(
            (k_block + 1) % kKBlockCount * 32);
        if (k_block < kKBlockCount - 1) {
          a_loader_.template CopyKTilePart<kKBlockCount - 1>(
              k_block, next_byte_, smem_ + write_offset_);
          b_loader_.template CopyKTilePart<kKBlockCount - 1>(
              k_block, next_byte_, smem_ + write_offset_ + kBOffset);
        }
        WarpMmaOp::template AccumulateKBlock<kMmaType>(operands, accumulators);
      }
    }
  }

  __device__ static int GetNextStageOffset(int stage_offset) {
    return stage_offset == kPrefetchDistance * kTraits.GetStageBytes()
               ? 0
               : stage_offset + kTraits.GetStageBytes();
  }

  // The read stage is the one that follows the write stage.
  __device__ WarpMmaOp MakeWarpMma() const {
    const uint32_t stage_address = smem_ + GetNextStageOffset(write_offset_);
    return {stage_address + GetWarpOrigin().x * kKTileBytes,
            stage_address + kBOffset + GetWarpOrigin().y * kKTileBytes};
  }

  __device__ void IssueCopies() const {
    if (next_byte_ >= end_byte_) return;
    a_loader_.CopyKTile(next_byte_, end_byte_, smem_ + write_offset_);
    b_loader_.CopyKTile(next_byte_, end_byte_,
                        smem_ + write_offset_ + kBOffset);
  }

  __device__ void CommitStage() {
    // Commits even an empty group: WaitForStage() counts one group per k-tile.
    ptx::CpAsyncCommitGroup();
    next_byte_ += kKTileBytes;
    write_offset_ = GetNextStageOffset(write_offset_);
  }

  __device__ static void WaitForStage() {
    ptx::CpAsyncWaitGroup<kPrefetchDistance - 1>();
    // The read stage is complete, and no thread still reads the previous one.
    __syncthreads();
  }

  TileLoader<kTraits.tile.m, kTraits.GetThreadCount()> a_loader_;
  TileLoader<kTraits.tile.n, kTraits.GetThreadCount()> b_loader_;
  int end_byte_;  // Offsets along K.
  int next_byte_;
  uint32_t smem_;
  int write_offset_ = 0;  // Offset of the write stage from `smem_`.
};

// All types with f32 accumulators share one kernel, which branches here.
template <typename BlockMainloop, typename ElementAccumulator,
          int kElementCount>
__device__ void RunMainloop(
    MmaType mma_type, BlockMainloop& mainloop,
    Fragment<ElementAccumulator, kElementCount>& accumulators,
    int k_tile_count) {
  if constexpr (std::is_same_v<ElementAccumulator, double>) {
    mainloop.template RunMainloop<MmaType::kF64>(accumulators, k_tile_count);
  } else if constexpr (std::is_same_v<ElementAccumulator, int>) {
    mainloop.template RunMainloop<MmaType::kI8>(accumulators, k_tile_count);
  } else if (mma_type == MmaType::kBF16) {
    mainloop.template RunMainloop<MmaType::kBF16>(accumulators, k_tile_count);
  } else if (mma_type == MmaType::kF16) {
    mainloop.template RunMainloop<MmaType::kF16>(accumulators, k_tile_count);
  } else if (mma_type == MmaType::kTF32) {
    mainloop.template RunMainloop<MmaType::kTF32>(accumulators, k_tile_count);
  } else if (mma_type == MmaType::kF8) {
    mainloop.template RunMainloop<MmaType::kF8>(accumulators, k_tile_count);
  } else {
    mainloop.template RunMainloop<MmaType::kF32>(accumulators, k_tile_count);
  }
}

template <typename ElementAccumulator, int kTraitsIndex,
          int kAccumulatorSetCount>
__global__ void __launch_bounds__(kKernelTraits[kTraitsIndex].GetThreadCount(),
                                  1)
    GemmKernel(const __grid_constant__ KernelParams params) {
  constexpr KernelTraits kTraits = kKernelTraits[kTraitsIndex];
  using BlockMainloop = Mainloop<kTraits>;
  using WarpEpilogueOp =
      WarpEpilogue<ElementAccumulator, BlockMainloop::kMmaCountM,
                   BlockMainloop::kWarpN, SupportedOperandOrders::kDefault>;
  static_assert(kTraits.warp_grid.area() * kStagingBytes <=
                kTraits.GetSmemBytes());
  extern __shared__ __align__(kKTileBytes) std::byte smem[];

  const WorkTileInfo tile = params.swizzle.GetWorkTile(blockIdx.x, 0);
  ptx::WaitOnDependentGrids();
  ptx::LaunchDependentGrids();
  if (threadIdx.x == 0) RecordStartTime(params.timestamps);

  BlockMainloop mainloop(params, tile, ptx::GetSmemAddress(smem));
  typename WarpEpilogueOp::AccumulatorFragment accumulators;
  AccumulateInOrder<kAccumulatorSetCount>(
      params.schedule, tile.k_tile_count, accumulators,
      [&](typename WarpEpilogueOp::AccumulatorFragment& interval,
          int k_tile_count) {
        RunMainloop(params.mma_type, mainloop, interval, k_tile_count);
      });

  __syncthreads();  // The staging buffers reuse the stages' shared memory.
  WarpEpilogueOp(params.epilogue_params, tile,
                 smem + threadIdx.x / kWarpSize * kStagingBytes,
                 OperandOrder::kDefault)
      .StoreTile(accumulators, BlockMainloop::GetWarpOrigin());
  if (threadIdx.x == 0) RecordEndTime(params.timestamps);
}

template <typename ElementAccumulator, DType kAccumulatorDType,
          size_t kIndex = 0>
const void* GetKernelInstance(int traits_index) {
  if constexpr (kIndex < kKernelTraits.size()) {
    constexpr int kAccumulatorSetCount =
        kKernelTraits[kIndex].GetAccumulatorSetCount(kAccumulatorDType);
    if (traits_index != kIndex) {
      return GetKernelInstance<ElementAccumulator, kAccumulatorDType,
                               kIndex + 1>(traits_index);
    }
    if constexpr (kAccumulatorSetCount > 0) {
      return reinterpret_cast<const void*>(
          GemmKernel<ElementAccumulator, kIndex, kAccumulatorSetCount>);
    }
  }
  return nullptr;
}

}  // namespace

const void* GetKernel(DType accumulator_dtype, int traits_index) {
  if (accumulator_dtype == DType::kF64) {
    return GetKernelInstance<double, DType::kF64>(traits_index);
  }
  if (accumulator_dtype == DType::kI32) {
    return GetKernelInstance<int, DType::kI32>(traits_index);
  }
  return GetKernelInstance<float, DType::kF32>(traits_index);
}

}  // namespace gemmd::cuda::sm80
