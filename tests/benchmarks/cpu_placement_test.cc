#include "benchmarks/service/cpu_placement.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace gemmd::bench {
namespace {

using ::testing::ElementsAre;

TEST(PartitionCpus, AssignsHardwareThreadsOfOneCoreToOneSide) {
  const CpuPlacement placement =
      PartitionCpus({{2, 2}, {3, 3}, {10, 2}, {11, 3}});
  EXPECT_THAT(placement.client_cpus, ElementsAre(2, 10));
  EXPECT_THAT(placement.server_cpus, ElementsAre(3, 11));
}

TEST(PartitionCpus, SharesFewerThanFourCpus) {
  const CpuPlacement placement = PartitionCpus({{0, 0}, {1, 1}, {5, 5}});
  EXPECT_THAT(placement.client_cpus, ElementsAre(0, 1, 5));
  EXPECT_THAT(placement.server_cpus, ElementsAre(0, 1, 5));
}

}  // namespace
}  // namespace gemmd::bench
