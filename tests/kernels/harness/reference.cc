#include "tests/kernels/harness/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/tensor/element.h"
#include "kernels/subproblem.h"
#include "tests/kernels/harness/test_matrix.h"

namespace gemmd::harness {
namespace {

constexpr int kMaxReportedMismatchCount = 6;

// A reference value and the absolute error bound of a correct result.
struct BoundedValue {
  double value = 0;
  double error_bound = 0;
};

// One row of op(A) or one column of op(B).
struct KVector {
  std::vector<double> values;
  bool has_only_small_integers = true;  // Every value is an integer in [-8, 8].
};

KVector LoadKVector(const Operand& operand,
                    const AccumulationOrder& accumulation_order,
                    int64_t mn_index) {
  const int64_t k_stride =
      operand.layout == Layout::kKMajor ? 1 : operand.stride;
  const void* data =
      SliceOperand(operand, accumulation_order.dtype, mn_index).data;
  KVector k_vector{std::vector<double>(accumulation_order.k)};
  VisitElement(accumulation_order.dtype, [&]<typename T>(T) {
    for (int64_t i = 0; i < accumulation_order.k; ++i) {
      k_vector.values[i] =
          static_cast<double>(static_cast<const T*>(data)[i * k_stride]);
    }
  });
  k_vector.has_only_small_integers = std::all_of(
      k_vector.values.begin(), k_vector.values.end(), [](double value) {
        return std::abs(value) <= 8 && value == std::trunc(value);
      });
  return k_vector;
}

// Returns the relative error of one truncating addition. The f64 value is
// doubled to cover the reference's own rounding error.
double GetUnitRoundoff(DType dtype) {
  return dtype == DType::kF64 ? 0x1p-51 : 0x1p-23;
}

// Returns the relative error of one multiplication. tf32 drops 13 bits of each
// factor; for full-precision f32, the GPU splits each factor into three bf16
// terms and omits their smallest products.
double GetMultiplicationError(const AccumulationOrder& accumulation_order) {
  if (accumulation_order.dtype != DType::kF32) return 0;
  return accumulation_order.precision == Precision::kTF32 ? 0x1p-9 : 0x1p-20;
}

// The products of one K tile may be added in any order, so the error of each
// addition is at most unit_roundoff * (|accumulator| + the tile's magnitude).
BoundedValue AccumulateInterval(const AccumulationOrder& accumulation_order,
                                const KVector& a, const KVector& b,
                                Range k_range) {
  const double unit_roundoff = accumulation_order.dtype == DType::kF8E4M3
                                   ? 0x1p-13
                                   : GetUnitRoundoff(accumulation_order.dtype);
  const int64_t tile_k = GetTileK(accumulation_order.dtype);
  BoundedValue interval;
  for (int64_t k_offset = 0; k_offset < k_range.count; k_offset += tile_k) {
    const int64_t k_extent = std::min(tile_k, k_range.count - k_offset);
    double sum = 0;
    double magnitude = 0;
    for (int64_t i = k_range.first + k_offset;
         i < k_range.first + k_offset + k_extent; ++i) {
      sum += a.values[i] * b.values[i];
      magnitude += std::abs(a.values[i] * b.values[i]);
    }
    interval.error_bound +=
        static_cast<double>(k_extent + 1) * unit_roundoff *
            (std::abs(interval.value) + magnitude) +
        GetMultiplicationError(accumulation_order) * magnitude;
    interval.value += sum;
  }
  return interval;
}

BoundedValue ComputeDotProduct(const AccumulationOrder& accumulation_order,
                               const KVector& a, const KVector& b) {
  const auto accumulate = [&](BoundedValue& sum, const BoundedValue& addend) {
    sum.value += addend.value;
    sum.error_bound +=
        addend.error_bound +
        GetUnitRoundoff(accumulation_order.dtype) * std::abs(sum.value);
  };
  const double underflow_error =
      accumulation_order.dtype == DType::kF64 ? 0x1p-1074 : 0x1p-149;
  BoundedValue total{.error_bound = static_cast<double>(accumulation_order.k) *
                                    underflow_error};
  for (int64_t k_begin = 0; k_begin < accumulation_order.k;
       k_begin += accumulation_order.partition_k) {
    const int64_t k_end = std::min(k_begin + accumulation_order.partition_k,
                                   accumulation_order.k);
    BoundedValue partition;
    for (int64_t i = k_begin; i < k_end;
         i += accumulation_order.promotion_interval_k) {
      accumulate(partition,
                 AccumulateInterval(
                     accumulation_order, a, b,
                     {i, std::min(accumulation_order.promotion_interval_k,
                                  k_end - i)}));
    }
    accumulate(total, partition);
  }
  if (accumulation_order.dtype == DType::kI8 ||
      (a.has_only_small_integers && b.has_only_small_integers)) {
    total.error_bound = 0;
  }
  return total;
}

double LoadEpilogueValue(const EpilogueOperand& operand, int64_t row,
                         int64_t col, double default_value) {
  if (operand.data == nullptr) return default_value;
  return LoadElement(operand.data, operand.dtype,
                     row * operand.row_stride + col * operand.col_stride);
}

// 1.2 bounds the derivative of every activation.
BoundedValue ApplyActivation(Activation activation, BoundedValue input,
                             double unit_roundoff) {
  const double x = input.value;
  const double error_bound =
      1.2 * input.error_bound + 8 * unit_roundoff * std::abs(x);
  switch (activation) {
    case Activation::kNone:
      break;
    case Activation::kRelu:
      if (x < -input.error_bound || (x < 0 && std::isinf(x))) return {};
      return {x < 0 ? 0 : x, input.error_bound};
    case Activation::kGelu:
      return {x / 2 * (1 + std::erf(x / std::numbers::sqrt2)), error_bound};
    case Activation::kGeluTanh:
      return {x / 2 *
                  (1 + std::tanh(std::sqrt(2 / std::numbers::pi) *
                                 (x + 0.044715 * x * x * x))),
              error_bound};
    case Activation::kSilu:
      return {x / 2 * (1 + std::tanh(x / 2)), error_bound};
  }
  return input;
}

BoundedValue ApplyEpilogue(const Epilogue& epilogue, BoundedValue accumulator,
                           int64_t row, int64_t col) {
  if (epilogue.d.dtype == DType::kI32) return accumulator;
  if (epilogue.alpha == 0) accumulator = {};
  const double scale = epilogue.alpha *
                       LoadEpilogueValue(epilogue.scale_a, row, col, 1) *
                       LoadEpilogueValue(epilogue.scale_b, row, col, 1);
  const double bias = LoadEpilogueValue(epilogue.bias, row, col, 0);
  const double c =
      epilogue.beta == 0
          ? 0
          : epilogue.beta * LoadEpilogueValue(epilogue.c, row, col, 0);
  const double product = scale * accumulator.value;
  const double value = product + bias + c;

  const auto is_exact_in_f32 = [](double x) {
    return RoundToDType(DType::kF32, x) == x;
  };
  const bool is_exact =
      accumulator.error_bound == 0 && is_exact_in_f32(accumulator.value) &&
      is_exact_in_f32(epilogue.alpha) && is_exact_in_f32(scale) &&
      is_exact_in_f32(epilogue.beta) && is_exact_in_f32(product + bias) &&
      is_exact_in_f32(value);
  const double unit_roundoff = GetUnitRoundoff(epilogue.d.dtype);
  const double error_bound =
      std::abs(scale) * accumulator.error_bound +
      4 * unit_roundoff * (std::abs(product) + std::abs(bias) + std::abs(c));
  return ApplyActivation(epilogue.activation,
                         {value, is_exact ? 0 : error_bound}, unit_roundoff);
}

bool AreEqualOrBothNaN(double a, double b) {
  return a == b || (std::isnan(a) && std::isnan(b));
}

bool IsWithinBound(double actual, const BoundedValue& expected, DType dtype) {
  if (!std::isfinite(expected.value)) {
    return AreEqualOrBothNaN(actual, expected.value);
  }
  return RoundToDType(dtype, expected.value - expected.error_bound) <= actual &&
         actual <= RoundToDType(dtype, expected.value + expected.error_bound);
}

// Returns about `sample_count` indices below `count`. Their spacing is
// irregular, so that they cover every offset within a tile.
std::vector<int64_t> SampleIndices(int64_t count, int64_t sample_count) {
  sample_count = std::min(std::max<int64_t>(sample_count, 3), count);
  std::vector<int64_t> indices(sample_count);
  for (int64_t i = 1; i < sample_count; ++i) {
    indices[i] = i + 1 == sample_count ? count - 1
                                       : i * count / sample_count +
                                             i * 7919 % (count / sample_count);
  }
  return indices;
}

class MismatchReport {
 public:
  void AddMismatch(const std::string& description) {
    if (++mismatch_count_ <= kMaxReportedMismatchCount) {
      text_ += "\n  " + description;
    }
  }

