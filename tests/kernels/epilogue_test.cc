#include "kernels/epilogue.h"

#include <bit>
#include <cmath>

#include "gtest/gtest.h"

namespace gemmd {
namespace {

TEST(ComputeLinearCombination, AppliesEveryScaleAndAddend) {
  EXPECT_EQ(ComputeLinearCombination(2.0F, {.alpha = 3,
                                            .scale_a = 5,
                                            .scale_b = 7,
                                            .beta = 100,
                                            .c = 10,
                                            .bias = 0.5}),
            1210.5F);
}

TEST(ComputeLinearCombination, DefaultValuesAreExactIdentities) {
  for (const float accumulator : {0.0F, -0.0F, 1e-45F, -3e38F, INFINITY}) {
    EXPECT_EQ(
        std::bit_cast<uint32_t>(ComputeLinearCombination(accumulator, {})),
        std::bit_cast<uint32_t>(accumulator));
  }
}

TEST(ComputeLinearCombination, IgnoresNaNAccumulatorWhenAlphaIsZero) {
  EXPECT_EQ(ComputeLinearCombination(NAN, {.alpha = 0, .bias = 4}), 4);
}

TEST(ApplyActivation, MatchesDefinitionsAndPropagatesNaN) {
  const struct {
    Activation activation;
    double expected_at_minus_one;
    double expected_at_two;
  } kTestCases[] = {
      {Activation::kNone, -1, 2},
      {Activation::kRelu, 0, 2},
      {Activation::kGelu, -0.158655254, 1.954499736},
      {Activation::kGeluTanh, -0.158808009, 1.954597694},
      {Activation::kSilu, -0.268941421, 1.761594156},
  };
  for (const auto& test_case : kTestCases) {
    EXPECT_NEAR(ApplyActivation(test_case.activation, -1.0),
                test_case.expected_at_minus_one, 1e-9);
    EXPECT_NEAR(ApplyActivation(test_case.activation, 2.0),
                test_case.expected_at_two, 1e-9);
    EXPECT_TRUE(std::isnan(ApplyActivation(test_case.activation, NAN)));
  }
}

}  // namespace
}  // namespace gemmd
