#include "common/tensor/convert.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "common/tensor/element.h"

namespace gemmd {
namespace {

static_assert(std::endian::native == std::endian::little);

Dims UnravelIndex(ElementOffset offset) {
  Dims index(offset.dims.begin(), offset.dims.end());
  for (auto dim = index.rbegin(); dim != index.rend(); ++dim) {
    offset.flat_index /= std::exchange(*dim, offset.flat_index % *dim);
  }
  return index;
}

// Returns whether `source` is in the range of To.
template <typename To, typename From>
bool ConvertElement(From source, To& converted) {
  // Represents every From exactly, which prevents double rounding.
  using Exact =
      std::conditional_t<sizeof(From) < 4 || std::is_same_v<From, float>, float,
                         double>;
  const auto value = static_cast<Exact>(source);
  if constexpr (std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    const double rounded = std::rint(value);
    converted = std::isnan(value) ? To{0}
                                  : static_cast<To>(std::clamp<double>(
                                        rounded, Limits::min(), Limits::max()));
    return converted == rounded;
  } else {
    converted = static_cast<To>(value);
    const bool is_preserved_non_finite =
        std::is_same_v<To, F8E4M3> ? std::isnan(value) : !std::isfinite(value);
    if constexpr (std::is_floating_point_v<To>) {
      return std::isfinite(converted) || is_preserved_non_finite;
    } else {
      return converted.is_finite() || is_preserved_non_finite;
    }
  }
}

// The range check nearly doubles the arithmetic, so the daemon's request path
// omits it.
enum class Overflow : uint8_t { kIgnored, kChecked };

// The following functions return false if kOverflow is kChecked and an element
// is out of range.
template <Overflow kOverflow, typename To, typename From>
bool ConvertElements(const std::byte* input, int64_t count, std::byte* output) {
  int overflow_flags = 0;  // A bool would prevent vectorization.
  for (int64_t i = 0; i < count; ++i) {
    From source;
    To converted;
    std::memcpy(&source, input + i * sizeof(From), sizeof(From));
    overflow_flags |= ConvertElement(source, converted) ? 0 : 1;
    std::memcpy(output + i * sizeof(To), &converted, sizeof(To));
  }
  return kOverflow == Overflow::kIgnored || overflow_flags == 0;
}

template <Overflow kOverflow>
bool DispatchConversion(const TensorView& source, DType dtype,
                        std::byte* output) {
  return VisitElement(source.spec.dtype, [&](auto source_element) {
    return VisitElement(dtype, [&](auto destination_element) {
      return ConvertElements<kOverflow, decltype(destination_element),
                             decltype(source_element)>(
          static_cast<const std::byte*>(source.data),
          GetElementCount(source.spec.dims), output);
    });
  });
}

#ifdef __x86_64__
// Three times as fast as SSE2, which lacks the compare and pack instructions.
template <Overflow kOverflow>
[[gnu::target("avx2"), gnu::flatten]] bool ConvertWithAvx2(
    const TensorView& source, DType dtype, std::byte* output) {
  return DispatchConversion<kOverflow>(source, dtype, output);
}
#endif

template <Overflow kOverflow>
bool ConvertIntoBuffer(const TensorView& source, DType dtype,
                       void* destination) {
  auto* bytes = static_cast<std::byte*>(destination);
  if (source.spec.dtype == dtype) {
    std::copy_n(static_cast<const std::byte*>(source.data),
                GetByteCount(source.spec), bytes);
    return true;
  }
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2"))
    return ConvertWithAvx2<kOverflow>(source, dtype, bytes);
#endif
  return DispatchConversion<kOverflow>(source, dtype, bytes);
}

// Finds the first out-of-range element by binary search. `scratch_buffer` has
// the size of the converted tensor.
absl::Status MakeOutOfRangeError(const TensorView& source, DType dtype,
                                 void* scratch_buffer) {
  const auto slice_elements = [&](int64_t first_index, int64_t count) {
    return TensorView{{source.spec.dtype, {count}},
                      static_cast<const std::byte*>(source.data) +
                          first_index * GetElementSize(source.spec.dtype)};
  };
  int64_t flat_index = 0;
  for (int64_t count = GetElementCount(source.spec.dims); count > 1;
       count -= count / 2) {
    if (ConvertIntoBuffer<Overflow::kChecked>(
            slice_elements(flat_index, count / 2), dtype, scratch_buffer))
      flat_index += count / 2;
  }
  double value = 0;
  ConvertTensor(slice_elements(flat_index, 1), DType::kF64, &value);
  const Dims index = UnravelIndex({source.spec.dims, flat_index});
  return absl::InvalidArgumentError(absl::StrFormat(
      "the value %.10g%s is outside the range of %s; scale or clip the values, "
      "or choose a wider dtype",
      value, index.empty() ? "" : " at " + ToString(index),
      GetDTypeName(dtype)));
}

// Gathers the matrix of the last two dimensions that starts at `input`. The
// copy is tiled, so that a transposed matrix uses all of each cache line it
// loads.
template <size_t kElementBytes>
void GatherMatrix(const StridedView& source, const std::byte* input,
                  std::byte* output) {
  constexpr int64_t kTileExtent = 64;
  const int64_t row_count = source.spec.dims.end()[-2],
                column_count = source.spec.dims.back();
  const int64_t row_stride = source.byte_strides.end()[-2];
  const int64_t column_stride = source.byte_strides.back();
  if (column_stride == kElementBytes) {
    for (int64_t i = 0; i < row_count; ++i) {
      std::memcpy(output + i * column_count * kElementBytes,
                  input + i * row_stride, column_count * kElementBytes);
    }
    return;
  }
  for (int64_t first_row = 0; first_row < row_count; first_row += kTileExtent) {
    for (int64_t first_column = 0; first_column < column_count;
         first_column += kTileExtent) {
      const int64_t tile_row_count =
          std::min(kTileExtent, row_count - first_row);
      const int64_t tile_column_count =
          std::min(kTileExtent, column_count - first_column);
      std::array<std::byte, kElementBytes> tile[kTileExtent][kTileExtent];
      for (int64_t j = 0; j < tile_column_count; ++j) {
        const std::byte* column =
            input + first_row * row_stride + (first_column + j) * column_stride;
#pragma GCC unroll 8
        for (int64_t i = 0; i < tile_row_count; ++i) {
          std::memcpy(&tile[i][j], column + i * row_stride, kElementBytes);
        }
      }
      for (int64_t i = 0; i < tile_row_count; ++i) {
        std::memcpy(output + ((first_row + i) * column_count + first_column) *
                                 kElementBytes,
                    tile[i], tile_column_count * kElementBytes);
      }
    }
  }
}

template <size_t kElementBytes>
void SwapBytes(std::byte* data, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, data + i * kElementBytes, kElementBytes);
    bits = __builtin_bswap64(bits) >> (64 - 8 * kElementBytes);
    std::memcpy(data + i * kElementBytes, &bits, kElementBytes);
  }
}

