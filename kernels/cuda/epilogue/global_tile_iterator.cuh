// Loads and stores fragments of C, D and the other epilogue operands in global
// memory, in any type and at any alignment. Accesses are predicated on the
// column bound. Each mainloop has its own TileLoader for A and B.

#ifndef GEMMD_KERNELS_CUDA_EPILOGUE_GLOBAL_TILE_ITERATOR_CUH_
#define GEMMD_KERNELS_CUDA_EPILOGUE_GLOBAL_TILE_ITERATOR_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "common/base/integer_math.h"
#include "kernels/cuda/epilogue/output_tile_thread_map.h"
#include "kernels/cuda/primitives/fragment.h"
#include "kernels/epilogue.h"

namespace gemmd::cuda {

// Calls `visit` with a value of the element type in which an output of `dtype`
// stores a T.
template <typename T, typename Visitor>
__device__ void VisitStoredType(DType dtype, Visitor visit) {
  if constexpr (!std::is_same_v<T, float>) {
    visit(T{});
  } else if (dtype == DType::kBF16) {
    visit(__nv_bfloat16{});
  } else if (dtype == DType::kF16) {
    visit(__half{});
  } else {
    visit(float{});
  }
}

class GlobalTileIterator {
 public:
  __device__ GlobalTileIterator(FragmentCoord coord, int col_end)
      : coord_(coord), col_end_(col_end) {}

  __device__ int row() const { return coord_.row; }
  __device__ int col(int i) const { return coord_.col + i * coord_.col_stride; }
  __device__ bool IsInBounds(int i) const { return col(i) < col_end_; }

  __device__ void AddRowOffset(int row_count) { coord_.row += row_count; }

  // Returns `default_value` for a null operand and for out-of-bounds columns.
  template <int kElementCount, typename ElementCompute>
  __device__ Fragment<ElementCompute, kElementCount> LoadFragment(
      const EpilogueOperand& operand, ElementCompute default_value) const {
    Fragment<ElementCompute, kElementCount> fragment;
    for (ElementCompute& value : fragment.values) value = default_value;
    if (operand.data == nullptr) return fragment;
    if (operand.dtype == DType::kF32) {
      LoadFragmentAs<float>(operand, fragment);
    } else if (operand.dtype == DType::kBF16) {
      LoadFragmentAs<__nv_bfloat16>(operand, fragment);
    } else if (operand.dtype == DType::kF16) {
      LoadFragmentAs<__half>(operand, fragment);
    } else if constexpr (std::is_same_v<ElementCompute, double>) {
      LoadFragmentAs<double>(operand, fragment);
    }
    return fragment;
  }

  // Rounds to nearest even. `Stored` is the element type of D.
  template <typename Stored, typename T, int kElementCount>
  __device__ void StoreFragment(
      const Output& d, const Fragment<T, kElementCount>& fragment) const {
    Fragment<Stored, kElementCount> rounded;
#pragma unroll
    for (int i = 0; i < kElementCount; ++i) {
      rounded.values[i] = Stored(fragment.values[i]);
    }
    Stored* destination =
        static_cast<Stored*>(d.data) + row() * d.row_stride + col(0);
    using Vector = std::conditional_t<sizeof(rounded) >= 16, uint4, uint2>;
    if (sizeof(rounded) >= sizeof(Vector) && coord_.col_stride == 1 &&
        IsInBounds(kElementCount - 1) &&
        reinterpret_cast<uintptr_t>(destination) % sizeof(Vector) == 0) {
      Vector vectors[CeilDiv(sizeof(rounded), sizeof(Vector))];
      memcpy(vectors, &rounded, sizeof(rounded));
#pragma unroll
      for (int i = 0; i < int{sizeof(vectors) / sizeof(Vector)}; ++i) {
        __stwb(reinterpret_cast<Vector*>(destination) + i, vectors[i]);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kElementCount; ++i) {
      if (IsInBounds(i)) destination[i * coord_.col_stride] = rounded.values[i];
    }
  }

 private:
  template <typename Stored, typename ElementCompute, int kElementCount>
  __device__ void LoadFragmentAs(
      const EpilogueOperand& operand,
      Fragment<ElementCompute, kElementCount>& fragment) const {
    const Stored* source = static_cast<const Stored*>(operand.data) +
                           row() * operand.row_stride +
                           col(0) * operand.col_stride;
    using Widened = std::conditional_t<sizeof(Stored) == 2, float, Stored>;
    const int stride = coord_.col_stride * operand.col_stride;
#pragma unroll
    for (int i = 0; i < kElementCount; ++i) {
      if (IsInBounds(i)) {
        fragment.values[i] = static_cast<Widened>(source[i * stride]);
      }
    }
  }

  FragmentCoord coord_;
  int col_end_;
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_EPILOGUE_GLOBAL_TILE_ITERATOR_CUH_
