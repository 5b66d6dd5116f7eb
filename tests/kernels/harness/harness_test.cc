// Verifies that the harness detects a wrong result, which the conformance tests
// depend on.

#include <cmath>
#include <utility>

#include "gtest/gtest.h"
#include "kernels/cpu/backend.h"
#include "tests/kernels/harness/gemm_testbed.h"
#include "tests/kernels/harness/reference.h"

namespace gemmd::harness {
namespace {

class Harness : public testing::Test {
 protected:
  GemmTestbed RunTestCase(const GemmTestCase& test_case) {
    GemmTestbed testbed(*backend_, test_case);
    EXPECT_TRUE(testbed.RunGemm(*stream_).ok());
    return testbed;
  }

 private:
  std::unique_ptr<Backend> backend_ = cpu::OpenBackend(1);
  std::unique_ptr<Stream> stream_ = *backend_->CreateStream(0);
};

TEST_F(Harness, DetectsOneUlpErrorWithIntegerInputs) {
  const GemmTestbed testbed =
      RunTestCase({.n = 5, .k = 300, .problem_specs = {{.m = 4}}});
  ASSERT_TRUE(testbed.VerifyOutput().ok());
  TestMatrix& d = *testbed.GetMatrices().d;

  d.SetElement(2, 3,
               std::nextafterf(static_cast<float>(d.GetElement(2, 3)), 1e9));

  EXPECT_NE(testbed.VerifyOutput().message().find("(2, 3): got"),
            std::string::npos);
}

TEST_F(Harness, SampledCheckDetectsSmallErrorInLastElement) {
  for (const double injected_error : {0.01, std::nan("")}) {
    const GemmTestbed testbed =
        RunTestCase({.input_type = kF32,
                     .n = 500,
                     .k = 1000,
                     .distribution = Distribution::kNormal,
                     .problem_specs = {{.m = 500}}});
    ASSERT_TRUE(testbed.VerifyOutput().ok());
    TestMatrix& d = *testbed.GetMatrices().d;

    d.SetElement(499, 499, d.GetElement(499, 499) + injected_error);

    EXPECT_FALSE(testbed.VerifyOutput().ok());
  }
}

TEST_F(Harness, DetectsMisorderedTopKIndices) {
  const GemmTestbed full_testbed = RunTestCase({.n = 50, .k = 9});
  const GemmTestbed top_k_testbed =
      RunTestCase({.n = 50, .k = 9, .problem_specs = {{.top_k = 2}}});
  const Problem problem = top_k_testbed.GetHostProblem();
  const Output full_output = full_testbed.GetHostProblem().epilogue.d;
  ASSERT_TRUE(VerifyTopKOutput(problem, 50, full_output).ok());

  std::swap(problem.top_k.indices[0], problem.top_k.indices[1]);

  EXPECT_FALSE(VerifyTopKOutput(problem, 50, full_output).ok());
}

TEST(TestMatrix, DetectsMissingAndOutOfBoundsWrites) {
  TestMatrix output({.row_count = 2, .column_count = 1, .padding = 1});
  output.SetElement(0, 0, 1);
  EXPECT_FALSE(output.VerifyWrites().ok());
  output.SetElement(1, 0, 1);
  EXPECT_TRUE(output.VerifyWrites().ok());

  for (const int64_t guard_column : {-1, 1, 3, 4}) {
    TestMatrix matrix = output;
    matrix.SetElement(0, guard_column, 1);
    EXPECT_FALSE(matrix.VerifyWrites().ok()) << guard_column;
  }
}

}  // namespace
}  // namespace gemmd::harness
