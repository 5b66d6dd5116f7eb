#include "common/tensor/convert.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "gmock/gmock.h"

namespace gemmd {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <typename To, typename From>
std::vector<To> ConvertValues(DType source_dtype,
                              const std::vector<From>& values,
                              DType destination_dtype) {
  std::vector<To> output(values.size());
  ConvertTensor({{source_dtype, {std::ssize(values)}}, values.data()},
                destination_dtype, output.data());
  return output;
}

TEST(GetCheckedByteCount, RejectsOverflowOfAnyPartialProduct) {
  constexpr int64_t kLargeExtent = int64_t{1} << 40;
  EXPECT_EQ(GetCheckedByteCount({DType::kF32, {3, 5}}), 60);
  EXPECT_EQ(GetCheckedByteCount({DType::kF64, {}}), 8);
  EXPECT_EQ(GetCheckedByteCount({DType::kF32, {0, kLargeExtent}}), 0);
  EXPECT_EQ(GetCheckedByteCount({DType::kF32, {0, kLargeExtent, kLargeExtent}}),
            std::nullopt);
  EXPECT_EQ(GetCheckedByteCount({DType::kF32, {-1, -1}}), std::nullopt);
}

TEST(ConvertTensor, RoundsTiesToEven) {
  const std::vector<float> ties = {1 + 0x1p-8F, 1 + 0x3p-8F};
  EXPECT_THAT(ConvertValues<uint16_t>(DType::kF32, ties, DType::kBF16),
              ElementsAre(0x3f80, 0x3f82));
}

TEST(ConvertTensor, RoundsOnceFromWiderThanF32) {
  // Each value is just above a tie; rounding to f32 first would make it a tie.
  const std::vector<double> real = {1 + 0x1p-8 + 0x1p-40};
  EXPECT_THAT(ConvertValues<uint16_t>(DType::kF64, real, DType::kBF16),
              ElementsAre(0x3f81));
  const std::vector<int32_t> integer = {(1 << 30) + (1 << 22) + 1};
  EXPECT_THAT(ConvertValues<uint16_t>(DType::kI32, integer, DType::kBF16),
              ElementsAre(0x4e81));
}

TEST(ConvertTensor, IntegersSaturate) {
  const std::vector<float> values = {2.5, -3.5, 1e10, -INFINITY, NAN};
  EXPECT_THAT(ConvertValues<int8_t>(DType::kF32, values, DType::kI8),
              ElementsAre(2, -4, 127, -128, 0));
  EXPECT_THAT(ConvertValues<int32_t>(DType::kF32, values, DType::kI32),
              ElementsAre(2, -4, INT32_MAX, INT32_MIN, 0));
}

TEST(ConvertTensor, AllocatingOverloadReportsFirstOutOfRangeValue) {
  const struct {
    DType dtype;
    std::vector<double> in_range_values;
    std::vector<double> out_of_range_values;
  } kTestCases[] = {
      {DType::kBF16, {3.39e38, -INFINITY, NAN}, {3.4e38}},
      {DType::kF16, {65519, 1e-30, INFINITY, NAN}, {65520, -1e5}},
      {DType::kF32, {3.4e38, INFINITY, NAN}, {-3.5e38}},
      {DType::kF8E4M3, {464, -448, NAN}, {465, INFINITY}},
      {DType::kI8, {127.4, -128.5}, {127.5, -129, INFINITY, NAN}},
      {DType::kI32, {INT32_MAX, INT32_MIN}, {0x1p31}},
  };
  for (const auto& test_case : kTestCases) {
    std::vector<double> values = test_case.in_range_values;
    values.resize(210);
    const TensorView view = {{DType::kF64, {3, 70}}, values.data()};
    EXPECT_EQ(ConvertTensor(view, test_case.dtype).status(), absl::OkStatus());
    for (const double out_of_range_value : test_case.out_of_range_values) {
      values[70 + 33] = values.back() = out_of_range_value;
      EXPECT_THAT(ConvertTensor(view, test_case.dtype).status().ToString(),
                  HasSubstr(absl::StrFormat(
                      "%.10g at [1, 33] is outside the range of %s",
                      out_of_range_value, GetDTypeName(test_case.dtype))));
    }
  }
}

TEST(ConvertTensor, ReportsOutOfRangeValueAtEveryIndex) {
  for (int64_t count = 1; count < 70; ++count) {
    for (int64_t index = 0; index < count; ++index) {
      std::vector<float> values(count);
      values[index] = 1e5;
      ASSERT_THAT(
          ConvertTensor({{DType::kF32, {count}}, values.data()}, DType::kF16)
              .status()
              .ToString(),
          HasSubstr(absl::StrFormat("100000 at [%d]", index)));
    }
  }
}

// Compares the vectorized loop with its scalar remainder loop.
TEST(ConvertTensor, VectorAndScalarPathsAreBitwiseIdentical) {
  constexpr int64_t kCount = 1 << 14;
  std::vector<uint16_t> random_bits(4 * kCount);
  std::generate(random_bits.begin(), random_bits.end(), std::minstd_rand());
  const auto* input = reinterpret_cast<const std::byte*>(random_bits.data());
  for (const DType source_dtype : kDTypes) {
    for (const DType destination_dtype : kDTypes) {
      std::vector<std::byte> vector_output(kCount *
                                           GetElementSize(destination_dtype)),
          scalar_output = vector_output;
      ConvertTensor({{source_dtype, {kCount}}, input}, destination_dtype,
                    vector_output.data());
      for (int64_t i = 0; i < kCount; ++i) {
        ConvertTensor(
            {{source_dtype, {1}}, input + i * GetElementSize(source_dtype)},
            destination_dtype,
            &scalar_output[i * GetElementSize(destination_dtype)]);
      }
      EXPECT_TRUE(vector_output == scalar_output)
          << GetDTypeName(source_dtype) << " to "
          << GetDTypeName(destination_dtype);
    }
  }
}

TEST(GatherTensor, SupportsArbitraryStrides) {
  constexpr int64_t kRowCount = 67, kColumnCount = 70;
  std::vector<int32_t> source(2 * kRowCount * kColumnCount);
  std::iota(source.begin(), source.end(), 0);
  const struct {
    const char* layout;
    int64_t first_index;
    std::array<int64_t, 3> strides;
  } kTestCases[] = {
      {"contiguous", 0, {kRowCount * kColumnCount, kColumnCount, 1}},
      {"Fortran order", 0, {1, 2, 2 * kRowCount}},
      {"reversed",
       2 * kRowCount * kColumnCount - 1,
       {-kRowCount * kColumnCount, -kColumnCount, -1}},
      {"broadcast", 5, {0, 0, 1}}};
  for (const auto& [layout, first_index, strides] : kTestCases) {
    std::vector<int32_t> output(source.size());
    GatherTensor({{DType::kI32, {2, kRowCount, kColumnCount}},
                  &source[first_index],
                  {4 * strides[0], 4 * strides[1], 4 * strides[2]}},
                 output.data());
    for (int64_t i = 0; i < std::ssize(output); ++i) {
      ASSERT_EQ(output[i], first_index +
                               i / (kRowCount * kColumnCount) * strides[0] +
                               i / kColumnCount % kRowCount * strides[1] +
                               i % kColumnCount * strides[2])
          << layout << " at " << i;
    }
  }
}

TEST(GatherTensor, SwapsBigEndianElements) {
  const std::array<uint8_t, 8> bytes = {0, 0, 1, 2, 3, 4, 5, 6};
  std::array<int32_t, 2> output = {};
  GatherTensor({{DType::kI32, {2}}, bytes.data(), {4}, std::endian::big},
               output.data());
  EXPECT_THAT(output, ElementsAre(0x0102, 0x03040506));
}

}  // namespace
}  // namespace gemmd
