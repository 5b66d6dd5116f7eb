#include "kernels/cpu/backend.h"

#include <sched.h>

#include <cmath>
#include <thread>
#include <utility>

#include "gtest/gtest.h"
#include "tests/kernels/cpu/for_each_target.h"
#include "tests/kernels/harness/gemm_testbed.h"

namespace gemmd::cpu {
namespace {

using harness::Distribution;
using harness::GemmTestbed;

// A scalar implementation of AccumulationOrder for one output element.
float ComputeInAccumulationOrder(const GemmTestbed& testbed, int64_t row,
                                 int64_t col, bool has_fma) {
  const AccumulationOrder accumulation_order =
      testbed.test_case().GetAccumulationOrder();
  float total = 0;
  float partition = 0;
  float interval = 0;
  for (int64_t i = 0; i < accumulation_order.k; ++i) {
    const auto a =
        static_cast<float>(testbed.GetMatrices().a->GetElement(row, i));
    const auto b =
        static_cast<float>(testbed.GetMatrices().b->GetElement(col, i));
    interval = has_fma ? std::fma(a, b, interval) : a * b + interval;
    const int64_t partition_k_done = i % accumulation_order.partition_k + 1;
    const bool ends_partition =
        partition_k_done == accumulation_order.partition_k ||
        i + 1 == accumulation_order.k;
    if (ends_partition ||
        partition_k_done % accumulation_order.promotion_interval_k == 0) {
      partition += std::exchange(interval, 0);
    }
    if (ends_partition) total += std::exchange(partition, 0);
  }
  return total;
}

void ExpectMatchesScalarReference(const harness::GemmTestCase& test_case,
                                  int thread_count, bool has_fma) {
  SCOPED_TRACE(DescribeTestCase(test_case) +
               "\nthread_count=" + std::to_string(thread_count));
  const auto backend = OpenBackend(thread_count);
  GemmTestbed testbed(*backend, test_case);
  ASSERT_TRUE(testbed.RunGemm(**backend->CreateStream(1 << 20)).ok());
  for (int64_t i = 0; i < test_case.problem_specs[0].m * test_case.n;
       i += 211) {
    ASSERT_EQ(
        testbed.GetMatrices().d->GetElement(i / test_case.n, i % test_case.n),
        ComputeInAccumulationOrder(testbed, i / test_case.n, i % test_case.n,
                                   has_fma));
  }
}

TEST(CpuBackend, FollowsAccumulationOrderBitwiseForAnyThreadCount) {
  ForEachTarget([](bool has_fma) {
    for (const auto input_type : {harness::kF32, harness::kF16, harness::kF8}) {
      for (const int thread_count : {1, 7}) {  // Serial and parallel split-K.
        ExpectMatchesScalarReference({.input_type = input_type,
                                      .n = 200,
                                      .k = 1111,
                                      .split_k = 2,
                                      .distribution = Distribution::kNormal,
                                      .problem_specs = {{.m = 70}}},
                                     thread_count, has_fma);
      }
    }
  });
}

TEST(CpuBackend, SupportsInt8WithOddKInEveryLayout) {
  ForEachTarget([](bool /*has_fma*/) {
    const auto backend = OpenBackend(1);
    for (const Layout layout : {Layout::kKMajor, Layout::kMNMajor}) {
      for (const int64_t k : {1, 255, 257, 601}) {
        GemmTestbed testbed(*backend,
                            {.input_type = harness::kI8,
                             .n = 67,
                             .k = k,
                             .distribution = Distribution::kNormal,
                             .b = {layout},
                             .problem_specs = {{.m = 35, .a = {layout}}}});
        ASSERT_TRUE(testbed.RunGemm(**backend->CreateStream(0)).ok());
        EXPECT_EQ(testbed.VerifyOutput(), absl::OkStatus())
            << DescribeTestCase(testbed.test_case());
      }
    }
  });
}

// The f32 GEMM leaves accumulators in the workspace that are large when read as
// int32. UBSan detects a signed overflow if the int8 reduction adds them.
TEST(CpuBackend, Int8ReductionToleratesStaleWorkspaceData) {
  const auto backend = OpenBackend(4);
  const auto stream = backend->CreateStream(1 << 20).value();
  for (const auto& [input_type, n] :
       {std::pair(harness::kF32, 64), {harness::kI8, 8}}) {
    GemmTestbed testbed(*backend, {.input_type = input_type,
                                   .n = n,
                                   .k = 8192,
                                   .split_k = 4,
                                   .distribution = Distribution::kNormal,
                                   .problem_specs = {{.m = 4}}});
    ASSERT_TRUE(testbed.RunGemm(*stream).ok());
    EXPECT_EQ(testbed.VerifyOutput(), absl::OkStatus());
  }
}

TEST(CpuBackend, DefaultThreadCountFollowsCpuAffinity) {
  std::jthread([] {
    cpu_set_t cpu_set = {};
    CPU_SET(sched_getcpu(), &cpu_set);
    ASSERT_EQ(sched_setaffinity(0, sizeof(cpu_set), &cpu_set), 0);
    EXPECT_TRUE(OpenBackend()->info().name.starts_with("1 threads"));
  }).join();
}

TEST(CpuBackend, MatchesReferenceOnEveryInstructionSet) {
  ForEachTarget([](bool /*has_fma*/) {
    const auto backend = OpenBackend(1);
    for (const auto input_type : harness::kInputTypes) {
      const DType output_dtype = GetOutputTypes(input_type).back();
      GemmTestbed testbed(*backend,
                          {.input_type = input_type,
                           .n = 91,
                           .k = 300,
                           .distribution = Distribution::kNormal,
                           .problem_specs = {{.m = 20,
                                              .a = {Layout::kMNMajor},
                                              .output_dtype = output_dtype,
                                              .bias = output_dtype}}});
      ASSERT_TRUE(testbed.RunGemm(**backend->CreateStream(0)).ok());
      EXPECT_EQ(testbed.VerifyOutput(), absl::OkStatus())
          << DescribeTestCase(testbed.test_case());
    }
  });
}

}  // namespace
}  // namespace gemmd::cpu
