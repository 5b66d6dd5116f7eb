#include "kernels/cuda/planner/kernel_config.h"

#include <cmath>
#include <random>

#include "gtest/gtest.h"
#include "kernels/backend.h"
#include "kernels/cuda/planner/sm80_kernel_traits.h"
#include "kernels/cuda/planner/sm90_kernel_traits.h"
#include "tests/kernels/harness/gemm_test_case.h"

namespace gemmd::cuda {
namespace {

constexpr DeviceSpec kH100 = {
    true, 132, 227 * 1024, {0, 0, 132, 129, 120, 115, 120, 105, 120}};
constexpr DeviceSpec kL4 = {false, 58, 99 * 1024};

GemmDescriptor MakeDescriptor(int m, int n, int64_t k,
                              harness::InputType type = harness::kBF16) {
  return {.accumulation_order =
              SelectAccumulationOrder({type.dtype, type.precision, n, k}),
          .m = m,
          .n = n,
          .free_workspace_bytes = kDefaultWorkspaceBytes};
}

GemmDescriptor MakeRandomDescriptor(std::mt19937& random) {
  const auto random_size = [&](double log_max) {
    return static_cast<int>(
        std::exp2(std::uniform_real_distribution<>(0, log_max)(random)));
  };
  const harness::InputType type =
      harness::kInputTypes[random() % std::size(harness::kInputTypes)];
  const int m = random_size(16);
  const int n = random_size(17);
  GemmDescriptor descriptor = MakeDescriptor(m, n, random_size(22), type);
  descriptor.free_workspace_bytes = random_size(29);
  return descriptor;
}

int GetBlockCount(const GemmDescriptor& descriptor,
                  const KernelConfig& config) {
  return MakeBlockSwizzle(descriptor, config).GetClusterCount() *
         config.cluster.area();
}

void ExpectConfigFitsDevice(const GemmDescriptor& descriptor,
                            const KernelConfig& config,
                            const DeviceSpec& device) {
  const int smem_bytes =
      device.uses_sm90_kernel
          ? sm90::KernelTraits(descriptor, config)
                .GetSmemBytes(config.stage_count)
          : sm80::kKernelTraits[sm80::FindTraitsIndex(config.tile)]
                .GetSmemBytes();
  EXPECT_LE(smem_bytes * config.blocks_per_sm, device.max_smem_bytes_per_block);
  EXPECT_GE(config.stage_count, 2);
  if (config.split_count == 1) return;
  EXPECT_EQ(config.split_count, descriptor.accumulation_order.partition_count);
  EXPECT_LE(
      GetElementSize(GetAccumulatorType(descriptor.accumulation_order.dtype)) *
          config.split_count * descriptor.m * GetPartialRowStride(descriptor.n),
      descriptor.free_workspace_bytes);
}

TEST(ListKernelConfigs, ReturnsConfigsThatFitDeviceAndPreservePartitions) {
  std::mt19937 random(1);
  for (int i = 0; i < 300 && !HasFailure(); ++i) {
    const GemmDescriptor descriptor = MakeRandomDescriptor(random);
    SCOPED_TRACE(testing::Message()
                 << descriptor.m << " x " << descriptor.n << " x "
                 << descriptor.accumulation_order.k);
    for (const DeviceSpec& device : {kH100, kL4}) {
      if (SelectKernelFamily(descriptor.accumulation_order, device) ==
          KernelFamily::kSimt) {
        continue;
      }
      const std::vector<KernelConfig> configs =
          ListKernelConfigs(descriptor, device);
      EXPECT_FALSE(configs.empty());
      for (const KernelConfig& config : configs) {
        ExpectConfigFitsDevice(descriptor, config, device);
      }
    }
  }
}

TEST(SelectKernelConfig, OccupiesSmsWithoutSplitKForSmallMAndLargeN) {
  const GemmDescriptor descriptor = MakeDescriptor(3, 5120, 5120);
  const KernelConfig config = SelectKernelConfig(descriptor, kH100);
  EXPECT_EQ(config.split_count, 1);
  EXPECT_GE(GetBlockCount(descriptor, config), kH100.sm_count / 2);
}

TEST(SelectKernelConfig, UsesSplitKForLargeKOnlyWithFewTiles) {
  EXPECT_GT(
      SelectKernelConfig(MakeDescriptor(8, 96, 100'000), kH100).split_count, 1);
  EXPECT_EQ(SelectKernelConfig(MakeDescriptor(50'000, 96, 100'000), kH100)
                .split_count,
            1);
}

TEST(SelectKernelConfig, UsesSplitKForSingleRow) {
  for (const auto& [n, k] : {std::pair{768, 3072}, {384, 4096}, {896, 4864}}) {
    const GemmDescriptor descriptor = MakeDescriptor(1, n, k);
    EXPECT_GT(SelectKernelConfig(descriptor, kH100).split_count, 1)
        << n << " x " << k;
  }
}

TEST(SelectStreamedOperand, ReturnsLargerOperandUnlessLaterWavesReadIt) {
  const auto select_streamed = [](int m, int n) {
    return SelectStreamedOperand(MakeDescriptor(m, n, 4096),
                                 {.tile = {128, 128}}, kH100);
  };
  EXPECT_EQ(select_streamed(100, 50'000), StreamedOperand::kB);
  EXPECT_EQ(select_streamed(50'000, 500), StreamedOperand::kA);
  EXPECT_EQ(select_streamed(9000, 10'000), StreamedOperand::kNone);
  EXPECT_EQ(select_streamed(10'000, 9000), StreamedOperand::kNone);
}

TEST(SelectKernelConfig, UsesLargeTilesForLargeGemm) {
  EXPECT_GE(SelectKernelConfig(MakeDescriptor(10'000, 10'000, 5000), kH100)
                .tile.area(),
            128 * 192);
}

}  // namespace
}  // namespace gemmd::cuda
