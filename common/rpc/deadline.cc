#include "common/rpc/deadline.h"

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <limits>

#include "absl/time/time.h"

namespace gemmd {
namespace {

absl::Duration GetTimeSinceEpoch(gpr_timespec time) {
  return absl::Seconds(time.tv_sec) + absl::Nanoseconds(time.tv_nsec);
}

// gRPC's monotonic clock advances with the steady clock, but its epoch is
// unspecified: current versions add 5 s to CLOCK_MONOTONIC. Each sample is too
// early by the delay between its two clock reads, so the latest is the best.
TimePoint MeasureGrpcEpoch() {
  constexpr int kSampleCount = 16;
  TimePoint epoch = TimePoint::Min();
  for (int i = 0; i < kSampleCount; ++i) {
    const TimePoint steady_time = GetSteadyTime();
    const gpr_timespec grpc_time = gpr_now(GPR_CLOCK_MONOTONIC);
    epoch = std::max(epoch, steady_time - GetTimeSinceEpoch(grpc_time));
  }
  return epoch;
}

TimePoint GetGrpcEpoch() {
  static const TimePoint epoch = MeasureGrpcEpoch();
  return epoch;
}

}  // namespace

gpr_timespec ToGrpcDeadline(TimePoint deadline) {
  if (deadline == TimePoint::Max()) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  const timespec time = absl::ToTimespec(
      std::max(deadline - GetGrpcEpoch(), absl::ZeroDuration()));
  return {.tv_sec = time.tv_sec,
          .tv_nsec = static_cast<int32_t>(time.tv_nsec),
          .clock_type = GPR_CLOCK_MONOTONIC};
}

TimePoint FromGrpcDeadline(gpr_timespec deadline) {
  if (deadline.tv_sec == std::numeric_limits<int64_t>::max()) {
    return TimePoint::Max();
  }
  return GetGrpcEpoch() + GetTimeSinceEpoch(gpr_convert_clock_type(
                              deadline, GPR_CLOCK_MONOTONIC));
}

}  // namespace gemmd
