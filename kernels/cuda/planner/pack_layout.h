// The layouts that the pack kernel writes to the workspace.

#ifndef GEMMD_KERNELS_CUDA_PLANNER_PACK_LAYOUT_H_
#define GEMMD_KERNELS_CUDA_PLANNER_PACK_LAYOUT_H_

#include <cstdint>

#include "common/base/integer_math.h"
#include "kernels/cuda/primitives/mma_type.h"

namespace gemmd::cuda {

enum class PackMode : uint8_t {
  kCopy,
  kBf16x3,
  // A faster kCopy for an aligned, MN-major operand; see LaunchPack().
  kTranspose,
};

// Returns the row stride of a packed operand. Rows of more than 512 bytes are
// aligned to a cache line; shorter rows only to 16 bytes, to limit padding.
constexpr int64_t GetPackedStrideBytes(DType dtype, int64_t k,
                                       PackMode pack_mode) {
  const int64_t bytes = k * GetElementSize(dtype);
  if (pack_mode == PackMode::kBf16x3) {
    return RoundUp(bytes, kKTileBytes) / 2 * kBf16TermCount;
  }
  return RoundUp(bytes, bytes > 4 * kKTileBytes ? kKTileBytes : 16);
}

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PLANNER_PACK_LAYOUT_H_
