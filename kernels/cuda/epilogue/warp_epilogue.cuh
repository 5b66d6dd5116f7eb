// The generic warp-level epilogue. It stages the accumulators through shared
// memory, one chunk at a time, to convert the MMA layout to the layout of
// OutputTileThreadMap.

#ifndef GEMMD_KERNELS_CUDA_EPILOGUE_WARP_EPILOGUE_CUH_
#define GEMMD_KERNELS_CUDA_EPILOGUE_WARP_EPILOGUE_CUH_

#include <algorithm>
#include <bit>

#include "kernels/cuda/epilogue/epilogue.cuh"
#include "kernels/cuda/epilogue/output_tile_thread_map.h"
#include "kernels/cuda/primitives/block_swizzle.h"
#include "kernels/cuda/primitives/ptx.cuh"
#include "kernels/cuda/primitives/warp_tile.h"

namespace gemmd::cuda {

// The values of OperandOrder that an instantiation supports.
enum class SupportedOperandOrders : uint8_t { kDefault, kSwapAB, kBoth };

// The warp tile consists of kMmaCountM MMA tiles of kMmaM x kMmaN.
template <typename ElementAccumulator, int kMmaCountM, int kMmaN,
          SupportedOperandOrders kOperandOrders>
class WarpEpilogue {
 public:
  using AccumulatorFragment =
      Fragment<ElementAccumulator, kMmaCountM * kMmaN / 2>;

  // `staging` points to kStagingBytes of shared memory private to this warp.
  __device__ WarpEpilogue(const EpilogueParams& epilogue_params,
                          const WorkTileInfo& tile, void* staging,
                          OperandOrder operand_order)
      : epilogue_params_(epilogue_params),
        tile_(tile),
        staging_(static_cast<ElementAccumulator*>(staging)),
        lane_(ptx::ReadLaneId()),
        is_swapped_(kOperandOrders == SupportedOperandOrders::kBoth
                        ? operand_order == OperandOrder::kSwapAB
                        : kOperandOrders == SupportedOperandOrders::kSwapAB) {}

  // `origin` is the warp tile's offset in the block tile, in the MMA's M (x)
  // and N (y) dimensions.
  __device__ void StoreTile(const AccumulatorFragment& accumulators,
                            int2 origin) const {
#pragma unroll 1
    for (int chunk = 0; chunk < kMmaCountM * kChunkCount; ++chunk) {
      const int m_offset = origin.x + chunk / kChunkCount * kMmaM;
      const int n_offset = origin.y + chunk % kChunkCount * kChunkN;
      const int row = tile_.row + (is_swapped_ ? n_offset : m_offset);
      const int col = tile_.col + (is_swapped_ ? m_offset : n_offset);
      if (row >= tile_.row_end || col >= tile_.col_end) continue;
#pragma unroll  // Register arrays need compile-time indices.
      for (int static_index = 0; static_index < kMmaCountM * kChunkCount;
           ++static_index) {
        if (static_index != chunk) continue;
        is_swapped_ ? StageChunk<1, kMmaM>(accumulators, static_index)
                    : StageChunk<kChunkN, 1>(accumulators, static_index);
      }
      __syncwarp();  // The chunk is completely written.
      IsConvertOnly<ElementAccumulator>(epilogue_params_)
          ? StoreChunk(row, col)
          : RunChunkEpilogue(row, col);
      __syncwarp();  // All lanes have read the chunk.
    }
  }

 private:
  using AccessFragment = Fragment<ElementAccumulator, kElementsPerAccess>;

  static constexpr int kChunkN =
      std::min<int>(std::bit_ceil(unsigned{kMmaN}),
                    kStagingBytes / kMmaM / sizeof(ElementAccumulator));
  static constexpr int kChunkCount = CeilDiv(kMmaN, kChunkN);
  static constexpr int kIterationCount =
      kMmaM * kChunkN / (kWarpSize * kElementsPerAccess);
  static_assert(kMmaN % 16 == 0);
  static_assert(kMmaCountM == 1 || kMmaN % kChunkN == 0,
                "a partial chunk would overlap the next warp's columns");

  // Avoids bank conflicts for both the MMA layout and the thread map, in either
  // operand order. Aligned groups of 8 elements stay contiguous.
  __device__ static int SwizzleIndex(int index) {
    return index ^ (((index >> 5) ^ (index >> 7)) & 3) << 3;
  }

