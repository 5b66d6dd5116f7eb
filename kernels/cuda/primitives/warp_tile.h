// The geometry of the accumulator tile that one warp holds.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_WARP_TILE_H_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_WARP_TILE_H_

#include <cstdint>

namespace gemmd::cuda {

inline constexpr int kWarpSize = 32;

// A warp's accumulators consist of MMA tiles of kMmaM rows. The epilogue moves
// them through a per-warp staging buffer in shared memory.
inline constexpr int kMmaM = 16;
inline constexpr int kStagingBytes = 4096;

// The assignment of the GEMM's operands to the MMA's. The MMA's M extent is
// fixed, while its N extent has a fine granularity.
enum class OperandOrder : uint8_t {
  kDefault,  // A is MMA operand A.
  kSwapAB,   // B is MMA operand A, so that a small m needs less padding.
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_WARP_TILE_H_
