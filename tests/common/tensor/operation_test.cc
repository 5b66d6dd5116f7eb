#include "common/tensor/operation.h"

#include <optional>
#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace gemmd {
namespace {

using enum DType;
using ::testing::HasSubstr;

struct MatmulSpec {
  absl::StatusOr<Operation> ValidateSpec() const {
    const auto get_pointer = [](const auto& spec) {
      return spec ? &*spec : nullptr;
    };
    return ValidateOperation(
        {get_pointer(a), get_pointer(b), get_pointer(c), get_pointer(bias),
         get_pointer(scale_a), get_pointer(scale_b)},
        options);
  }

  std::optional<TensorSpec> a = TensorSpec{kF32, {2, 3}};
  std::optional<TensorSpec> b = TensorSpec{kF32, {3, 5}};
  std::optional<TensorSpec> c, bias, scale_a, scale_b;
  MatmulOptions options;
};

MatmulSpec MakeSpecWithDims(const Dims& a, const Dims& b,
                            const MatmulOptions& options = {}) {
  return {.a = {{kF32, a}}, .b = {{kF32, b}}, .options = options};
}

MatmulSpec MakeSpecWithDTypes(DType a, DType b,
                              const MatmulOptions& options = {}) {
  return {.a = {{a, {2, 3}}}, .b = {{b, {3, 5}}}, .options = options};
}

TEST(ValidateOperation, InfersNumpyShapeAndDocumentedDType) {
  const std::pair<MatmulSpec, const char*> kTestCases[] = {
      {MakeSpecWithDims({3}, {3}), "f32[]"},
      {MakeSpecWithDims({3}, {3, 5}, {.trans_a = true}), "f32[5]"},
      {MakeSpecWithDims({7, 2, 3}, {3}), "f32[7, 2]"},
      {MakeSpecWithDims({3, 2}, {5, 3}, {.trans_a = true, .trans_b = true}),
       "f32[2, 5]"},
      {MakeSpecWithDims({7, 1, 2, 3}, {4, 3, 5}), "f32[7, 4, 2, 5]"},
      {MakeSpecWithDims({3}, {1, 3, 5}), "f32[1, 5]"},
      {MakeSpecWithDims({0, 2, 3}, {1, 3, 5}), "f32[0, 2, 5]"},
      {MakeSpecWithDims({2, 0}, {0, 5}), "f32[2, 5]"},
      {MakeSpecWithDTypes(kBF16, kBF16), "bf16[2, 5]"},
      {MakeSpecWithDTypes(kF16, kF16, {.out_dtype = kF32}), "f32[2, 5]"},
      {MakeSpecWithDTypes(kF64, kF64), "f64[2, 5]"},
      {MakeSpecWithDTypes(kF8E4M3, kF8E4M3), "bf16[2, 5]"},
      {MakeSpecWithDTypes(kI8, kI8), "int32[2, 5]"},
      {MakeSpecWithDTypes(kI8, kI8, {.alpha = 2, .out_dtype = kF16}),
       "f16[2, 5]"},
      {MakeSpecWithDTypes(kF32, kBF16, {.round_a = true}), "f32[2, 5]"},
      {MakeSpecWithDTypes(kBF16, kBF16, {.round_a = true}), "bf16[2, 5]"},
      {MakeSpecWithDTypes(kI8, kI8, {.top_k = 2}), "f32[2, 2]"},
      {MakeSpecWithDTypes(kF64, kF64, {.top_k = 1024}), "f64[2, 5]"},
  };
  for (const auto& [spec, result] : kTestCases) {
    SCOPED_TRACE(ToString(*spec.a) + " * " + ToString(*spec.b));
    const absl::StatusOr<Operation> op = spec.ValidateSpec();
    ASSERT_TRUE(op.ok()) << op.status();
    EXPECT_EQ(ToString(op->result), result);
  }
}

TEST(ValidateOperation, ErrorNamesFieldValueAndFix) {
  constexpr int64_t kLargeExtent = int64_t{1} << 40;
  const TensorSpec int8_a = {kI8, {2, 3}};
  const TensorSpec int8_b = {kI8, {3, 5}};
  const std::pair<MatmulSpec, const char*> kTestCases[] = {
      {{.b = std::nullopt}, "b is missing"},
      {MakeSpecWithDims({}, {3}), "a has no dimensions"},
      {MakeSpecWithDims({2, -3}, {3, 5}), "a is f32[2, -3]"},
      {MakeSpecWithDims({2, 3}, {5, 3}),
       "a [2, 3] has k = 3, but b [5, 3] has k = 5"},
      {MakeSpecWithDims({2, 2, 3}, {3, 3, 5}), "not broadcastable"},
      {MakeSpecWithDims({kLargeExtent, kLargeExtent, 0}, {0, 1}),
       "size overflows"},
      {MakeSpecWithDims({kMaxDimension, 0}, {0, kMaxDimension}),
       "size overflows"},
      {MakeSpecWithDims({1 << 20, 1 << 20, 0}, {0, 1}), "rows or columns"},
      {MakeSpecWithDims({1, 0}, {0, kLargeExtent}), "rows or columns"},
      {MakeSpecWithDims({0, kMaxK + 1}, {kMaxK + 1, 0}), "k is 16777217"},
      {{.a = {{kI8, {1 << 17}}}, .b = {{kI8, {1 << 17}}}},
       "could overflow int32"},
      {MakeSpecWithDTypes(kF32, kBF16), "set round_a"},
      {MakeSpecWithDTypes(kF16, kBF16, {.round_a = true}), "convert a to bf16"},
      {MakeSpecWithDTypes(kF32, kI8, {.round_a = true}), "convert a to int8"},
      {MakeSpecWithDTypes(kI32, kI32), "a is int32"},
      {MakeSpecWithDTypes(kF32, kF32, {.out_dtype = kBF16}),
       "f32 inputs produce f32"},
      {MakeSpecWithDTypes(kF16, kF16, {.out_dtype = kF16, .top_k = 1}),
       "with top_k produce f32"},
      {MakeSpecWithDTypes(kF16, kF16, {.precision = Precision::kTF32}),
       "only to f32"},
      {MakeSpecWithDTypes(kI8, kI8, {.alpha = 2}),
       "alpha is set, but an int32 result"},
      {{.a = int8_a, .b = int8_b, .scale_b = {{kF32, {5}}}}, "set out_dtype"},
      {{.a = int8_a,
        .b = int8_b,
        .scale_a = {{kF32, {5}}},
        .options = {.out_dtype = kF32}},
       "needs 1 value or 2"},
      {{.scale_a = {{kF32, {1}}}}, "use alpha"},
      {{.c = {{kF32, {2, 5}}}}, "c is given without beta"},
      {{.options = {.beta = 1}}, "there is no c"},
      {{.c = {{kF32, {5}}}, .options = {.beta = 1}}, "use bias"},
      {{.bias = {{kF32, {5, 1}}}}, "one value for each column: [5]"},
      {{.bias = {{kF64, {5}}}}, "convert it to f32"},
      {{.options = {.alpha = 1e39}},
       "alpha is 1e+39, outside the range of f32"},
      {{.options = {.beta = -1e39}}, "beta is -1e+39, outside the range"},
      {{.options = {.split_k = -1}}, "split_k is -1"},
      {{.options = {.top_k = 0}}, "top_k is 0"},
      {{.options = {.top_k = 1025}}, "from 1 to 1024"},
      {MakeSpecWithDims({2, 3}, {3}, {.top_k = 1}), "b is the vector"},
  };
  for (const auto& [spec, message] : kTestCases) {
    const absl::Status status = spec.ValidateSpec().status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << message;
    EXPECT_THAT(std::string(status.message()), HasSubstr(message));
  }
}

TEST(ValidateOperation, FoldsBatchIntoMWhenBIsShared) {
  const Operation op = *MakeSpecWithDims({7, 4, 2, 3}, {3, 5}).ValidateSpec();
  EXPECT_EQ(op.m, 56);
  EXPECT_EQ(op.batch.count(), 1);
}

// Returns the index of the operand's matrix for the result's `batch_index`.
int64_t GetMatrixIndex(int64_t batch_index, const Dims& result,
                       const Dims& batch_dims) {
  int64_t matrix_index = 0;
  int64_t stride = 1;
  for (size_t i = 1; i <= batch_dims.size(); ++i) {
    matrix_index += batch_index % batch_dims.end()[-i] * stride;
    stride *= batch_dims.end()[-i];
    batch_index /= result.end()[-i];
  }
  return matrix_index;
}

TEST(Broadcast, RangesMatchNumpyBroadcasting) {
  std::mt19937 random(1);
  for (int iteration = 0; iteration < 300; ++iteration) {
    Dims a, b;
    for (int axis = 0; axis < 4; ++axis) {
      const int64_t count = 1 + random() % 3;
      if (!a.empty() || random() % 2) a.push_back(random() % 3 ? count : 1);
      if (!b.empty() || random() % 2) b.push_back(random() % 3 ? count : 1);
    }
    SCOPED_TRACE(ToString(a) + " with " + ToString(b));
    const Dims result = *Broadcast::GetResultDims(a, b);
    const Broadcast broadcast(a, b);
    ASSERT_EQ(broadcast.count(), GetElementCount(result));
    for (int64_t first_index = 0; first_index < broadcast.count();
         ++first_index) {
      const Broadcast::StridedBatchRange range =
          broadcast.GetRangeFrom(first_index);
      ASSERT_LE(first_index + range.count, broadcast.count());
      for (int64_t i = 0; i < range.count; ++i) {
        ASSERT_EQ(range.a_first_index + i * range.a_batch_stride,
                  GetMatrixIndex(first_index + i, result, a));
        ASSERT_EQ(range.b_first_index + i * range.b_batch_stride,
                  GetMatrixIndex(first_index + i, result, b));
      }
    }
  }
}

}  // namespace
}  // namespace gemmd
