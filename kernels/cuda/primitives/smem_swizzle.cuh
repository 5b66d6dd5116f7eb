// The shared memory layout of a tile, which is TMA's swizzle. The same 16-byte
// column of eight consecutive rows maps to distinct banks.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_SMEM_SWIZZLE_CUH_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_SMEM_SWIZZLE_CUH_

#include <cstdint>

#include "kernels/accumulation_order.h"

namespace gemmd::cuda {

// Returns the swizzled offset in a tile with rows of 32, 64 or 128 bytes.
template <int kRowBytes = kKTileBytes>
__device__ uint32_t GetSwizzledOffset(unsigned row, unsigned byte_offset) {
  return row * kRowBytes + (byte_offset ^ row % 8 / (128 / kRowBytes) * 16);
}

template <typename T>
__device__ T& GetSmemReference(uint32_t address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_SMEM_SWIZZLE_CUH_
