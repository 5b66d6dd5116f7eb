// Classes of defect that other GEMM libraries have shipped. Every GemmTestbed
// also checks guard bytes around each buffer.

#include <algorithm>
#include <thread>
#include <utility>

#include "common/base/status_macros.h"
#include "tests/kernels/conformance/conformance.h"
#include "tests/kernels/harness/reference.h"

namespace gemmd::harness {
namespace {

TEST_P(Conformance, PassesCutlassSplitKCases) {
  constexpr int64_t kShapes[][3] = {{8, 8, 2048},
                                    {8, 8, 2056},
                                    {264, 72, 520},
                                    {264, 520, 120},
                                    {264, 520, 264}};
  for (const auto& shape : kShapes) {
    for (const int split_k : {1, 2, 4, 5, 7}) {
      RunAndVerify(
          {.input_type = kF16,
           .n = shape[1],
           .k = shape[2],
           .split_k = split_k,
           .problem_specs = {
               {.m = shape[0], .alpha = 0.5, .beta = 2, .c = DType::kF32}}});
    }
  }
}

TEST_P(Conformance, PassesCutlassReductionCases) {
  constexpr int64_t kShapes[][2] = {{8, 8}, {136, 72}, {248, 232}};
  for (const auto& shape : kShapes) {
    for (const int partition_count : {1, 3, 4, 5, 11}) {
      RunAndVerify(
          {.input_type = kF16,
           .n = shape[1],
           .k = partition_count * GetTileK(DType::kF16),
           .split_k = partition_count,
           .problem_specs = {{.m = shape[0], .beta = 2, .c = DType::kF32}}});
    }
  }
}

TEST_P(Conformance, StaleNaNInWorkspaceDoesNotAffectOutput) {
  UseStreamWithWorkspace(16 << 20);
  // Fills the workspace with packed operands and split-K partials that are NaN
  // in every floating-point dtype.
  GemmTestbed nan_testbed(backend(),
                          {.n = 512,
                           .k = 4099,
                           .split_k = 64,
                           .problem_specs = {{.m = 100, .a = {.offset = 1}}}});
  for (TestMatrix* matrix :
       {nan_testbed.GetMatrices().a, nan_testbed.GetMatrices().b}) {
    std::fill(matrix->raw_bytes().begin(), matrix->raw_bytes().end(),
              std::byte{0xff});
  }
  for (const InputType input_type : kInputTypes) {
    if (!RunTestbed(nan_testbed)) return;
    for (const int64_t k : {0, 1, 130, 777}) {
      RunAndVerify({.input_type = input_type,
                    .n = 67,
                    .k = k,
                    .split_k = kMaxSplitK,  // Exceeds the K tile count.
                    .problem_specs = {{.m = 5}}});
    }
  }
}

TEST_P(Conformance, SplitKPartialsKeepAccumulatorPrecision) {
  for (const int64_t m : {1, 300}) {
    GemmTestbed testbed(
        backend(), {.n = 8,
                    .k = 128,
                    .split_k = 2,
                    .problem_specs = {{.m = m, .output_dtype = DType::kBF16}}});
    for (int64_t i = 0; i < 128; ++i) {
      testbed.GetMatrices().a->SetElement(0, i, 1);
      testbed.GetMatrices().b->SetElement(0, i,
                                          i == 0    ? 256
                                          : i == 1  ? 1
                                          : i == 64 ? -256
                                                    : 0);
    }
    if (!RunAndVerify(testbed)) continue;
    EXPECT_EQ(testbed.GetMatrices().d->GetElement(0, 0), 1)
        << "257 - 256, at m = " << m;
  }
}

TEST_P(Conformance, TerminatesWithIdleOrPartiallyFilledThreadBlocks) {
  RunAndVerify({.n = 8,
                .k = 8,
                .problem_specs = {{.m = 8, .beta = 1, .c = DType::kF32}}});
  // Odd tile counts along M and along N, for each common tile size.
  for (const int64_t tile_size : {64, 128, 256}) {
    RunAndVerify(
        {.n = 3 * tile_size, .k = 256, .problem_specs = {{.m = tile_size}}});
    RunAndVerify(
        {.n = tile_size, .k = 256, .problem_specs = {{.m = 3 * tile_size}}});
  }
  RunAndVerify({.n = 256 * 13, .k = 128, .problem_specs = {{.m = 128 * 11}}});
}

TEST_P(Conformance, SupportsEveryKTileCount) {
  for (const InputType input_type : {kBF16, kF32, kF8}) {
    for (int64_t k_tile_count = 1; k_tile_count <= 18; ++k_tile_count) {
      for (const int64_t m : {4, 136}) {
        RunAndVerify({.input_type = input_type,
                      .n = 72,
                      .k = k_tile_count * GetTileK(input_type.dtype),
                      .split_k = 1,
                      .problem_specs = {{.m = m}}});
      }
    }
  }
}

TEST_P(Conformance, SupportsProblemsBeyondGridDimensionLimits) {
  for (const bool splits_batches : {false, true}) {
    RunAndVerify({.n = 8,
                  .k = 8,
                  .splits_batches = splits_batches,
                  .problem_specs = {{.m = 1, .batch_count = 65'536 + 3}}});
  }
  constexpr int64_t kLargeExtent = 65'536 * 128 + 9;
  RunAndVerify({.n = kLargeExtent,
                .k = 2,
                .problem_specs = {{.m = 1, .output_dtype = DType::kBF16}}});
  RunAndVerify(
      {.n = 1,
       .k = 2,
       .problem_specs = {{.m = kLargeExtent, .output_dtype = DType::kBF16}}});
}

TEST_P(Conformance, StreamsShareNoScratchMemory) {
  const auto run_repeatedly = [&](int weight_id, absl::Status* result) {
    *result = [&] {
      GEMMD_ASSIGN_OR_RETURN(const auto private_stream,
                             backend().CreateStream(16 << 20));
      GemmTestbed testbed(
          backend(),
          {.n = 64,
           .k = 515,
           .split_k = 4,
           .problem_specs = {
               {.m = 3, .first_row = weight_id, .weight_id = weight_id}}});
      GEMMD_RETURN_IF_ERROR(testbed.RunGemm(*private_stream));
      const TestMatrix first_output = *testbed.GetMatrices().d;
      for (int iteration = 0; iteration < 2000; ++iteration) {
        GEMMD_RETURN_IF_ERROR(testbed.RunGemm(*private_stream));
        GEMMD_RETURN_IF_ERROR(
            VerifyBitwiseEqual(*testbed.GetMatrices().d, first_output));
      }
      return testbed.VerifyOutput();
    }();
  };
  absl::Status results[2];
  std::thread other_thread(run_repeatedly, 1, &results[1]);
  run_repeatedly(0, &results[0]);
  other_thread.join();
  for (const absl::Status& result : results) EXPECT_TRUE(result.ok()) << result;
}

// Each GEMM reads the previous D as its A, with no Synchronize() between them.
TEST_P(Conformance, KernelsOnOneStreamRunInOrder) {
  constexpr int64_t kExtent = 512;
  constexpr int kIterationCount = 200;
  for (const int split_k : {1, 4}) {
    GemmTestbed testbed(
        backend(),
        {.n = kExtent,
         .k = kExtent,
         .split_k = split_k,
         .problem_specs = {{.m = 16, .output_dtype = DType::kBF16}}});
    // B is a permutation matrix that rotates each row of A by one column.
    for (int64_t i = 0; i < kExtent * kExtent; ++i) {
      testbed.GetMatrices().b->SetElement(
          i / kExtent, i % kExtent,
          (i / kExtent + 1) % kExtent == i % kExtent ? 1 : 0);
    }
    if (!RunAndVerify(testbed)) continue;
    Problem problem = testbed.GetBackendProblem();
    for (int iteration = 0; iteration < kIterationCount; ++iteration) {
      void* const previous_a = const_cast<void*>(problem.a.data);
      problem.a.data = std::exchange(problem.epilogue.d.data, previous_a);
      ASSERT_TRUE(stream()
                      .LaunchGemm({testbed.test_case().GetAccumulationOrder(),
                                   kExtent,
                                   {&problem, 1}})
                      .ok());
    }
    TestMatrix& d = *testbed.GetMatrices().d;
    ASSERT_TRUE(stream()
                    .CopyMemory({&d.raw_bytes()[d.origin_offset()],
                                 problem.epilogue.d.data,
                                 16 * kExtent * GetElementSize(DType::kBF16)})
                    .ok());
    ASSERT_TRUE(stream().Synchronize().ok());
    for (int64_t i = 0; i < 16 * kExtent; ++i) {
      ASSERT_EQ(d.GetElement(i / kExtent, i % kExtent),
                testbed.GetMatrices().a->GetElement(
                    i / kExtent, (i + kIterationCount + 1) % kExtent))
          << "element " << i << " with split_k = " << split_k;
    }
  }
}

// Multiplies an `extent` x 64 A by a 64 x `extent` B into a D that stays in
// device memory, and verifies three of its rows.
absl::Status VerifyLargeOutput(Backend& backend, Stream& stream,
                               int64_t extent) {
  GemmTestbed a_testbed(backend,
                        {.n = 1, .k = 64, .problem_specs = {{.m = extent}}});
  GemmTestbed b_testbed(backend,
                        {.n = extent,
                         .k = 64,
                         .problem_specs = {{.output_dtype = DType::kBF16}}});
  GEMMD_RETURN_IF_ERROR(a_testbed.RunGemm(stream));
  GEMMD_RETURN_IF_ERROR(b_testbed.RunGemm(stream));
  const int64_t row_bytes = extent * GetElementSize(DType::kBF16);
  GEMMD_ASSIGN_OR_RETURN(
      const Buffer d,
      backend.AllocateMemory(MemorySpace::kDevice, extent * row_bytes));
  Problem problem = a_testbed.GetBackendProblem();
  problem.b = b_testbed.GetBackendProblem().b;
  problem.epilogue.d = {d.get(), extent, DType::kBF16};
  const AccumulationOrder accumulation_order =
      b_testbed.test_case().GetAccumulationOrder();
  GEMMD_RETURN_IF_ERROR(
      stream.LaunchGemm({accumulation_order, extent, {&problem, 1}}));

  for (const int64_t row : {int64_t{0}, extent / 2 + 1, extent - 1}) {
    Problem row_problem = b_testbed.GetHostProblem();
    row_problem.a = SliceOperand(a_testbed.GetHostProblem().a,
                                 accumulation_order.dtype, row);
    GEMMD_RETURN_IF_ERROR(stream.CopyMemory(
        {row_problem.epilogue.d.data, &d[row * row_bytes], row_bytes}));
    GEMMD_RETURN_IF_ERROR(stream.Synchronize().status());
    GEMMD_RETURN_IF_ERROR(
        VerifyGemmOutput(accumulation_order, extent, row_problem));
  }
  return absl::OkStatus();
}

TEST_P(Conformance, SupportsOffsetsBeyond32Bits) {
  if (!backend().info().is_discrete) {
    GTEST_SKIP() << "needs a GPU: D occupies more than 8 GiB";
  }
  const absl::Status status =
      VerifyLargeOutput(backend(), stream(), 65'536 + 64);
  EXPECT_TRUE(status.ok()) << status;
}

}  // namespace
}  // namespace gemmd::harness
