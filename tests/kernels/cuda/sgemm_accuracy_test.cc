#include <cmath>
#include <cstring>

#include "benchmarks/kernels/cublaslt_gemm.h"
#include "gtest/gtest.h"
#include "kernels/cuda/backend.h"
#include "tests/kernels/harness/gemm_testbed.h"

namespace gemmd::cuda {
namespace {

// Returns the relative RMS error of the first 16 x 64 elements of `d`, against
// a float64 reference.
double ComputeRelativeRmsError(const harness::GemmTestbed& testbed,
                               const float* d) {
  const harness::GemmTestCase& test_case = testbed.test_case();
  const int64_t row_count = std::min<int64_t>(test_case.problem_specs[0].m, 16);
  constexpr int kColCount = 64;
  double squared_error_sum = 0;
  double squared_value_sum = 0;
  for (int64_t i = 0; i < row_count * kColCount; ++i) {
    double expected = 0;
    for (int64_t k = 0; k < test_case.k; ++k) {
      expected += testbed.GetMatrices().a->GetElement(i / kColCount, k) *
                  testbed.GetMatrices().b->GetElement(i % kColCount, k);
    }
    squared_error_sum +=
        std::pow(d[i / kColCount * test_case.n + i % kColCount] - expected, 2);
    squared_value_sum += expected * expected;
  }
  return std::sqrt(squared_error_sum / squared_value_sum);
}

void ExpectAsAccurateAsSgemm(Backend& backend, const bench::Shape& shape,
                             harness::Distribution data) {
  const std::unique_ptr<Stream> stream =
      backend.CreateStream(kDefaultWorkspaceBytes).value();
  harness::GemmTestbed testbed(
      backend,
      {.input_type = harness::kF32,
       .n = shape.n,
       .k = shape.k,
       .distribution = data,
       .problem_specs = {{.m = shape.m, .d = {.memory = MemorySpace::kHost}}}});
  ASSERT_EQ(testbed.RunGemm(*stream), absl::OkStatus());
  const Problem problem = testbed.GetBackendProblem();
  auto* d = static_cast<float*>(problem.epilogue.d.data);
  const double gemmd_error = ComputeRelativeRmsError(testbed, d);

  const auto baseline = bench::CublasLtGemm::Create(shape).value();
  std::memset(d, 0, shape.m * shape.n * sizeof(float));
  ASSERT_EQ(baseline.LaunchGemm(baseline.algorithms().at(0),
                                {problem.a.data, problem.b.data, d}, nullptr),
            absl::OkStatus());
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  const double sgemm_error = ComputeRelativeRmsError(testbed, d);

  std::printf("%s: gemmd error %.2g, SGEMM error %.2g\n", shape.csv_row.c_str(),
              gemmd_error, sgemm_error);
  EXPECT_LT(sgemm_error, 1e-5);
  EXPECT_LE(gemmd_error, 1.2 * sgemm_error) << shape.csv_row;
}

TEST(Bf16x3, ErrorIsComparableToCublasSgemm) {
  const auto backend = OpenBackend(0);
  if (!backend.ok()) GTEST_SKIP() << backend.status().message();
  const std::vector<bench::Shape> shapes =
      bench::ParseShapes(
          "large m,f32,1024,1024,4096,0,1,0,1\n"
          "large n,f32,256,8192,1024,0,1,0,1\n"
          "small m,f32,8,1024,4096,0,1,0,1\n"
          "small k,f32,512,512,64,0,1,0,1")
          .value();
  for (const bench::Shape& shape : shapes) {
    ExpectAsAccurateAsSgemm(**backend, shape, harness::Distribution::kNormal);
    ExpectAsAccurateAsSgemm(**backend, shape, harness::Distribution::kPositive);
  }
}

}  // namespace
}  // namespace gemmd::cuda
