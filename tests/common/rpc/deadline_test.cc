#include "common/rpc/deadline.h"

#include "absl/time/time.h"
#include "gtest/gtest.h"

namespace gemmd {
namespace {

TEST(GrpcDeadline, CurrentTimeAgreesWithGrpcMonotonicClock) {
  const gpr_timespec start_time = gpr_now(GPR_CLOCK_MONOTONIC);
  const gpr_timespec converted_time = ToGrpcDeadline(GetSteadyTime());
  const gpr_timespec upper_bound = gpr_time_add(
      gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(1, GPR_TIMESPAN));

  ASSERT_EQ(converted_time.clock_type, GPR_CLOCK_MONOTONIC);
  EXPECT_GE(gpr_time_cmp(converted_time, start_time), 0);
  EXPECT_LE(gpr_time_cmp(converted_time, upper_bound), 0);
}

TEST(GrpcDeadline, RoundTripIsExact) {
  const TimePoint now = GetSteadyTime();
  for (const absl::Duration timeout :
       {absl::ZeroDuration(), absl::Nanoseconds(999'999'999),
        absl::Hours(24 * 365 * 1000), absl::InfiniteDuration()}) {
    EXPECT_EQ(FromGrpcDeadline(ToGrpcDeadline(now + timeout)) - now, timeout);
  }
}

TEST(GrpcDeadline, MaxIsInfiniteAndMinIsExpired) {
  EXPECT_EQ(gpr_time_cmp(ToGrpcDeadline(TimePoint::Max()),
                         gpr_inf_future(GPR_CLOCK_MONOTONIC)),
            0);
  EXPECT_LT(gpr_time_cmp(ToGrpcDeadline(TimePoint::Min()),
                         gpr_now(GPR_CLOCK_MONOTONIC)),
            0);
  EXPECT_EQ(FromGrpcDeadline(gpr_inf_future(GPR_CLOCK_REALTIME)),
            TimePoint::Max());
}

}  // namespace
}  // namespace gemmd
