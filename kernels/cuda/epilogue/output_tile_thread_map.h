// Maps the elements of a warp's output tile to lanes so that stores coalesce.

#ifndef GEMMD_KERNELS_CUDA_EPILOGUE_OUTPUT_TILE_THREAD_MAP_H_
#define GEMMD_KERNELS_CUDA_EPILOGUE_OUTPUT_TILE_THREAD_MAP_H_

#include "kernels/cuda/primitives/warp_tile.h"
#include "kernels/host_device.h"

namespace gemmd::cuda {

// Elements per lane and iteration: 16 bytes of a 16-bit output.
inline constexpr int kElementsPerAccess = 8;

// Addresses the elements of one row at col, col + col_stride, and so on.
struct FragmentCoord {
  int row;
  int col;
  int col_stride;
};

enum class StorePattern : unsigned char {
  // A lane stores contiguous elements with 16-byte stores.
  kVectorized,
  // Adjacent lanes store adjacent elements. For unaligned rows.
  kInterleaved,
};

// Covers rows of `col_count` elements, a power of two from 8 to 256.
struct OutputTileThreadMap {
  int col_count;
  StorePattern store_pattern;

  GEMMD_HOST_DEVICE FragmentCoord GetFragmentCoord(int lane,
                                                   int iteration) const {
    const unsigned lanes_per_row = col_count / kElementsPerAccess;
    const int row = (iteration * kWarpSize + lane) / lanes_per_row;
    const int lane_in_row = lane & (lanes_per_row - 1);
    if (store_pattern == StorePattern::kVectorized) {
      return {row, lane_in_row * kElementsPerAccess, 1};
    }
    return {row, lane_in_row, static_cast<int>(lanes_per_row)};
  }
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_EPILOGUE_OUTPUT_TILE_THREAD_MAP_H_
