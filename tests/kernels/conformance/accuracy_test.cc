// Rounding error, and values at the limits of each dtype's range.

#include <cmath>

#include "tests/kernels/conformance/conformance.h"

namespace gemmd::harness {
namespace {

// Relative RMS errors over the first rows and columns of D.
struct RelativeErrors {
  double gemmd = 0;
  double sgemm = 0;  // Of a sequential f32 FMA loop, as in an SGEMM kernel.
};

RelativeErrors MeasureErrors(const GemmTestbed& testbed, int64_t extent) {
  const GemmTestbed::Matrices& matrices = testbed.GetMatrices();
  RelativeErrors squared_errors;
  double squared_norm = 0;
  for (int64_t row = 0; row < extent; ++row) {
    for (int64_t col = 0; col < extent; ++col) {
      double exact = 0;
      float sgemm = 0;
      for (int64_t i = 0; i < testbed.test_case().k; ++i) {
        const double a = matrices.a->GetElement(row, i);
        const double b = matrices.b->GetElement(col, i);
        exact += a * b;
        sgemm = std::fma(static_cast<float>(a), static_cast<float>(b), sgemm);
      }
      squared_errors.gemmd +=
          std::pow(matrices.d->GetElement(row, col) - exact, 2);
      squared_errors.sgemm += std::pow(sgemm - exact, 2);
      squared_norm += exact * exact;
    }
  }
  return {std::sqrt(squared_errors.gemmd / squared_norm),
          std::sqrt(squared_errors.sgemm / squared_norm)};
}

TEST_P(Conformance, RandomDataMeetsDerivedErrorBound) {
  for (const InputType input_type : kInputTypes) {
    for (const Distribution distribution :
         {Distribution::kNormal, Distribution::kPositive}) {
      for (const int64_t m : {7, 200}) {
        RunAndVerify({.input_type = input_type,
                      .n = 150,
                      .k = m == 7 ? 5000 : 90,
                      .distribution = distribution,
                      .problem_specs = {{.m = m}}});
      }
    }
  }
}

TEST_P(Conformance, F32IsAsAccurateAsSgemm) {
  for (const Distribution distribution :
       {Distribution::kNormal, Distribution::kPositive}) {
    for (const int64_t k : {1024, 4096}) {
      GemmTestbed testbed(backend(), {.input_type = kF32,
                                      .n = 64,
                                      .k = k,
                                      .split_k = 1,
                                      .distribution = distribution,
                                      .problem_specs = {{.m = 32}}});
      if (!RunAndVerify(testbed)) continue;
      const RelativeErrors errors = MeasureErrors(testbed, 24);
      EXPECT_LE(errors.gemmd, 1.2 * errors.sgemm)
          << DescribeTestCase(testbed.test_case());
    }
  }
}

TEST_P(Conformance, TF32KeepsTenFractionBits) {
  GemmTestbed testbed(backend(), {.input_type = kTF32,
                                  .n = 64,
                                  .k = 256,
                                  .distribution = Distribution::kNormal,
                                  .problem_specs = {{.m = 16}}});
  ASSERT_TRUE(RunAndVerify(testbed));
  const double error = MeasureErrors(testbed, 16).gemmd;
  EXPECT_GT(error, 0x1p-14);
  EXPECT_LT(error, 0x1p-10);
}

TEST_P(Conformance, LargeKWithPositiveDataStaysAccurate) {
  const struct {
    InputType input_type;
    double max_error;
  } kTestCases[] = {{kBF16, 1e-4}, {kF16, 1e-4}, {kF8, 2e-3}};
  for (const auto& params : kTestCases) {
    GemmTestbed testbed(backend(), {.input_type = params.input_type,
                                    .n = 8,
                                    .k = 500'000,
                                    .distribution = Distribution::kPositive,
                                    .problem_specs = {{.m = 3}}});
    if (!RunAndVerify(testbed)) continue;
    EXPECT_LT(MeasureErrors(testbed, 2).gemmd, params.max_error)
        << DescribeTestCase(testbed.test_case());
  }
}

TEST_P(Conformance, Int8IsExactAtMaximumK) {
  constexpr int64_t kMaxInt8Extent = (int64_t{1} << 17) - 1;
  GemmTestbed testbed(backend(), {.input_type = kI8,
                                  .n = 3,
                                  .k = kMaxInt8Extent,
                                  .distribution = Distribution::kNormal,
                                  .problem_specs = {{.m = 2}}});
  for (int64_t i = 0; i < kMaxInt8Extent; ++i) {
    testbed.GetMatrices().a->SetElement(0, i, -128);
    testbed.GetMatrices().b->SetElement(0, i, -128);
    testbed.GetMatrices().b->SetElement(1, i, 127);
  }
  ASSERT_TRUE(RunAndVerify(testbed));
  EXPECT_EQ(testbed.GetMatrices().d->GetElement(0, 0),
            128 * 128 * kMaxInt8Extent);
}

// Every odd row and column contains one non-finite value, each at a different K
// index. Outputs in an even row and column must be bitwise unchanged.
TEST_P(Conformance, InfAndNaNAffectOnlyTheirRowOrColumn) {
  constexpr double kNonFiniteValues[] = {kInf, -kInf, kNaN};
  for (const InputType input_type : {kBF16, kF16, kF32, kTF32, kF64, kF8}) {
    for (const int64_t m : {9, 137}) {
      GemmTestbed testbed(backend(), {.input_type = input_type,
                                      .n = 137,
                                      .k = 67,
                                      .distribution = Distribution::kNormal,
                                      .problem_specs = {{.m = m}}});
      if (!RunTestbed(testbed)) continue;
      TestMatrix finite_output = *testbed.GetMatrices().d;
      for (int64_t mn_index = 1; mn_index < 137; mn_index += 2) {
        const double non_finite_value = kNonFiniteValues[mn_index % 3];
        if (mn_index < m) {
          testbed.GetMatrices().a->SetElement(mn_index, mn_index / 2 % 67,
                                              non_finite_value);
        }
        testbed.GetMatrices().b->SetElement(mn_index, mn_index * 5 % 67,
                                            non_finite_value);
      }
      if (!RunAndVerify(testbed)) continue;
      for (int64_t i = 0; i < m * 137; ++i) {
        if (i / 137 % 2 == 0 && i % 137 % 2 == 0) continue;
        finite_output.SetElement(i / 137, i % 137, 0);
        testbed.GetMatrices().d->SetElement(i / 137, i % 137, 0);
      }
      ExpectOk(VerifyBitwiseEqual(*testbed.GetMatrices().d, finite_output),
               testbed.test_case());
    }
  }
}

TEST_P(Conformance, HandlesExtremeAndSubnormalValues) {
  const struct {
    InputType input_type;
    double a;  // `a` and `b` scale positive data whose maximum is 1.
    double b;
  } kTestCases[] = {
      {kF32, std::numeric_limits<float>::max(), 0x1p-100},
      {kF32, 0x1p-100, std::numeric_limits<float>::max()},
      {kF32, 0x1p-120, 0x1p100},  // The low-order bf16 terms are subnormal.
      {kF32, 0x1p100, 0x1p-135},  // Subnormal inputs.
      {kF32, 0x1p-65, 0x1p-65},   // Subnormal results.
      {kF32, 0x1p100, 0x1p100},   // Overflow.
      {kBF16, 0x1p127, 0x1p-120},
      {kF16, 65504, 0x1p-16},
      {kF8, 448, 0x1p-6},
      {kF64, 0x1p1000, 0x1p-1040},
  };
  for (const auto& params : kTestCases) {
    for (const int64_t m : {5, 130}) {
      SCOPED_TRACE(testing::Message()
                   << "a * " << params.a << ", b * " << params.b);
      GemmTestbed testbed(backend(), {.input_type = params.input_type,
                                      .n = 70,
                                      .k = 40,
                                      .distribution = Distribution::kPositive,
                                      .problem_specs = {{.m = m}}});
      const auto scale_matrix = [](TestMatrix& matrix, double factor) {
        for (int64_t mn_index = 0; mn_index < matrix.spec().row_count;
             ++mn_index) {
          for (int64_t i = 0; i < 40; ++i) {
            matrix.SetElement(
                mn_index, i,
                factor *
                    (i == mn_index % 40 ? 1 : matrix.GetElement(mn_index, i)));
          }
        }
      };
      scale_matrix(*testbed.GetMatrices().a, params.a);
      scale_matrix(*testbed.GetMatrices().b, params.b);
      RunAndVerify(testbed);
    }
  }
}

}  // namespace
}  // namespace gemmd::harness
