// The GEMM epilogue, which converts an accumulator to an element of D. The GEMM
// kernels, the split-K reduction and the CPU backend share these functions, so
// they round identically.

#ifndef GEMMD_KERNELS_EPILOGUE_H_
#define GEMMD_KERNELS_EPILOGUE_H_

#include <cmath>
#include <cstdint>

#include "common/tensor/dtype.h"
#include "common/tensor/options.h"
#include "kernels/host_device.h"

namespace gemmd {

// An optional input of the epilogue. Its element for (row, col) is at
// row * row_stride + col * col_stride, so a stride of 0 broadcasts.
struct EpilogueOperand {
  const void* data = nullptr;  // Null when absent.
  int64_t row_stride = 0;
  int32_t col_stride = 0;     // 0 or 1.
  DType dtype = DType::kF32;  // bf16, f16, f32 or f64.

  bool operator==(const EpilogueOperand&) const = default;
};

// The row-major output matrix D. Requires only element alignment.
struct Output {
  void* data = nullptr;
  int64_t row_stride = 0;  // In elements.
  DType dtype = DType::kF32;

  bool operator==(const Output&) const = default;
};

// An int32 D receives the accumulators unmodified, and requires every other
// field to have its default value.
struct Epilogue {
  Output d;
  double alpha = 1;  // If 0, the accumulator is ignored, even if it is NaN.
  double beta = 0;   // If 0, `c` is not read.
  EpilogueOperand c;
  EpilogueOperand bias;     // Per column.
  EpilogueOperand scale_a;  // Per tensor or per row.
  EpilogueOperand scale_b;  // Per tensor or per column.
  Activation activation = Activation::kNone;

  bool operator==(const Epilogue&) const = default;
};

// The epilogue's scalar inputs for one output element. Each default is an exact
// identity, so a code path that omits an operand is bitwise identical to one
// that applies its default.
template <typename Real>
struct EpilogueValues {
  Real alpha = 1;
  Real scale_a = 1;
  Real scale_b = 1;
  Real beta = 0;
  Real c = -Real{0};
  Real bias = -Real{0};
};

template <typename Real>
GEMMD_HOST_DEVICE Real ComputeScale(const EpilogueValues<Real>& values) {
  return values.alpha * values.scale_a * values.scale_b;
}

// Returns alpha * scale_a * scale_b * accumulator + bias + beta * c.
template <typename Real>
GEMMD_HOST_DEVICE Real
ComputeLinearCombination(Real accumulator, const EpilogueValues<Real>& values) {
  const Real effective_accumulator = values.alpha == 0 ? Real{0} : accumulator;
  return std::fma(
      values.beta, values.c,
      std::fma(ComputeScale(values), effective_accumulator, values.bias));
}

// Propagates NaN.
template <typename Real>
GEMMD_HOST_DEVICE Real ApplyActivation(Activation activation, Real x) {
  constexpr Real kSqrtHalf = 0.70710678118654752440;
  constexpr Real kSqrt8OverPi = 1.59576912160573071176;
  constexpr Real kCubicCoefficient = 0.044715;
  switch (activation) {
    case Activation::kNone:
      break;
    case Activation::kRelu:
      return x < 0 ? Real{0} : x;
    case Activation::kGelu:
      return x / 2 * std::erfc(-kSqrtHalf * x);
    case Activation::kGeluTanh:  // (1 + tanh(y)) / 2 is sigmoid(2 * y).
      return x / (1 + std::exp(-kSqrt8OverPi * x *
                               (1 + kCubicCoefficient * x * x)));
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
  }
  return x;
}

}  // namespace gemmd

#endif  // GEMMD_KERNELS_EPILOGUE_H_
