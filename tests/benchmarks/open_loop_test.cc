#include "benchmarks/service/open_loop.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <vector>

#include "common/base/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace gemmd::bench {
namespace {

using ::testing::Each;
using ::testing::Ge;

// Completes each call inline, after it occupies the thread for `service_time`.
cli::RequestDriver MakeInlineDriver(absl::Duration service_time) {
  cli::RequestDriver driver;
  driver.start = [service_time](int, const cli::RequestDriver::Done& done) {
    const TimePoint end_time = GetSteadyTime() + service_time;
    while (GetSteadyTime() < end_time) {
    }
    done(absl::OkStatus());
  };
  driver.check = [](int) { return absl::OkStatus(); };
  return driver;
}

TEST(GeneratePoissonArrivals, HasExponentialIntervalsAndWeightedProblems) {
  constexpr int kArrivalCount = 20'000;
  const auto arrivals = GeneratePoissonArrivals(1000, kArrivalCount, {3, 1}, 7);
  double long_interval_count = 0;
  double second_problem_count = 0;
  absl::Duration previous_time;
  for (const Arrival& arrival : arrivals) {
    long_interval_count += arrival.time - previous_time > absl::Milliseconds(1);
    second_problem_count += arrival.problem_index;
    previous_time = arrival.time;
  }
  EXPECT_NEAR(absl::ToDoubleSeconds(previous_time), 20, 0.6);
  EXPECT_NEAR(long_interval_count / kArrivalCount, std::exp(-1), 0.015);
  EXPECT_NEAR(second_problem_count / kArrivalCount, 0.25, 0.015);
}

TEST(GeneratePoissonArrivals, SeedDeterminesTheSchedule) {
  const auto get_last_time = [](int seed) {
    return GeneratePoissonArrivals(1000, 10, {1}, seed).back().time;
  };
  EXPECT_EQ(get_last_time(1), get_last_time(1));
  EXPECT_NE(get_last_time(1), get_last_time(2));
}

TEST(RunOpenLoop, LatencyIncludesTheWaitForEarlierCalls) {
  const auto latencies_us = RunOpenLoop(
      {.max_dispatch_delay = absl::Minutes(1)}, std::vector<Arrival>(3),
      MakeInlineDriver(absl::Milliseconds(1)));
  EXPECT_THAT(latencies_us.value(),
              ::testing::ElementsAre(Ge(1000), Ge(2000), Ge(3000)));
}

TEST(RunOpenLoop, DroppedArrivalHasInfiniteLatency) {
  const auto latencies_us = RunOpenLoop(
      {.max_dispatch_delay = absl::Milliseconds(1)}, std::vector<Arrival>(2),
      MakeInlineDriver(absl::Milliseconds(2)));
  EXPECT_EQ(latencies_us.value()[1], std::numeric_limits<double>::infinity());
}

TEST(RunOpenLoop, SendsEachArrivalOnACallerOfItsProblemAndNeverEarly) {
  const auto arrivals = GeneratePoissonArrivals(20'000, 100, {1, 2, 3}, 1);
  std::atomic<int> call_counts[3] = {};
  cli::RequestDriver driver = MakeInlineDriver(absl::ZeroDuration());
  driver.check = [&](int caller_index) {
    ++call_counts[caller_index % 3];
    return absl::OkStatus();
  };
  const auto latencies_us =
      RunOpenLoop({.caller_count = 15,
                   .problem_count = 3,
                   .thread_count = 2,
                   .max_dispatch_delay = absl::Minutes(1)},
                  arrivals, driver);
  EXPECT_THAT(latencies_us.value(), Each(Ge(0)));
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(call_counts[i].load(),
              std::ranges::count(arrivals, i, &Arrival::problem_index));
  }
}

TEST(RunOpenLoop, FailsIfAResultIsWrong) {
  cli::RequestDriver driver = MakeInlineDriver(absl::ZeroDuration());
  driver.check = [](int) { return absl::DataLossError("wrong result"); };
  EXPECT_EQ(RunOpenLoop({.max_dispatch_delay = absl::Minutes(1)},
                        std::vector<Arrival>(2), driver)
                .status(),
            absl::DataLossError("wrong result"));
}

TEST(BisectRate, ReturnsAPassingRateWithinItsResolution) {
  for (const double limit : {1001.0, 1300.0, 1500.0, 1999.0}) {
    const double rate =
        BisectRate(1000, 2000, 3,
                   [limit](double candidate) -> absl::StatusOr<bool> {
                     return candidate < limit;
                   })
            .value();
    EXPECT_LT(rate, limit);
    EXPECT_GT(rate * std::exp2(1.0 / 8), limit);
  }
}

}  // namespace
}  // namespace gemmd::bench
