// The warp-level MMA over one k-tile, for every MmaType. The accumulators have
// the layout described in ptx_mma.cuh, one MMA tile after another.

#ifndef GEMMD_KERNELS_CUDA_SM80_WARP_MMA_CUH_
#define GEMMD_KERNELS_CUDA_SM80_WARP_MMA_CUH_

#include <cuda_fp16.h>

#include <cstdint>

#include "kernels/cuda/primitives/ptx.cuh"
#include "kernels/cuda/primitives/ptx_mma.cuh"
#include "kernels/cuda/primitives/smem_swizzle.cuh"
#include "kernels/cuda/primitives/warp_mma_f64.cuh"
#include "kernels/cuda/primitives/warp_tile.h"

namespace gemmd::cuda {

// Computes a warp tile of kMmaCountM * kMmaM x kWarpN.
template <int kMmaCountM, int kWarpN>
class WarpMma {
 public:
  // `a` and `b` are the shared memory addresses of the warp's part of a k-tile.
  __device__ WarpMma(uint32_t a, uint32_t b)
      : a_address_(a), b_address_(b), lane_(threadIdx.x % kWarpSize) {}

  template <MmaType kMmaType, typename ElementAccumulator>
  __device__ void AccumulateKTile(ElementAccumulator* accumulators) const {
    if constexpr (kMmaType == MmaType::kF32) {
#pragma unroll 1
      for (int byte_offset = 0; byte_offset < kKTileBytes; byte_offset += 16) {
        AccumulateF32Fma(accumulators, byte_offset);
      }
    } else if constexpr (kMmaType == MmaType::kF64) {
      using MmaF64 = WarpMmaF64<kMmaCountM, kWarpN>;
      MmaF64::AccumulateKTile(
          MmaF64::LoadLeadingFragments(a_address_, b_address_), b_address_,
          accumulators);
    } else {
#pragma unroll(kMmaCountM* kWarpN <= 32 ? 4 : 1)
      for (int byte_offset = 0; byte_offset < kKTileBytes; byte_offset += 32) {
        AccumulateKBlock<kMmaType>(LoadKBlock<kMmaType>(byte_offset),
                                   accumulators);
      }
    }
  }

  // The operand fragments for 32 bytes along K, for types of up to 4 bytes.
  struct KBlock {
    uint4 a[kMmaCountM];
    uint4 b[kWarpN / 16];
  };

  template <MmaType kMmaType>
  __device__ KBlock LoadKBlock(int byte_offset) const {
    // mma.sync takes the two K halves of B in adjacent registers, and the two M
    // halves of A.
    const uint32_t a =
        a_address_ + GetSwizzledOffset(lane_ % 16, lane_ / 16 * 16);
    const uint32_t b =
        b_address_ +
        GetSwizzledOffset(lane_ / 16 * 8 + lane_ % 8, lane_ / 8 % 2 * 16);
    KBlock k_block;
#pragma unroll
    for (int i = 0; i < kMmaCountM; ++i) {
      k_block.a[i] = LoadOperandFragment<kMmaType>(a ^ byte_offset, i);
    }
#pragma unroll
    for (int i = 0; i < kWarpN / 16; ++i) {
      k_block.b[i] = LoadOperandFragment<kMmaType>(b ^ byte_offset, i);
    }
    return k_block;
  }

  template <MmaType kMmaType, typename ElementAccumulator>
  __device__ static void AccumulateKBlock(const KBlock& k_block,
                                          ElementAccumulator* accumulators) {
#pragma unroll
    for (int col = 0; col < kWarpN; col += 8) {
      const uint4 b = k_block.b[col / 16];
#pragma unroll
      for (int mma_m_index = 0; mma_m_index < kMmaCountM; ++mma_m_index) {
        IssueMma<kMmaType>(GetAccumulators(accumulators, mma_m_index, col),
                           k_block.a[mma_m_index],
                           col % 16 == 0 ? uint2{b.x, b.y} : uint2{b.z, b.w});
      }
    }
  }

 private:
  template <typename T>
  __device__ static T LoadFromSmem(uint32_t k_tile_address, int mn_index,
                                   int byte_offset) {
    return GetSmemReference<T>(k_tile_address +
                               GetSwizzledOffset(mn_index, byte_offset));
  }

