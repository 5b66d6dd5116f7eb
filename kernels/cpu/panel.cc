#include "kernels/cpu/panel.h"

#include <algorithm>
#include <bit>
#include <type_traits>

#include "common/base/integer_math.h"
#include "common/tensor/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "panel.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gemmd::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <typename Real>
using Tag = hn::CappedTag<Real, 64 / sizeof(Real)>;

template <typename Real>
constexpr int64_t kLaneCount = hn::MaxLanes(Tag<Real>());

// An f32 that converts to float with 10 fraction bits. Ties round away from
// zero, as on the GPU.
struct TF32 {
  explicit operator float() const {
    const uint32_t bits = std::bit_cast<uint32_t>(value);
    return value != value ? value
                          : std::bit_cast<float>((bits + 0x1000) & ~0x1fffU);
  }

  float value;
};

template <typename T>
struct RowMajorView {
  T* GetRow(int64_t row) const { return data + row * stride; }

  T* data;
  int64_t stride;
};

template <typename T, typename Real>
HWY_INLINE void ConvertElements(const T* HWY_RESTRICT source, int64_t count,
                                Real* HWY_RESTRICT destination) {
  int64_t i = 0;
  // f32, f64, bf16 and f16 convert with one instruction per vector. The scalar
  // targets skip this, since there Highway 1.0 converts an f16 Inf to a finite
  // value.
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  const Tag<Real> tag;
  if constexpr (std::is_same_v<T, Real>) {
    for (; i + kLaneCount<Real> <= count; i += kLaneCount<Real>) {
      hn::StoreU(hn::LoadU(tag, source + i), tag, destination + i);
    }
  } else if constexpr (sizeof(T) == 2 && std::is_same_v<Real, float>) {
    using Half = std::conditional_t<std::is_same_v<T, BF16>, hwy::bfloat16_t,
                                    hwy::float16_t>;
    const hn::Rebind<uint16_t, Tag<Real>> bits_tag;
    const hn::Rebind<Half, Tag<Real>> half_tag;
    for (; i + kLaneCount<Real> <= count; i += kLaneCount<Real>) {
      const auto narrow =
          hn::BitCast(half_tag, hn::LoadU(bits_tag, &source[i].bits));
      hn::StoreU(hn::PromoteTo(tag, narrow), tag, destination + i);
    }
  }
#endif
  for (; i < count; ++i) destination[i] = static_cast<Real>(source[i]);
}

// Transposes kLaneCount x kLaneCount elements. Each pass rotates the bits of an
// element's row-major index right by one, so log2(kLaneCount) passes swap the
// row and column indices.
template <typename Real>
HWY_INLINE void TransposeSquare(RowMajorView<const Real> source,
                                RowMajorView<Real> destination) {
#if HWY_TARGET == HWY_SCALAR
  *destination.data = *source.data;
#else
  const Tag<Real> tag;
  constexpr int kTileSize = kLaneCount<Real>;
  hn::Vec<Tag<Real>> rows[kTileSize];
  hn::Vec<Tag<Real>> shuffled_rows[kTileSize];
  for (int j = 0; j < kTileSize; ++j) {
    rows[j] = hn::LoadU(tag, source.GetRow(j));
  }
#pragma GCC unroll 4
  for (int pass_stride = 1; pass_stride < kTileSize; pass_stride *= 2) {
    for (int j = 0; j < kTileSize; j += 2) {
      shuffled_rows[j / 2] = hn::ConcatEven(tag, rows[j + 1], rows[j]);
      shuffled_rows[(kTileSize + j) / 2] =
          hn::ConcatOdd(tag, rows[j + 1], rows[j]);
    }
    for (int j = 0; j < kTileSize; ++j) rows[j] = shuffled_rows[j];
  }
  for (int j = 0; j < kTileSize; ++j) {
    hn::StoreU(rows[j], tag, destination.GetRow(j));
  }
#endif
}

