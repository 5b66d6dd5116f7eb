#include "kernels/cpu/epilogue.h"

#include <algorithm>
#include <cstddef>

#include "common/tensor/element.h"
#include "kernels/cpu/panel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "epilogue.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gemmd::cpu::HWY_NAMESPACE {

// The current row of an EpilogueOperand, converted to Real and broadcast to one
// value per column.
template <typename Real>
class OperandRow {
 public:
  OperandRow(const EpilogueOperand& operand, Real default_value,
             int64_t column_count)
      : operand_(operand), column_count_(column_count) {
    if (operand.data == nullptr) {
      std::fill_n(values_, column_count, default_value);
    }
  }

  // `row` must be 0 in the first call, and increase by 1 in each later call.
  void LoadRow(int64_t row) {
    if (operand_.data == nullptr || (row > 0 && operand_.row_stride == 0)) {
      return;
    }
    const bool is_broadcast = operand_.col_stride == 0;
    WidenSubmatrix(
        {.data = static_cast<const std::byte*>(operand_.data) +
                 row * operand_.row_stride * GetElementSize(operand_.dtype),
         .outer_extent = 1,
         .inner_extent = is_broadcast ? 1 : column_count_,
         .dtype = operand_.dtype},
        WidenParams<Real>{.destination = values_});
    if (is_broadcast) std::fill_n(values_, column_count_, Real{values_[0]});
  }

  Real operator[](int64_t col) const { return values_[col]; }

 private:
  EpilogueOperand operand_;
  int64_t column_count_;
  HWY_ALIGN Real values_[kMaxTileN];
};

template <typename T, typename Real>
void NarrowElements(const Real* HWY_RESTRICT source, int64_t count,
                    T* HWY_RESTRICT destination) {
  for (int64_t i = 0; i < count; ++i) {
    destination[i] = static_cast<T>(source[i]);
  }
}

template <typename Real, typename ElementAccumulator>
void WriteOutputRows(const AccumulatorTile<ElementAccumulator>& tile,
                     const Epilogue& epilogue) {
  constexpr EpilogueValues<Real> kDefaults;
  const int64_t column_count = tile.column_count;
  const auto alpha = static_cast<Real>(epilogue.alpha);
  const auto beta = static_cast<Real>(epilogue.beta);
  OperandRow<Real> scale_a(epilogue.scale_a, kDefaults.scale_a, column_count);
  OperandRow<Real> scale_b(epilogue.scale_b, kDefaults.scale_b, column_count);
  OperandRow<Real> c(beta == 0 ? EpilogueOperand{} : epilogue.c, kDefaults.c,
                     column_count);
  OperandRow<Real> bias(epilogue.bias, kDefaults.bias, column_count);

  HWY_ALIGN Real values[kMaxTileN];
  for (int64_t row = 0; row < tile.row_count; ++row) {
    for (OperandRow<Real>* operand : {&scale_a, &scale_b, &c, &bias}) {
      operand->LoadRow(row);
    }
    for (int64_t first_column = 0; first_column < column_count;
         first_column += kPanelWidth) {
      const ElementAccumulator* panel_row = tile.GetPointer(row, first_column);
      for (int64_t j = first_column;
           j < std::min(first_column + kPanelWidth, column_count); ++j) {
        values[j] = ComputeLinearCombination(
            static_cast<Real>(panel_row[j - first_column]),
            {alpha, scale_a[j], scale_b[j], beta, c[j], bias[j]});
      }
    }
    if (epilogue.activation != Activation::kNone) {
      for (int64_t j = 0; j < column_count; ++j) {
        values[j] = ApplyActivation(epilogue.activation, values[j]);
      }
    }
    const Output& d = epilogue.d;
    VisitElement(d.dtype, [&]<typename T>(T) {
      NarrowElements(values, column_count,
                     static_cast<T*>(d.data) + row * d.row_stride);
    });
  }
}

void ApplyEpilogueF32(const AccumulatorTile<float>& tile,
                      const Epilogue& epilogue) {
  WriteOutputRows<float>(tile, epilogue);
}

void ApplyEpilogueF64(const AccumulatorTile<double>& tile,
                      const Epilogue& epilogue) {
  WriteOutputRows<double>(tile, epilogue);
}

// An int32 D is computed in f64, since f32 has too few significand bits.
void ApplyEpilogueI32(const AccumulatorTile<int32_t>& tile,
                      const Epilogue& epilogue) {
  epilogue.d.dtype == DType::kI32 ? WriteOutputRows<double>(tile, epilogue)
                                  : WriteOutputRows<float>(tile, epilogue);
}

template <typename Real>
void AddElements(const Real* HWY_RESTRICT source, int64_t count,
                 Real* HWY_RESTRICT destination) {
  for (int64_t i = 0; i < count; ++i) destination[i] += source[i];
}

void AddAccumulatorsF32(const float* source, int64_t count,
                        float* destination) {
  AddElements(source, count, destination);
}
void AddAccumulatorsF64(const double* source, int64_t count,
                        double* destination) {
  AddElements(source, count, destination);
}
// Adds as unsigned: the padding columns beyond n hold stale values, whose
// signed sum may overflow.
void AddAccumulatorsI32(const int32_t* source, int64_t count,
                        int32_t* destination) {
  AddElements(reinterpret_cast<const uint32_t*>(source), count,
              reinterpret_cast<uint32_t*>(destination));
}

}  // namespace gemmd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gemmd::cpu {

HWY_EXPORT(AddAccumulatorsF32);
HWY_EXPORT(AddAccumulatorsF64);
HWY_EXPORT(AddAccumulatorsI32);
HWY_EXPORT(ApplyEpilogueF32);
HWY_EXPORT(ApplyEpilogueF64);
HWY_EXPORT(ApplyEpilogueI32);

void AddAccumulators(const float* source, int64_t count, float* destination) {
  HWY_DYNAMIC_DISPATCH(AddAccumulatorsF32)(source, count, destination);
}
void AddAccumulators(const double* source, int64_t count, double* destination) {
  HWY_DYNAMIC_DISPATCH(AddAccumulatorsF64)(source, count, destination);
}
void AddAccumulators(const int32_t* source, int64_t count,
                     int32_t* destination) {
  HWY_DYNAMIC_DISPATCH(AddAccumulatorsI32)(source, count, destination);
}
void ApplyEpilogue(const AccumulatorTile<float>& tile,
                   const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(ApplyEpilogueF32)(tile, epilogue);
}
void ApplyEpilogue(const AccumulatorTile<double>& tile,
                   const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(ApplyEpilogueF64)(tile, epilogue);
}
void ApplyEpilogue(const AccumulatorTile<int32_t>& tile,
                   const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(ApplyEpilogueI32)(tile, epilogue);
}

}  // namespace gemmd::cpu
#endif  // HWY_ONCE