  absl::Status ToStatus(int64_t checked_count) const {
    if (mismatch_count_ == 0) return absl::OkStatus();
    return absl::InternalError(
        absl::StrFormat("%d of %d checked elements are wrong:%s",
                        mismatch_count_, checked_count, text_));
  }

 private:
  int64_t mismatch_count_ = 0;
  std::string text_;
};

}  // namespace

absl::Status VerifyGemmOutput(const AccumulationOrder& accumulation_order,
                              int64_t n, const Problem& problem,
                              int64_t max_multiply_add_count) {
  if (n == 0 || problem.m == 0) return absl::OkStatus();
  // Verifying one element costs about 64 multiply-adds beyond its dot product.
  const int64_t sample_element_count =
      max_multiply_add_count / (accumulation_order.k + 64);
  const int64_t row_count = problem.batch_count * problem.m;
  const auto sample_extent =
      static_cast<int64_t>(std::sqrt(sample_element_count));
  const auto sampled_columns = SampleIndices(
      n, std::max(sample_extent, sample_element_count / row_count));
  const auto sampled_rows = SampleIndices(
      row_count, sample_element_count / std::ssize(sampled_columns));
  const Output& d = problem.epilogue.d;

  MismatchReport report;
  const void* loaded_b_data = nullptr;
  std::vector<KVector> b(sampled_columns.size());
  for (const int64_t row : sampled_rows) {
    const Problem matrix =
        SliceBatch(problem, accumulation_order.dtype, {row / problem.m, 1});
    const KVector a =
        LoadKVector(matrix.a, accumulation_order, row % problem.m);
    for (size_t j = 0; j < sampled_columns.size(); ++j) {
      if (matrix.b.data != loaded_b_data) {
        b[j] = LoadKVector(matrix.b, accumulation_order, sampled_columns[j]);
      }
      const BoundedValue expected = ApplyEpilogue(
          problem.epilogue, ComputeDotProduct(accumulation_order, a, b[j]), row,
          sampled_columns[j]);
      const double actual =
          LoadElement(d.data, d.dtype, row * d.row_stride + sampled_columns[j]);
      if (IsWithinBound(actual, expected, d.dtype)) continue;
      report.AddMismatch(absl::StrFormat(
          "(%d, %d): got %.10g, expected %.10g +- %.2g", row,
          sampled_columns[j], actual, expected.value, expected.error_bound));
    }
    loaded_b_data = matrix.b.data;
  }
  return report.ToStatus(std::ssize(sampled_rows) *
                         std::ssize(sampled_columns));
}

absl::Status VerifyTopKOutput(const Problem& problem, int64_t n,
                              const Output& full_output) {
  const Output& d = problem.epilogue.d;
  const int64_t row_count = problem.batch_count * problem.m;
  MismatchReport report;
  std::vector<double> scores(n);
  std::vector<int32_t> sorted_columns(n);
  for (int64_t row = 0; row < row_count; ++row) {
    for (int64_t j = 0; j < n; ++j) {
      scores[j] = LoadElement(full_output.data, full_output.dtype,
                              row * full_output.row_stride + j);
    }
    std::iota(sorted_columns.begin(), sorted_columns.end(), 0);
    std::stable_sort(sorted_columns.begin(), sorted_columns.end(),
                     [&](int32_t x, int32_t y) {
                       return !std::isnan(scores[x]) &&
                              !(scores[x] <= scores[y]);
                     });
    for (int rank = 0; rank < problem.top_k.count; ++rank) {
      const int64_t offset = row * d.row_stride + rank;
      const double score = LoadElement(d.data, d.dtype, offset);
      const int32_t col = problem.top_k.indices[offset];
      if (col == sorted_columns[rank] &&
          AreEqualOrBothNaN(score, scores[col])) {
        continue;
      }
      report.AddMismatch(absl::StrFormat(
          "row %d, rank %d: got %.10g at column %d, expected %.10g at "
          "column %d",
          row, rank, score, col, scores[sorted_columns[rank]],
          sorted_columns[rank]));
    }
  }
  return report.ToStatus(row_count * problem.top_k.count);
}

}  // namespace gemmd::harness
