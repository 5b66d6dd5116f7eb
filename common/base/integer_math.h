// Rounding of non-negative integers.

#ifndef GEMMD_COMMON_BASE_INTEGER_MATH_H_
#define GEMMD_COMMON_BASE_INTEGER_MATH_H_

namespace gemmd {

constexpr auto CeilDiv(auto dividend, auto divisor) {
  return (dividend + divisor - 1) / divisor;
}

constexpr auto RoundUp(auto value, auto multiple) {
  return CeilDiv(value, multiple) * multiple;
}

}  // namespace gemmd

#endif  // GEMMD_COMMON_BASE_INTEGER_MATH_H_
