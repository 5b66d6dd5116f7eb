// The sm80 global tile iterator for A and B: a block's threads copy each k-tile
// to shared memory with 16-byte cp.async instructions, zero-filling beyond k.
// Out-of-bounds rows are not copied, and their accumulators are discarded.

#ifndef GEMMD_KERNELS_CUDA_SM80_TILE_LOADER_CUH_
#define GEMMD_KERNELS_CUDA_SM80_TILE_LOADER_CUH_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/primitives/device_operand.h"
#include "kernels/cuda/primitives/ptx.cuh"
#include "kernels/cuda/primitives/smem_swizzle.cuh"

namespace gemmd::cuda::sm80 {

template <int kTileExtent, int kThreadCount>
class TileLoader {
 public:
  __device__ TileLoader(const DeviceOperand& operand, int batch_index,
                        int mn_index)
      : source_(operand.data + batch_index * operand.batch_stride_bytes +
                (mn_index + GetThreadMNIndex()) * operand.stride_bytes +
                GetThreadByteOffset()),
        iteration_stride_bytes_(kRowsPerIteration * operand.stride_bytes),
        remaining_extent_(operand.mn_extent - mn_index - GetThreadMNIndex()) {}

  // Copies the k-tile at `byte_offset` of rows that end at `end_byte`.
  __device__ void CopyKTile(int byte_offset, int end_byte,
                            uint32_t stage_address) const {
    const int bytes =
        std::clamp(end_byte - byte_offset - GetThreadByteOffset(), 0, 16);
#pragma unroll
    for (int i = 0; i < kIterationCount; ++i) {
      if (IsInBounds(i)) {
        ptx::CpAsync(GetSmemDestination(stage_address, i),
                     GetGlobalSource(
                         bytes > 0 ? byte_offset : -GetThreadByteOffset(), i),
                     bytes);
      }
    }
  }

  // Copies part `part_index` of kPartCount of a full k-tile.
  template <int kPartCount>
  __device__ void CopyKTilePart(int part_index, int byte_offset,
                                uint32_t stage_address) const {
#pragma unroll
    for (int i = 0; i < kIterationCount; ++i) {
      if (i * kPartCount / kIterationCount == part_index && IsInBounds(i)) {
        ptx::CpAsync(GetSmemDestination(stage_address, i),
                     GetGlobalSource(byte_offset, i));
      }
    }
  }

 private:
  static constexpr int kThreadsPerRow = kKTileBytes / 16;
  static constexpr int kRowsPerIteration = kThreadCount / kThreadsPerRow;
  static constexpr int kIterationCount = kTileExtent / kRowsPerIteration;
  static_assert(kTileExtent % kRowsPerIteration == 0);
  static_assert(kRowsPerIteration % 8 == 0,
                "each iteration must span whole swizzle periods");

  __device__ static int GetThreadMNIndex() {
    return threadIdx.x / kThreadsPerRow;
  }
  __device__ static int GetThreadByteOffset() {
    return threadIdx.x % kThreadsPerRow * 16;
  }

  __device__ bool IsInBounds(int iteration) const {
    return iteration * kRowsPerIteration < remaining_extent_;
  }
  __device__ const std::byte* GetGlobalSource(int byte_offset,
                                              int iteration) const {
    return source_ + byte_offset + iteration * iteration_stride_bytes_;
  }
  __device__ static uint32_t GetSmemDestination(uint32_t stage_address,
                                                int iteration) {
    return stage_address +
           GetSwizzledOffset(GetThreadMNIndex(), GetThreadByteOffset()) +
           iteration * kRowsPerIteration * kKTileBytes;
  }

  const std::byte* source_;
  int64_t iteration_stride_bytes_;
  int remaining_extent_;  // Counted from this thread's first row.
};

}  // namespace gemmd::cuda::sm80

#endif  // GEMMD_KERNELS_CUDA_SM80_TILE_LOADER_CUH_
