// The host C++ type of each DType, with its conversions.

#ifndef GEMMD_COMMON_TENSOR_ELEMENT_H_
#define GEMMD_COMMON_TENSOR_ELEMENT_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "common/tensor/dtype.h"

namespace gemmd {

// A floating-point type narrower than f32. A format without infinity (fp8 e4m3)
// encodes finite values with its maximum exponent, and has one NaN per sign.
template <typename Bits, int kFractionBits, bool kHasInfinity>
struct NarrowFloat {
  NarrowFloat() = default;

  // Rounds to nearest even. Overflow gives infinity or, without one, NaN.
  template <typename Real>
    requires std::is_floating_point_v<Real>
  explicit NarrowFloat(Real value) {
    using SourceBits =
        std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
    constexpr int kSourceFractionBits = std::numeric_limits<Real>::digits - 1;
    constexpr int kDiscardedBits = kSourceFractionBits - kFractionBits;
    constexpr SourceBits kRebias =
        SourceBits{std::numeric_limits<Real>::max_exponent - 1 - kExponentBias}
        << kSourceFractionBits;
    constexpr SourceBits kSmallestNormal =
        kRebias + (SourceBits{1} << kSourceFractionBits);
    // The ULP of this value equals the narrow type's smallest subnormal, so
    // adding it rounds the input to a multiple of that subnormal.
    constexpr SourceBits kSubnormalRounder =
        kSmallestNormal + (SourceBits{kDiscardedBits} << kSourceFractionBits);

    const SourceBits source_bits = std::bit_cast<SourceBits>(value);
    const SourceBits magnitude_bits = source_bits & (~SourceBits{0} >> 1);
    const SourceBits rounding_bias =
        (SourceBits{1} << (kDiscardedBits - 1)) - 1;
    const SourceBits normal = (magnitude_bits - kRebias + rounding_bias +
                               ((magnitude_bits >> kDiscardedBits) & 1)) >>
                              kDiscardedBits;
    const SourceBits subnormal =
        std::bit_cast<SourceBits>(std::bit_cast<Real>(magnitude_bits) +
                                  std::bit_cast<Real>(kSubnormalRounder)) -
        kSubnormalRounder;
    const SourceBits finite = magnitude_bits < kSmallestNormal
                                  ? subnormal
                                  : std::min<SourceBits>(normal, kOverflowBits);
    bits = static_cast<Bits>((source_bits != magnitude_bits ? kSignMask : 0) |
                             (value != value ? kSignMask - 1 : finite));
  }

  // The conversion is exact.
  explicit operator float() const {
    constexpr auto kRebias = std::bit_cast<float>((254 - kExponentBias) << 23);
    const uint32_t magnitude_bits = bits & (kSignMask - 1);
    const uint32_t shifted = magnitude_bits << (23 - kFractionBits);
    const float magnitude = magnitude_bits < kOverflowBits
                                ? std::bit_cast<float>(shifted) * kRebias
                                : std::bit_cast<float>(shifted | 0x7f800000);
    return (bits & kSignMask) != 0 ? -magnitude : magnitude;
  }
  explicit operator double() const { return static_cast<float>(*this); }

  bool is_finite() const { return (bits & (kSignMask - 1)) < kOverflowBits; }

  Bits bits;

 private:
  static constexpr uint32_t kSignMask = 1U << (8 * sizeof(Bits) - 1);
  static constexpr int kExponentBias = (kSignMask >> (kFractionBits + 1)) - 1;
  static constexpr uint32_t kOverflowBits =
      kHasInfinity ? kSignMask - (1U << kFractionBits) : kSignMask - 1;
};

using BF16 = NarrowFloat<uint16_t, 7, true>;
using F16 = NarrowFloat<uint16_t, 10, true>;
using F8E4M3 = NarrowFloat<uint8_t, 3, false>;

// Returns `visitor(T{})`, where T is the C++ type of an element of `dtype`.
template <typename Visitor>
auto VisitElement(DType dtype, Visitor visitor) {
  switch (dtype) {
    case DType::kBF16:
      return visitor(BF16{});
    case DType::kF16:
      return visitor(F16{});
    case DType::kF32:
      return visitor(float{});
    case DType::kF64:
      return visitor(double{});
    case DType::kF8E4M3:
      return visitor(F8E4M3{});
    case DType::kI8:
      return visitor(int8_t{});
    case DType::kI32:
      break;
  }
  return visitor(int32_t{});
}

}  // namespace gemmd

#endif  // GEMMD_COMMON_TENSOR_ELEMENT_H_
