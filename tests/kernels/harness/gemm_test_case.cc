#include "tests/kernels/harness/gemm_test_case.h"

#include <initializer_list>

#include "absl/strings/str_format.h"

namespace gemmd::harness {
namespace {

constexpr size_t kMaxDescribedProblemCount = 8;

const char* GetEnumName(auto value, std::initializer_list<const char*> names) {
  return names.begin()[static_cast<int>(value)];
}

absl::string_view GetOptionalDTypeName(std::optional<DType> dtype) {
  return dtype.has_value() ? GetDTypeName(*dtype) : "-";
}

std::string DescribeStorage(const StorageSpec& storage) {
  return absl::StrFormat(
      "{%s %s padding=%d offset=%d}",
      GetEnumName(storage.layout, {"k-major", "mn-major"}),
      GetEnumName(storage.memory, {"host", "device", "resident"}),
      storage.padding, storage.offset);
}

std::string DescribeProblem(const ProblemSpec& spec) {
  return absl::StrFormat(
      "m=%d batch_count=%d broadcast_operand=%s first_row=%d weight_id=%d "
      "a=%s d=%s output_dtype=%s alpha=%g beta=%g c=%s bias=%s scale_a=%s "
      "scale_b=%s activation=%s top_k=%d",
      spec.m, spec.batch_count,
      GetEnumName(spec.broadcast_operand, {"-", "a", "b"}), spec.first_row,
      spec.weight_id, DescribeStorage(spec.a), DescribeStorage(spec.d),
      GetOptionalDTypeName(spec.output_dtype), spec.alpha, spec.beta,
      GetOptionalDTypeName(spec.c), GetOptionalDTypeName(spec.bias),
      GetEnumName(spec.scale_a, {"-", "per_tensor", "vector"}),
      GetEnumName(spec.scale_b, {"-", "per_tensor", "vector"}),
      GetEnumName(spec.activation, {"-", "relu", "gelu", "gelu_tanh", "silu"}),
      spec.top_k);
}

}  // namespace

std::vector<DType> GetOutputTypes(InputType input_type) {
  switch (input_type.dtype) {
    case DType::kBF16:
    case DType::kF16:
      return {DType::kF32, input_type.dtype};
    case DType::kF8E4M3:
      return {DType::kF32, DType::kBF16, DType::kF16};
    case DType::kI8:
      return {DType::kI32, DType::kF32, DType::kBF16, DType::kF16};
    default:
      return {input_type.dtype};
  }
}

std::string DescribeTestCase(const GemmTestCase& test_case) {
  const AccumulationOrder accumulation_order = test_case.GetAccumulationOrder();
  std::string text = absl::StrFormat(
      "%s n=%d k=%d split_k=%d (partition_count=%d partition_k=%d "
      "promotion_interval_k=%d) distribution=%s b=%s packing=%s "
      "splits_batches=%d, %d problems",
      test_case.input_type.precision == Precision::kTF32
          ? "tf32"
          : GetDTypeName(test_case.input_type.dtype),
      test_case.n, test_case.k, test_case.split_k,
      accumulation_order.partition_count, accumulation_order.partition_k,
      accumulation_order.promotion_interval_k,
      GetEnumName(test_case.distribution, {"integers", "normal", "positive"}),
      DescribeStorage(test_case.b),
      GetEnumName(test_case.packing, {"-", "whole", "per_panel"}),
      test_case.splits_batches, test_case.problem_specs.size());
  for (size_t i = 0;
       i < test_case.problem_specs.size() && i < kMaxDescribedProblemCount;
       ++i) {
    absl::StrAppendFormat(&text, "\n  problem %d: %s", i,
                          DescribeProblem(test_case.problem_specs[i]));
  }
  return text;
}

}  // namespace gemmd::harness
