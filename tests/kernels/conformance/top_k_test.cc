// Top-k, compared with a full sort of the same backend's complete output rows.

#include <cmath>

#include "absl/functional/function_ref.h"
#include "common/base/status_macros.h"
#include "tests/kernels/conformance/conformance.h"
#include "tests/kernels/harness/reference.h"

namespace gemmd::harness {
namespace {

// `modify_inputs` is applied to both the top-k GEMM and the full GEMM.
absl::Status RunAndVerifyTopK(
    Backend& backend, Stream& stream, GemmTestCase test_case,
    absl::FunctionRef<void(GemmTestbed&)> modify_inputs = [](GemmTestbed&) {}) {
  for (ProblemSpec& spec : test_case.problem_specs) {
    spec.output_dtype =
        test_case.input_type.dtype == DType::kF64 ? DType::kF64 : DType::kF32;
  }
  GemmTestbed top_k_testbed(backend, test_case);
  for (ProblemSpec& spec : test_case.problem_specs) spec.top_k = 0;
  GemmTestbed full_testbed(backend, test_case);
  for (GemmTestbed* testbed : {&full_testbed, &top_k_testbed}) {
    modify_inputs(*testbed);
    GEMMD_RETURN_IF_ERROR(testbed->RunGemm(stream));
  }
  GEMMD_RETURN_IF_ERROR(full_testbed.VerifyOutput());
  for (size_t i = 0; i < test_case.problem_specs.size(); ++i) {
    GEMMD_RETURN_IF_ERROR(
        VerifyTopKOutput(top_k_testbed.GetHostProblem(i), test_case.n,
                         full_testbed.GetHostProblem(i).epilogue.d));
  }
  return HasKernelStage(top_k_testbed, KernelStage::kTopK)
             ? absl::OkStatus()
             : absl::InternalError(
                   "no kernel time was reported for KernelStage::kTopK");
}

// Integer inputs produce many ties; normally distributed inputs produce few.
TEST_P(Conformance, TopKSupportsEveryInputType) {
  for (const InputType input_type : kInputTypes) {
    for (const Distribution distribution :
         {Distribution::kIntegers, Distribution::kNormal}) {
      for (const int64_t m : {2, 70}) {
        const ScaleMode scale_mode = GetElementSize(input_type.dtype) == 1
                                         ? ScaleMode::kPerTensor
                                         : ScaleMode::kNone;
        const GemmTestCase test_case{
            .input_type = input_type,
            .n = 4500,
            .k = 40,
            .distribution = distribution,
            .packing = Packing::kWhole,
            .problem_specs = {{.m = m, .scale_b = scale_mode, .top_k = 10}}};
        ExpectOk(RunAndVerifyTopK(backend(), stream(), test_case), test_case);
      }
    }
  }
}

TEST_P(Conformance, TopKSupportsEveryCount) {
  for (const int64_t n : {1, 7, 1024, 9001}) {
    for (const int top_k : {1, 7, 33, 100, kMaxTopK}) {
      if (top_k > n) continue;
      const GemmTestCase test_case{
          .n = n, .k = 64, .problem_specs = {{.m = 3, .top_k = top_k}}};
      ExpectOk(RunAndVerifyTopK(backend(), stream(), test_case), test_case);
    }
  }
}

TEST_P(Conformance, TopKFollowsEpilogueWithPerProblemCount) {
  for (const int split_k : {1, 4}) {
    const GemmTestCase test_case{
        .n = 3000,
        .k = 520,
        .split_k = split_k,
        .distribution = Distribution::kNormal,
        .problem_specs = {
            {.m = 2, .alpha = -2, .bias = DType::kF32, .top_k = 5},
            {.m = 1, .first_row = 2, .d = {.padding = 3}, .top_k = 300},
            {.m = 9, .d = {.memory = MemorySpace::kHost}, .top_k = 1},
            {.m = 3, .weight_id = 1, .beta = 9, .c = DType::kF32, .top_k = 20},
            {.m = 2,
             .batch_count = 3,
             .weight_id = 2,
             .activation = Activation::kRelu,
             .top_k = kMaxTopK}}};
    ExpectOk(RunAndVerifyTopK(backend(), stream(), test_case), test_case);
  }
}

using ScorePattern = double (*)(int64_t col);
constexpr int64_t kColumnCount = 70'001;
constexpr ScorePattern kScorePatterns[] = {
    [](int64_t col) { return static_cast<double>(col); },
    [](int64_t col) { return static_cast<double>(-col); },
    [](int64_t) { return 1.0; },
    [](int64_t) { return kNaN; },
    [](int64_t col) { return col % 9000 == 1 ? -kInf : kNaN; },
    [](int64_t col) { return col % 3 == 0   ? kNaN
                             : col % 5 == 0 ? kInf
                                            : 0; },
    [](int64_t col) { return col % 2 == 0 ? -0.0 : 0.0; },
    // High scores on both sides of every tile and column chunk boundary.
    [](int64_t col) { return (col + 1) % 64 < 2 ? std::sin(col) + 2 : 0; },
    [](int64_t col) { return col == kColumnCount - 1 ? 1.0 : -1.0; },
};

// With alpha = 0, a row's scores are its row of C.
TEST_P(Conformance, TopKHandlesAdversarialScoresForEveryWorkspaceSize) {
  const auto modify_inputs = [](GemmTestbed& testbed) {
    for (int64_t row = 0; row < testbed.test_case().problem_specs[0].m; ++row) {
      for (int64_t col = 0; col < kColumnCount; ++col) {
        testbed.GetMatrices().c->SetElement(
            row, col, kScorePatterns[row % std::size(kScorePatterns)](col));
      }
    }
  };
  for (const int64_t workspace_bytes : {64 << 20, 4 << 20}) {
    UseStreamWithWorkspace(workspace_bytes);
    for (const int top_k : {10, kMaxTopK}) {
      const GemmTestCase test_case{
          .n = kColumnCount,
          .k = 16,
          .problem_specs = {{.m = 2 * std::ssize(kScorePatterns),
                             .alpha = 0,
                             .beta = 1,
                             .c = DType::kF32,
                             .top_k = top_k}}};
      ExpectOk(RunAndVerifyTopK(backend(), stream(), test_case, modify_inputs),
               test_case);
    }
  }
}

// With A = 0, every row's scores equal the bias, which the in-register top-k
// epilogue supports.
TEST_P(Conformance, TopKHandlesAdversarialScoresWithLargeM) {
  for (const ScorePattern pattern : kScorePatterns) {
    const GemmTestCase test_case{
        .n = 9001,
        .k = 8,
        .problem_specs = {{.m = 130, .bias = DType::kF32, .top_k = 10}}};
    const auto modify_inputs = [&](GemmTestbed& testbed) {
      for (int64_t i = 0; i < test_case.problem_specs[0].m * test_case.k; ++i) {
        testbed.GetMatrices().a->SetElement(i / test_case.k, i % test_case.k,
                                            0);
      }
      for (int64_t col = 0; col < test_case.n; ++col) {
        testbed.GetMatrices().bias->SetElement(
            0, col, pattern(kColumnCount - test_case.n + col));
      }
    };
    ExpectOk(RunAndVerifyTopK(backend(), stream(), test_case, modify_inputs),
             test_case);
  }
}

// With a small candidate capacity, randomly ordered scores allow wide column
// chunks, and increasing scores overflow the candidate list.
TEST_P(Conformance, TopKHandlesRandomAndIncreasingScoresWithLargeN) {
  UseStreamWithWorkspace(4 << 20);
  for (const bool has_increasing_scores : {false, true}) {
    const GemmTestCase test_case{
        .n = 40'003,
        .k = 16,
        .distribution = Distribution::kNormal,
        .problem_specs = {
            {.m = 70, .alpha = 2, .bias = DType::kF32, .top_k = 20}}};
    const auto modify_inputs = [&](GemmTestbed& testbed) {
      for (int64_t col = 0; col < test_case.n && has_increasing_scores; ++col) {
        testbed.GetMatrices().bias->SetElement(0, col,
                                               static_cast<double>(col));
      }
    };
    ExpectOk(RunAndVerifyTopK(backend(), stream(), test_case, modify_inputs),
             test_case);
  }
}

TEST_P(Conformance, TopKSupportsManyProblemsThatShareAWeight) {
  GemmTestCase test_case{
      .n = 9001, .k = 64, .packing = Packing::kWhole, .problem_specs = {}};
  for (int i = 0; i < 150; ++i) {
    test_case.problem_specs.push_back({.first_row = i, .top_k = 1 + i % 12});
  }
  ExpectOk(RunAndVerifyTopK(backend(), stream(), test_case), test_case);
}

TEST_P(Conformance, TopKSupportsMoreRowsThanFitInWorkspace) {
  UseStreamWithWorkspace(4 << 20);
  const GemmTestCase test_case{.n = 2100,
                               .k = 32,
                               .distribution = Distribution::kNormal,
                               .problem_specs = {{.m = 600, .top_k = 100}}};
  ExpectOk(RunAndVerifyTopK(backend(), stream(), test_case), test_case);
}

}  // namespace
}  // namespace gemmd::harness