// Gathers the dimensions from `axis` on. Requires axis + 2 <= rank.
void GatherDimensions(const StridedView& source, size_t axis,
                      const std::byte* input, std::byte* output) {
  const absl::Span<const int64_t> dims = source.spec.dims;
  if (axis + 2 == dims.size()) {
    return VisitElement(source.spec.dtype, [&](auto element) {
      GatherMatrix<sizeof(element)>(source, input, output);
    });
  }
  const int64_t output_stride = GetElementCount(dims.subspan(axis + 1)) *
                                GetElementSize(source.spec.dtype);
  for (int64_t i = 0; i < dims[axis]; ++i) {
    GatherDimensions(source, axis + 1, input + i * source.byte_strides[axis],
                     output + i * output_stride);
  }
}

}  // namespace

absl::Status CheckRoundA(const TensorView& elements, DType dtype,
                         ElementOffset offset) {
  const auto read_bits = [&](int64_t index) {
    int32_t bits = 0;
    std::memcpy(
        &bits,
        static_cast<const std::byte*>(elements.data) + index * sizeof(bits),
        sizeof(bits));
    return bits;
  };
  // Magnitudes order like their bits, and an integer maximum vectorizes.
  constexpr int32_t kMagnitudeMask = 0x7fffffff;
  constexpr int32_t kInfinityBits = 0x7f800000;
  int32_t max_bits = 0;
  const int64_t count = GetElementCount(elements.spec.dims);
  for (int64_t i = 0; i < count; ++i) {
    const int32_t bits = read_bits(i) & kMagnitudeMask;
    max_bits = std::max(max_bits, bits & -int32_t{bits < kInfinityBits});
  }
  double converted = 0;
  if (ConvertIntoBuffer<Overflow::kChecked>({{DType::kF32, {}}, &max_bits},
                                            dtype, &converted)) {
    return absl::OkStatus();
  }
  int64_t index = 0;
  while ((read_bits(index) & kMagnitudeMask) != max_bits) ++index;
  offset.flat_index += index;
  return absl::InvalidArgumentError(absl::StrFormat(
      "a%s is %g, outside the range of %s, to which round_a converts it; "
      "divide a by a constant and multiply alpha by it, or use a wider dtype "
      "for b",
      ToString(UnravelIndex(offset)), std::bit_cast<float>(read_bits(index)),
      GetDTypeName(dtype)));
}

void ConvertTensor(const TensorView& source, DType dtype, void* destination) {
  ConvertIntoBuffer<Overflow::kIgnored>(source, dtype, destination);
}

absl::StatusOr<Tensor> ConvertTensor(const TensorView& source, DType dtype) {
  GEMMD_ASSIGN_OR_RETURN(Tensor result,
                         Tensor::Allocate({dtype, source.spec.dims}));
  if (ConvertIntoBuffer<Overflow::kChecked>(source, dtype, result.data()))
    return result;
  return MakeOutOfRangeError(source, dtype, result.data());
}

void GatherTensor(const StridedView& source, void* destination) {
  if (GetElementCount(source.spec.dims) == 0) return;
  StridedView batched_view = source;
  while (batched_view.spec.dims.size() < 2) {
    batched_view.spec.dims.insert(batched_view.spec.dims.begin(), 1);
    batched_view.byte_strides.insert(batched_view.byte_strides.begin(), 0);
  }
  GatherDimensions(batched_view, 0, static_cast<const std::byte*>(source.data),
                   static_cast<std::byte*>(destination));
  if (source.byte_order == std::endian::little) return;
  VisitElement(source.spec.dtype, [&](auto element) {
    SwapBytes<sizeof(element)>(static_cast<std::byte*>(destination),
                               GetElementCount(source.spec.dims));
  });
}

absl::StatusOr<Tensor> GatherTensor(const StridedView& source) {
  GEMMD_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(source.spec));
  GatherTensor(source, result.data());
  return result;
}

}  // namespace gemmd
