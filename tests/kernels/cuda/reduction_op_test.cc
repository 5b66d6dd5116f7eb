#include "kernels/cuda/reduction/reduction_op.h"

#include <cmath>
#include <vector>

#include "gtest/gtest.h"

namespace gemmd::cuda {
namespace {

using ScalarFragment = Fragment<float, 1>;

// Accumulates one value per k-tile.
template <int kAccumulatorSetCount>
float AccumulateValues(AccumulationSchedule schedule,
                       const std::vector<float>& values) {
  ScalarFragment total;
  auto next_value = values.begin();
  AccumulateInOrder<kAccumulatorSetCount>(
      schedule, static_cast<int>(values.size()), total,
      [&](ScalarFragment& interval, int k_tile_count) {
        interval = {*next_value++};
        while (--k_tile_count > 0) interval.values[0] += *next_value++;
      });
  EXPECT_EQ(next_value, values.end());
  return total.values[0];
}

TEST(ReductionOpPlus, IdentityPreservesSignOfZero) {
  for (const float zero : {0.0F, -0.0F}) {
    ScalarFragment total;
    ReductionOpPlus::SetIdentity(total);
    ReductionOpPlus::Accumulate(total, ScalarFragment{zero});
    EXPECT_EQ(std::signbit(total.values[0]), std::signbit(zero));
  }
}

// 2^24 + 1 rounds to 2^24, so each grouping gives a different sum.
TEST(AccumulateInOrder, GroupsKTilesBySchedule) {
  constexpr float kTwoPow24 = 0x1p24F;
  const std::vector<float> values = {kTwoPow24, 1, 1, 1, 1, 1, 1};

  EXPECT_EQ(AccumulateValues<1>({7, 1}, values), kTwoPow24);
  EXPECT_EQ(AccumulateValues<2>({1, 7}, values), kTwoPow24);
  EXPECT_EQ(AccumulateValues<2>({5, 1}, values), kTwoPow24 + 2);
  EXPECT_EQ(AccumulateValues<3>({1, 3}, values), kTwoPow24 + 4);
}

TEST(AccumulateInOrder, IsBitwiseIdenticalForEachSufficientSetCount) {
  const std::vector<float> values = {0.1F, 1e7F, 0.3F, -1e7F, 0.7F, 0.9F, 3};
  const AccumulationSchedule one_interval = {7, 1};
  const AccumulationSchedule one_partition = {2, 4};
  const AccumulationSchedule one_interval_per_partition = {3, 1};

  EXPECT_EQ(AccumulateValues<1>(one_interval, values),
            AccumulateValues<3>(one_interval, values));
  for (const AccumulationSchedule schedule :
       {one_interval, one_partition, one_interval_per_partition}) {
    EXPECT_EQ(AccumulateValues<2>(schedule, values),
              AccumulateValues<3>(schedule, values));
  }
}

}  // namespace
}  // namespace gemmd::cuda
