#include "server/memory_budget.h"

#include <cmath>
#include <random>

#include "gmock/gmock.h"
#include "server/server_config.h"
#include "server/weights/cache/weight_loader.h"

namespace gemmd {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kGiB = 1 << 30;
constexpr int64_t kChartMemoryLimitBytes = 6 * kGiB;

MemoryResources MakeGpuResources(int64_t free_bytes,
                                 int64_t host_bytes = 128 * kGiB) {
  return {{"cuda:0", "", free_bytes, /*is_discrete=*/true}, host_bytes, 5};
}

MemoryResources MakeCpuResources(int64_t host_bytes) {
  return {{"cpu", "", host_bytes}, host_bytes, 3};
}

// Checks that the buffers leave a margin for the process and for CUDA.
void ExpectBudgetFits(const MemoryBudget& budget,
                      const MemoryResources& resources) {
  const int64_t device_bytes =
      budget.cache_bytes + resources.stream_count * budget.workspace_bytes;
  const int64_t host_bytes =
      budget.staging_bytes / 2 * 3 + budget.rpc_buffer_bytes +
      kWeightLoaderCount * GetMaxLoaderStagingBytes(resources.device);
  if (resources.device.is_discrete) {
    EXPECT_LE(device_bytes + budget.staging_bytes + 256 * kMiB,
              resources.device.free_bytes);
    EXPECT_LE(host_bytes + 448 * kMiB, resources.host_bytes);
  } else {
    EXPECT_LE(device_bytes + host_bytes + 64 * kMiB, resources.host_bytes);
  }
  EXPECT_GE(budget.workspace_bytes, 8 * kMiB);
  EXPECT_GE(budget.max_message_bytes, kMinMessageBytes);
  EXPECT_GE(budget.rpc_buffer_bytes, 2 * budget.max_message_bytes);
}

TEST(ComputeMemoryBudget, LargeDevicesGetUnreducedDefaults) {
  MemoryBudget expected = {.staging_bytes = 4 * kGiB,
                           .workspace_bytes = kDefaultWorkspaceBytes,
                           .cache_bytes = 79 * kGiB / 4 * 3,
                           .max_message_bytes = 512 * kMiB,
                           .rpc_buffer_bytes = 2 * kGiB};
  EXPECT_EQ(ComputeMemoryBudget({}, MakeGpuResources(79 * kGiB)).value(),
            expected);
  expected.cache_bytes = 32 * kGiB;
  EXPECT_EQ(ComputeMemoryBudget({}, MakeCpuResources(64 * kGiB)).value(),
            expected);
}

TEST(ComputeMemoryBudget, ChartMemoryLimitSelects2GiBOfStagingOnLargeGpu) {
  const MemoryBudget budget =
      ComputeMemoryBudget({},
                          MakeGpuResources(79 * kGiB, kChartMemoryLimitBytes))
          .value();
  EXPECT_EQ(budget.staging_bytes, 2 * kGiB);
  EXPECT_EQ(budget.max_message_bytes, 512 * kMiB);
  EXPECT_EQ(budget.rpc_buffer_bytes, kGiB);
}

TEST(ComputeMemoryBudget, DefaultsFitSmallGpusAndLeaveOneThirdForCache) {
  for (const int64_t free_bytes :
       {10 * kGiB, 5 * kGiB, 2 * kGiB, 1200 * kMiB}) {
    for (const int64_t host_bytes :
         {128 * kGiB, kChartMemoryLimitBytes, kGiB}) {
      const MemoryResources resources =
          MakeGpuResources(free_bytes, host_bytes);
      const MemoryBudget budget = ComputeMemoryBudget({}, resources).value();
      ExpectBudgetFits(budget, resources);
      EXPECT_GE(budget.cache_bytes, free_bytes / 3);
    }
  }
}

TEST(ComputeMemoryBudget, DefaultsFitCpuMemoryLimits) {
  for (int64_t host_bytes = 256 * kMiB; host_bytes < 64 * kGiB;
       host_bytes *= 2) {
    const MemoryResources resources = MakeCpuResources(host_bytes);
    const MemoryBudget budget = ComputeMemoryBudget({}, resources).value();
    ExpectBudgetFits(budget, resources);
    EXPECT_GE(budget.cache_bytes, host_bytes / 8);
  }
}

TEST(ComputeMemoryBudget, DefaultsAdaptToExplicitSizes) {
  const MemoryResources resources = MakeGpuResources(5 * kGiB);
  for (const DaemonOptions& options :
       {DaemonOptions{.weights = {.cache_bytes = 4608 * kMiB}},
        DaemonOptions{.memory_bytes = 4608 * kMiB}}) {
    const MemoryBudget budget = ComputeMemoryBudget(options, resources).value();
    ExpectBudgetFits(budget, resources);
    EXPECT_EQ(
        options.memory_bytes > 0 ? budget.staging_bytes : budget.cache_bytes,
        4608 * kMiB);
  }
}

TEST(ComputeMemoryBudget, ErrorListsSizesAndFix) {
  EXPECT_THAT(ComputeMemoryBudget({.memory_bytes = 2 * kGiB},
                                  MakeGpuResources(2 * kGiB))
                  .status()
                  .ToString(),
              AllOf(HasSubstr("cuda:0 is 2048 MiB"),
                    HasSubstr("2048 MiB for staging buffer (--memory-bytes)")));
  EXPECT_THAT(
      ComputeMemoryBudget({}, MakeGpuResources(100 * kMiB)).status().ToString(),
      AllOf(HasSubstr("cuda:0 is 100 MiB"), HasSubstr("--device cpu")));
  EXPECT_THAT(ComputeMemoryBudget({.weights = {.cache_bytes = 2 * kGiB}},
                                  MakeCpuResources(kGiB))
                  .status()
                  .ToString(),
              AllOf(HasSubstr("cgroup limit) is 1024 MiB"),
                    HasSubstr("2048 MiB for weight cache")));
}

TEST(ComputeMemoryBudget, RandomInputsFitAndKeepExplicitSizes) {
  std::mt19937 random(1);
  const auto sample_bytes = [&](double min_log2, double max_log2) {
    return static_cast<int64_t>(
        std::exp2(std::uniform_real_distribution(min_log2, max_log2)(random)));
  };
  const auto sample_flag = [&](double max_log2) {
    return random() % 2 == 0 ? 0 : sample_bytes(23, max_log2);
  };
  int success_count = 0;
  for (int iteration = 0; iteration < 2000; ++iteration) {
    SCOPED_TRACE(iteration);
    MemoryResources resources = MakeCpuResources(sample_bytes(26, 38));
    if (iteration % 2 == 0) {
      resources = MakeGpuResources(sample_bytes(26, 38), resources.host_bytes);
    }
    resources.stream_count = 1 + static_cast<int>(random() % 64);
    const DaemonOptions options = {.weights = {.cache_bytes = sample_flag(37)},
                                   .memory_bytes = sample_flag(35),
                                   .max_message_bytes = sample_flag(30)};

    const auto budget = ComputeMemoryBudget(options, resources);

    if (!budget.ok()) {
      // A failure requires that the explicit sizes nearly fill a memory.
      EXPECT_GT(options.weights.cache_bytes + 2 * options.memory_bytes +
                    2 * options.max_message_bytes + 1536 * kMiB,
                std::min(resources.device.free_bytes,
                         resources.host_bytes / 32 * 31));
      continue;
    }
    ++success_count;
    ExpectBudgetFits(*budget, resources);
    for (const auto& [explicit_bytes, actual_bytes] :
         {std::pair(options.weights.cache_bytes, budget->cache_bytes),
          std::pair(options.memory_bytes, budget->staging_bytes),
          std::pair(options.max_message_bytes, budget->max_message_bytes)}) {
      EXPECT_TRUE(explicit_bytes == 0 || explicit_bytes == actual_bytes);
    }
  }
  EXPECT_GT(success_count, 500);
}

TEST(ResolveConfig, DerivesCacheSizeAndThreadCountsFromHostLimits) {
  const ServerConfig config =
      ResolveConfig({}, MakeCpuResources(kGiB).device,
                    {.memory_bytes = kGiB, .core_count = 3})
          .value();
  ExpectBudgetFits(config.memory, MakeCpuResources(kGiB));
  EXPECT_EQ(config.weights.cache_bytes, config.memory.cache_bytes);
  EXPECT_EQ(config.rpc.buffer_bytes, config.memory.rpc_buffer_bytes);
  EXPECT_EQ(config.rpc.queue_count, 3);
}

}  // namespace
}  // namespace gemmd
