#include "common/base/periodic_task.h"

#include <atomic>

#include "common/base/clock.h"
#include "common/base/stopwatch.h"
#include "gtest/gtest.h"

namespace gemmd {
namespace {

TEST(PeriodicTask, WaitsForPeriodBeforeEachCallback) {
  std::atomic<int> callback_count = 0;
  const TimePoint start_time = GetSteadyTime();
  Stopwatch stopwatch;
  stopwatch.Start();
  const PeriodicTask task(absl::Milliseconds(2), [&] {
    ++callback_count;
    callback_count.notify_one();
  });
  for (int count = 0; count < 3; count = callback_count) {
    callback_count.wait(count);
  }

  const absl::Duration elapsed_time = stopwatch.GetElapsedTime();
  EXPECT_GE(elapsed_time, absl::Milliseconds(6));
  EXPECT_LE(elapsed_time, GetSteadyTime() - start_time);
  stopwatch.Stop();
  EXPECT_EQ(stopwatch.GetElapsedTime(), absl::ZeroDuration());
}

TEST(PeriodicTask, DestructorInterruptsWaitWithoutRunningCallback) {
  bool has_run = false;
  {
    const PeriodicTask task(absl::Hours(1), [&] { has_run = true; });
  }
  EXPECT_FALSE(has_run);
}

}  // namespace
}  // namespace gemmd
