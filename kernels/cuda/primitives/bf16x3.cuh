// bf16x3: f32 GEMM on bf16 tensor cores. An f32 is exactly the sum of three
// bf16 terms, and six of the nine term products give a relative error of about
// 2^-25.
//
// Inf, NaN and values at the limits of the exponent range cannot be split.
// Their middle term is set to NaN, which propagates to exactly their row or
// column of D. The epilogue recomputes those elements with f32 FMAs.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_BF16X3_CUH_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_BF16X3_CUH_

#include <cuda_bf16.h>

#include <cstdint>

#include "kernels/cuda/primitives/mma_type.h"
#include "kernels/cuda/primitives/ptx.cuh"

namespace gemmd::cuda {

// Packed A stores each k-tile as its high, then middle, then low terms.
inline constexpr int kBf16x3TileK = GetTileK(DType::kF32);

// The terms of two f32 values. The first value is in the low half of each word.
struct Bf16Triple {
  uint32_t high, middle, low;
};

// Returns `x` rounded to bf16, and leaves the remainder in `x`.
__device__ inline uint32_t ExtractBf16Term(float2& x) {
  const uint32_t bits = CastToUint32(__float22bfloat162_rn(x));
  x.x -= __uint_as_float(bits << 16);
  x.y -= __uint_as_float(bits & 0xffff0000);
  return bits;
}

__device__ inline uint32_t PackHighHalves(float2 x) {
  return __byte_perm(__float_as_uint(x.x), __float_as_uint(x.y), 0x7632);
}

__device__ inline uint32_t PackLowHalves(float2 x) {
  return __byte_perm(__float_as_uint(x.x), __float_as_uint(x.y), 0x5410);
}

// If either value cannot be split, `high` and `low` hold the original bits and
// `middle` is NaN.
__device__ inline Bf16Triple SplitToBf16Triple(float2 x) {
  float2 remainder = x;
  const uint32_t high = ExtractBf16Term(remainder);
  const uint32_t middle = ExtractBf16Term(remainder);
  if (PackLowHalves(remainder) != 0) {
    return {PackHighHalves(x), ~0U, PackLowHalves(x)};
  }
  return {high, middle, PackHighHalves(remainder)};
}

// Returns element `i` of a packed row. The inverse of SplitToBf16Triple().
__device__ inline float LoadFromBf16x3(const uint16_t* k_vector, int i) {
  const uint16_t* terms =
      k_vector + i + i / kBf16x3TileK * (kBf16TermCount - 1) * kBf16x3TileK;
  const uint32_t high = uint32_t{terms[0]} << 16;
  const float middle = __uint_as_float(uint32_t{terms[kBf16x3TileK]} << 16);
  const uint32_t low = terms[2 * kBf16x3TileK];
  if (isnan(middle)) return __uint_as_float(high | low);
  return __uint_as_float(high) + (middle + __uint_as_float(low << 16));
}

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_BF16X3_CUH_
