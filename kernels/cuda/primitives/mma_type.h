// The input and accumulator types of the matrix multiply-accumulate (MMA).

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_MMA_TYPE_H_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_MMA_TYPE_H_

#include <cstdint>

#include "kernels/accumulation_order.h"

namespace gemmd::cuda {

enum class MmaType : uint8_t { kBF16, kF16, kTF32, kF32, kF64, kF8, kI8 };

constexpr MmaType GetMmaType(const AccumulationOrder& accumulation_order) {
  switch (accumulation_order.dtype) {
    case DType::kBF16:
      return MmaType::kBF16;
    case DType::kF16:
      return MmaType::kF16;
    case DType::kF32:
      return accumulation_order.precision == Precision::kTF32 ? MmaType::kTF32
                                                              : MmaType::kF32;
    case DType::kF64:
      return MmaType::kF64;
    case DType::kF8E4M3:
      return MmaType::kF8;
    default:
      return MmaType::kI8;
  }
}

// Returns the accumulator type for operands of `input_dtype`.
constexpr DType GetAccumulatorType(DType input_dtype) {
  if (input_dtype == DType::kI8) return DType::kI32;
  return input_dtype == DType::kF64 ? DType::kF64 : DType::kF32;
}

// The sm90 kernel splits an f32 into this many bf16 terms; see bf16x3.cuh.
inline constexpr int kBf16TermCount = 3;

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_MMA_TYPE_H_