  // Returns the four accumulators of MMA tile `mma_m_index` at column `col`.
  template <typename ElementAccumulator>
  __device__ static ElementAccumulator* GetAccumulators(
      ElementAccumulator* accumulators, int mma_m_index, int col) {
    return accumulators + (mma_m_index * kWarpN + col) / 2;
  }

  // Loads 16 rows of 32 bytes. `lane_address` is the lane's address in MMA tile
  // 0.
  template <MmaType kMmaType>
  __device__ static uint4 LoadOperandFragment(uint32_t lane_address,
                                              int mma_m_index) {
    const uint4 fragment =
        ptx::LdMatrix(lane_address + mma_m_index * kMmaM * kKTileBytes);
    if constexpr (kMmaType != MmaType::kTF32) return fragment;
    return {ptx::RoundToTF32(fragment.x), ptx::RoundToTF32(fragment.y),
            ptx::RoundToTF32(fragment.z), ptx::RoundToTF32(fragment.w)};
  }

  // Converts bytes 1 and 3 of `fp8x4` to f16, exactly. Moving the bits to the
  // f16 fields divides the value by 256, the difference of the exponent biases.
  __device__ static uint32_t ConvertOddFp8ToF16(uint32_t fp8x4) {
    const uint32_t magnitude = fp8x4 >> 1 & 0x3f803f80;
    const uint32_t is_nan = (magnitude + 0x00800080) & 0x40004000;
    const uint32_t bits = (fp8x4 & 0x80008000) | magnitude | is_nan;
    return CastToUint32(
        __hmul2(reinterpret_cast<const __half2&>(bits), __float2half2_rn(256)));
  }

  // Permutes K, which is valid because A and B use the same permutation.
  __device__ static uint2 ConvertFp8ToF16(uint32_t fp8x4) {
    return {ConvertOddFp8ToF16(fp8x4 << 8), ConvertOddFp8ToF16(fp8x4)};
  }

  template <MmaType kMmaType, typename ElementAccumulator>
  __device__ static void IssueMma(ElementAccumulator* accumulators, uint4 a,
                                  uint2 b) {
    if constexpr (kMmaType == MmaType::kF8) {
      const uint2 x = ConvertFp8ToF16(a.x), y = ConvertFp8ToF16(a.y),
                  z = ConvertFp8ToF16(a.z), w = ConvertFp8ToF16(a.w);
      ptx::Mma<MmaType::kF16>(accumulators, {x.x, y.x, x.y, y.y},
                              ConvertFp8ToF16(b.x));
      ptx::Mma<MmaType::kF16>(accumulators, {z.x, w.x, z.y, w.y},
                              ConvertFp8ToF16(b.y));
    } else {
      ptx::Mma<kMmaType>(accumulators, a, b);
    }
  }

  // Accumulates four K indices with SIMT FMAs.
  __device__ void AccumulateF32Fma(float* accumulators, int byte_offset) const {
    float4 a[2 * kMmaCountM];
#pragma unroll
    for (int i = 0; i < 2 * kMmaCountM; ++i) {
      a[i] = LoadFromSmem<float4>(a_address_, i * 8 + lane_ / 4, byte_offset);
    }
#pragma unroll
    for (int j = 0; j < kWarpN / 4; ++j) {
      const auto b = LoadFromSmem<float4>(
          b_address_, j / 2 * 8 + lane_ % 4 * 2 + j % 2, byte_offset);
#pragma unroll
      for (int i = 0; i < 2 * kMmaCountM; ++i) {
        float& accumulator =
            GetAccumulators(accumulators, i / 2, j / 2 * 8)[i % 2 * 2 + j % 2];
        accumulator = fmaf(a[i].y, b.y, fmaf(a[i].x, b.x, accumulator));
        accumulator = fmaf(a[i].w, b.w, fmaf(a[i].z, b.z, accumulator));
      }
    }
  }

  uint32_t a_address_;
  uint32_t b_address_;
  int lane_;
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_SM80_WARP_MMA_CUH_