// Transposes `row_count` x `column_count` elements. Requires row_count <=
// kLaneCount.
template <typename Real>
void TransposeRows(RowMajorView<const Real> source, int64_t row_count,
                   int64_t column_count, RowMajorView<Real> destination) {
  int64_t i = 0;
  for (; row_count == kLaneCount<Real> && i + row_count <= column_count;
       i += row_count) {
    TransposeSquare<Real>({source.data + i, source.stride},
                          {destination.GetRow(i), destination.stride});
  }
  for (; i < column_count; ++i) {
    for (int64_t row = 0; row < row_count; ++row) {
      destination.GetRow(i)[row] = source.GetRow(row)[i];
    }
  }
}

// Stores `row_count` rows of `column_count` elements as `params` specifies.
// `convert_row(row_index, destination)` writes one row.
template <typename Real>
HWY_INLINE void StoreRows(int64_t row_count, int64_t column_count,
                          const WidenParams<Real>& params,
                          const auto& convert_row) {
  const RowMajorView<Real> destination{params.destination, params.stride};
  if (!params.transpose) {
    for (int64_t row = 0; row < row_count; ++row) {
      convert_row(row, destination.GetRow(row));
    }
    return;
  }
  HWY_ALIGN Real row_buffer[kLaneCount<Real> * kMaxTransposedLength];
  for (int64_t first_row = 0; first_row < row_count;
       first_row += kLaneCount<Real>) {
    const int64_t block_row_count =
        std::min(kLaneCount<Real>, row_count - first_row);
    for (int64_t i = 0; i < block_row_count; ++i) {
      convert_row(first_row + i, row_buffer + i * column_count);
    }
    TransposeRows<Real>({row_buffer, column_count}, block_row_count,
                        column_count,
                        {destination.data + first_row, destination.stride});
  }
}

template <typename T, typename Real>
void WidenFromType(const SubmatrixView& view, const WidenParams<Real>& params) {
  const RowMajorView<const T> source{reinterpret_cast<const T*>(view.data),
                                     view.stride};
  const int64_t inner_extent = view.inner_extent;
  if constexpr (std::is_same_v<T, Real>) {
    if (params.transpose) {
      for (int64_t first_row = 0; first_row < view.outer_extent;
           first_row += kLaneCount<Real>) {
        TransposeRows<Real>(
            {source.GetRow(first_row), source.stride},
            std::min(kLaneCount<Real>, view.outer_extent - first_row),
            inner_extent, {params.destination + first_row, params.stride});
      }
      return;
    }
  }
  StoreRows(view.outer_extent, inner_extent, params,
            [=](int64_t row, Real* destination) HWY_ATTR {
              ConvertElements(source.GetRow(row), inner_extent, destination);
            });
}

// Packs low[i * kStride] and high[i * kStride] into destination[i] as two
// int16_t.
template <int kStride>
HWY_INLINE void PackInt16Pairs(const int8_t* HWY_RESTRICT low,
                               const int8_t* HWY_RESTRICT high, int64_t count,
                               int32_t* HWY_RESTRICT destination) {
  for (int64_t i = 0; i < count; ++i) {
    destination[i] = (low[i * kStride] & 0xffff) | high[i * kStride] << 16;
  }
}

void WidenI32(const SubmatrixView& view, const WidenParams<int32_t>& params) {
  const RowMajorView<const int8_t> source{
      reinterpret_cast<const int8_t*>(view.data), view.stride};
  const int64_t outer_extent = view.outer_extent;
  const int64_t inner_extent = view.inner_extent;
  static constexpr int8_t kZeros[kMaxTransposedLength] = {};
  const auto pack_within_row = [=](int64_t row_index,
                                   int32_t* destination) HWY_ATTR {
    const int8_t* row = source.GetRow(row_index);
    PackInt16Pairs<2>(row, row + 1, inner_extent / 2, destination);
    PackInt16Pairs<1>(row + inner_extent - 1, kZeros, inner_extent % 2,
                      destination + inner_extent / 2);
  };
  const auto pack_across_rows = [=](int64_t pair_index,
                                    int32_t* destination) HWY_ATTR {
    const int64_t row_index = 2 * pair_index;
    PackInt16Pairs<1>(
        source.GetRow(row_index),
        row_index + 1 < outer_extent ? source.GetRow(row_index + 1) : kZeros,
        inner_extent, destination);
  };
  view.is_k_major ? StoreRows(outer_extent, CeilDiv(inner_extent, 2), params,
                              pack_within_row)
                  : StoreRows(CeilDiv(outer_extent, 2), inner_extent, params,
                              pack_across_rows);
}