  // The lane and the register contribute disjoint bits to an accumulator's
  // index, so the two parts are swizzled separately, the second at compile
  // time.
  template <int kStrideM, int kStrideN>
  __device__ void StageChunk(const AccumulatorFragment& accumulators,
                             int chunk) const {
    const int first_n = chunk % kChunkCount * kChunkN;
    const int lane_offset =
        SwizzleIndex(lane_ / 4 * kStrideM + lane_ % 4 * 2 * kStrideN);
#pragma unroll
    for (int i = 0; i < kChunkN / 2; ++i) {
      if (first_n / 2 + i >= kMmaN / 2) break;
      const int static_index = SwizzleIndex(i % 4 / 2 * 8 * kStrideM +
                                            (i / 4 * 8 + i % 2) * kStrideN);
      staging_[(lane_offset ^ (static_index & 0x18)) + (static_index & ~0x18)] =
          accumulators.values[(chunk / kChunkCount * kMmaN + first_n) / 2 + i];
    }
  }

  __device__ FragmentCoord GetFragmentCoord(int lane, int iteration) const {
    return is_swapped_
               ? OutputTileThreadMap{kMmaM, epilogue_params_.store_pattern}
                     .GetFragmentCoord(lane, iteration)
               : OutputTileThreadMap{kChunkN, epilogue_params_.store_pattern}
                     .GetFragmentCoord(lane, iteration);
  }

  __device__ AccessFragment LoadStagedFragment(FragmentCoord coord) const {
    const int first_index =
        coord.row * (is_swapped_ ? kMmaM : kChunkN) + coord.col;
    if (epilogue_params_.store_pattern == StorePattern::kVectorized) {
      return *reinterpret_cast<const AccessFragment*>(
          staging_ + SwizzleIndex(first_index));
    }
    AccessFragment fragment;
#pragma unroll
    for (int i = 0; i < kElementsPerAccess; ++i) {
      fragment.values[i] =
          staging_[SwizzleIndex(first_index + i * coord.col_stride)];
    }
    return fragment;
  }

  // Calls `visit` with this lane's fragment of `iteration`, if it is in bounds.
  template <typename Visitor>
  __device__ void VisitFragment(int row, int col, int iteration,
                                Visitor visit) const {
    const FragmentCoord coord = GetFragmentCoord(lane_, iteration);
    const AccessFragment fragment = LoadStagedFragment(coord);
    GlobalTileIterator iterator(
        {row + coord.row, col + coord.col, coord.col_stride}, tile_.col_end);
    if (iterator.row() >= tile_.row_end || !iterator.IsInBounds(0)) return;
    iterator.AddRowOffset(tile_.split_index * epilogue_params_.rows_per_split);
    visit(iterator, fragment);
  }

  // The loop body is small enough to unroll, which overlaps the iterations'
  // latencies.
  __device__ void StoreChunk(int row, int col) const {
    const Output& d = epilogue_params_.epilogue.d;
    VisitStoredType<ElementAccumulator>(d.dtype, [&](auto stored) {
#pragma unroll
      for (int iteration = 0; iteration < kIterationCount; ++iteration) {
        VisitFragment(row, col, iteration,
                      [&](const GlobalTileIterator& iterator,
                          const AccessFragment& fragment) {
                        iterator.StoreFragment<decltype(stored)>(d, fragment);
                      });
      }
    });
  }

  // The warp stays converged: a divergent loop exit would prevent the compiler
  // from using uniform registers in the mainloop.
  __device__ void RunChunkEpilogue(int row, int col) const {
#pragma unroll 1
    for (int iteration = 0; iteration < kIterationCount; ++iteration) {
      if (row + GetFragmentCoord(0, iteration).row >= tile_.row_end) break;
      VisitFragment(row, col, iteration,
                    [&](const GlobalTileIterator& iterator,
                        const AccessFragment& fragment) {
                      RunEpilogue(epilogue_params_, iterator, fragment);
                    });
      __syncwarp();
    }
  }

  const EpilogueParams& epilogue_params_;
  const WorkTileInfo& tile_;
  ElementAccumulator* staging_;
  int lane_;
  bool is_swapped_;
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_EPILOGUE_WARP_EPILOGUE_CUH_
