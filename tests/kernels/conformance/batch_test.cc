// Grouped and strided batched GEMMs, and problems that exceed the workspace.

#include <deque>

#include "tests/kernels/conformance/conformance.h"

namespace gemmd::harness {
namespace {

// Returns `problem_count` problems that differ in m, data and epilogue. Each
// sequence of `problems_per_weight` adjacent problems shares one B.
std::vector<ProblemSpec> MakeRaggedProblems(InputType input_type,
                                            int problem_count,
                                            int problems_per_weight) {
  constexpr int64_t kRowCounts[] = {1, 3, 1, 17, 2, 1, 70, 8, 1, 131, 5};
  const std::vector<DType> output_dtypes = GetOutputTypes(input_type);
  std::vector<ProblemSpec> problem_specs;
  for (int i = 0; i < problem_count; ++i) {
    ProblemSpec spec{
        .m = kRowCounts[i % std::size(kRowCounts)],
        .first_row = int64_t{1000} * i,
        .weight_id = i / problems_per_weight,
        .a = {.memory = i % 7 == 6 ? MemorySpace::kHost : MemorySpace::kDevice},
        .output_dtype = output_dtypes[i % output_dtypes.size()]};
    if (spec.output_dtype != DType::kI32) {
      spec.alpha = 1.0 / (1 << i % 3);
      spec.beta = i % 4 == 1 ? 2 : 0;
      if (i % 4 == 1) spec.c = spec.output_dtype;
      if (i % 3 == 2) spec.bias = spec.output_dtype;
      if (i % 5 == 3) spec.activation = Activation::kRelu;
    }
    problem_specs.push_back(spec);
  }
  return problem_specs;
}

TEST_P(Conformance, ConcatenatesProblemsThatShareAWeight) {
  for (const InputType input_type : kInputTypes) {
    for (const int problem_count : {3, 23}) {
      for (const int split_k : {1, 3}) {
        RunAndVerify({.input_type = input_type,
                      .n = 200,
                      .k = 520,
                      .split_k = split_k,
                      .packing = Packing::kWhole,
                      .problem_specs = MakeRaggedProblems(
                          input_type, problem_count, problem_count)});
      }
    }
  }
}

TEST_P(Conformance, RunsGroupedGemmWithSeveralWeights) {
  for (const InputType input_type : kInputTypes) {
    for (const int problems_per_weight : {1, 3}) {
      for (const Packing packing : {Packing::kNone, Packing::kWhole}) {
        RunAndVerify({.input_type = input_type,
                      .n = 136,
                      .k = 392,
                      .split_k = problems_per_weight,
                      .packing = packing,
                      .problem_specs = MakeRaggedProblems(
                          input_type, 13, problems_per_weight)});
      }
    }
  }
}

TEST_P(Conformance, RunsGroupedGemmWithMixedLayouts) {
  const StorageSpec transposed{Layout::kMNMajor};
  RunAndVerify({.n = 72,
                .k = 200,
                .problem_specs = {
                    {.m = 8},
                    {.m = 16, .first_row = 8, .a = transposed},
                    {.m = 3, .first_row = 24, .a = {.offset = 1}},
                    {.m = 5, .batch_count = 3, .weight_id = 1, .a = transposed},
                    {.m = 4,
                     .batch_count = 2,
                     .broadcast_operand = BroadcastOperand::kB}}});
}

TEST_P(Conformance, RunsStridedBatchedGemm) {
  for (const InputType input_type : kInputTypes) {
    const DType output_dtype = GetOutputTypes(input_type).back();
    for (const BroadcastOperand broadcast_operand :
         {BroadcastOperand::kNone, BroadcastOperand::kA,
          BroadcastOperand::kB}) {
      for (const int64_t m : {1, 19, 144}) {
        const Layout layout = m == 19 ? Layout::kMNMajor : Layout::kKMajor;
        RunAndVerify({.input_type = input_type,
                      .n = 80,
                      .k = 272,
                      .split_k = m == 1 ? 2 : 1,
                      .b = {layout},
                      .problem_specs = {{.m = m,
                                         .batch_count = 5,
                                         .broadcast_operand = broadcast_operand,
                                         .a = {layout},
                                         .output_dtype = output_dtype,
                                         .beta = 1,
                                         .c = output_dtype}}});
      }
    }
  }
}

TEST_P(Conformance, OutputIsBitwiseIdenticalWithSmallWorkspace) {
  const StorageSpec unaligned{.memory = MemorySpace::kHost, .offset = 1};
  std::deque<GemmTestbed> testbeds;
  for (const InputType input_type : {kBF16, kF32}) {
    for (GemmTestCase test_case : {
             // Each exceeds the workspace: with its split-K partials, packed
             // rows of A, packed columns of B, or batch count.
             GemmTestCase{.n = 300,
                          .k = 4096,
                          .split_k = 32,
                          .problem_specs = {{.m = 150}}},
             GemmTestCase{.n = 72,
                          .k = 1001,
                          .problem_specs = {{.m = 3000, .a = unaligned}}},
             GemmTestCase{.n = 3000,
                          .k = 1001,
                          .b = unaligned,
                          .problem_specs = {{.m = 20}}},
             GemmTestCase{.n = 99,
                          .k = 333,
                          .problem_specs = {{.m = 30, .batch_count = 90}}},
         }) {
      test_case.input_type = input_type;
      test_case.distribution = Distribution::kNormal;
      test_case.problem_specs[0].bias = DType::kF32;
      RunTestbed(testbeds.emplace_back(backend(), test_case));
    }
  }
  UseStreamWithWorkspace(4 << 20);
  for (const GemmTestbed& large_workspace_testbed : testbeds) {
    GemmTestbed small_workspace_testbed(backend(),
                                        large_workspace_testbed.test_case());
    if (!RunAndVerify(small_workspace_testbed)) continue;
    ExpectOk(VerifyBitwiseEqual(*small_workspace_testbed.GetMatrices().d,
                                *large_workspace_testbed.GetMatrices().d),
             large_workspace_testbed.test_case());
  }
}

TEST_P(Conformance, ReportsGemmAndReductionTimesSeparately) {
  GemmTestbed split_k_testbed(backend(), {.n = 64, .k = 8192, .split_k = 8});
  GemmTestbed unsplit_testbed(backend(), {.n = 64, .k = 8192, .split_k = 1});
  ASSERT_TRUE(RunAndVerify(split_k_testbed) && RunAndVerify(unsplit_testbed));

  EXPECT_TRUE(HasKernelStage(split_k_testbed, KernelStage::kGemm));
  EXPECT_TRUE(HasKernelStage(split_k_testbed, KernelStage::kReduce));
  EXPECT_TRUE(HasKernelStage(unsplit_testbed, KernelStage::kGemm));
  EXPECT_FALSE(HasKernelStage(unsplit_testbed, KernelStage::kReduce));
  for (const KernelTime& kernel_time : split_k_testbed.kernel_times()) {
    EXPECT_EQ(kernel_time.dtype, DType::kBF16) << kernel_time.kernel;
    EXPECT_GE(kernel_time.duration, absl::ZeroDuration()) << kernel_time.kernel;
    EXPECT_LT(kernel_time.duration, absl::Minutes(1)) << kernel_time.kernel;
  }
}

}  // namespace
}  // namespace gemmd::harness