template <typename Real>
void WidenFromDType(const SubmatrixView& view,
                    const WidenParams<Real>& params) {
  VisitElement(view.dtype,
               [&]<typename T>(T) { WidenFromType<T>(view, params); });
}

void WidenF32(const SubmatrixView& view, const WidenParams<float>& params) {
  if (view.dtype == DType::kF32 && params.precision == Precision::kTF32) {
    return WidenFromType<TF32>(view, params);
  }
  WidenFromDType(view, params);
}
void WidenF64(const SubmatrixView& view, const WidenParams<double>& params) {
  WidenFromDType(view, params);
}

}  // namespace gemmd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gemmd::cpu {

void PackPanel(const WeightShape& shape, const Operand& b, int64_t panel_index,
               void* packed_weight) {
  const int64_t first_column = panel_index * kPanelWidth;
  const int64_t column_count = std::min(kPanelWidth, shape.n - first_column);
  const SubmatrixView view = GetSubmatrixView(
      b, shape.dtype, {first_column, column_count}, {0, shape.k});
  const bool is_k_major = b.layout == Layout::kKMajor;
  const int64_t n_stride = is_k_major ? view.stride : 1;
  const int64_t k_stride = is_k_major ? 1 : view.stride;
  VisitElement(shape.dtype, [&]<typename T>(T) {
    const T* source = reinterpret_cast<const T*>(view.data);
    T* destination = static_cast<T*>(packed_weight) + first_column * shape.k;
    // Copies one cache line of each column at a time, since columns whose
    // stride is a power of two map to the same cache sets and evict each other.
    constexpr int64_t kCacheLineElementCount = 64 / sizeof(T);
    for (int64_t k_begin = 0; k_begin < shape.k;
         k_begin += kCacheLineElementCount) {
      const int64_t k_end = std::min(k_begin + kCacheLineElementCount, shape.k);
      for (int64_t j = 0; j < kPanelWidth; ++j) {
        for (int64_t i = k_begin; i < k_end; ++i) {
          destination[i * kPanelWidth + j] =
              j < column_count ? source[j * n_stride + i * k_stride] : T{};
        }
      }
    }
  });
}

SubmatrixView GetSubmatrixView(const Operand& operand, DType dtype,
                               Range mn_range, Range k_range) {
  const auto* origin = static_cast<const std::byte*>(
      SliceOperand(operand, dtype, mn_range.first).data);
  if (operand.layout == Layout::kKMajor) {
    return {origin + k_range.first * GetElementSize(dtype),
            mn_range.count,
            k_range.count,
            operand.stride,
            dtype,
            /*is_k_major=*/true};
  }
  const int64_t stride =
      operand.layout == Layout::kPanels ? kPanelWidth : operand.stride;
  return {origin + k_range.first * stride * GetElementSize(dtype),
          k_range.count, mn_range.count, stride, dtype};
}

HWY_EXPORT(WidenF32);
HWY_EXPORT(WidenF64);
HWY_EXPORT(WidenI32);

void WidenSubmatrix(const SubmatrixView& view,
                    const WidenParams<float>& params) {
  HWY_DYNAMIC_DISPATCH(WidenF32)(view, params);
}
void WidenSubmatrix(const SubmatrixView& view,
                    const WidenParams<double>& params) {
  HWY_DYNAMIC_DISPATCH(WidenF64)(view, params);
}
void WidenSubmatrix(const SubmatrixView& view,
                    const WidenParams<int32_t>& params) {
  HWY_DYNAMIC_DISPATCH(WidenI32)(view, params);
}

}  // namespace gemmd::cpu
#endif  // HWY_ONCE
