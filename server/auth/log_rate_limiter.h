// Limits the rate of log lines that a client can trigger.

#ifndef GEMMD_SERVER_AUTH_LOG_RATE_LIMITER_H_
#define GEMMD_SERVER_AUTH_LOG_RATE_LIMITER_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/time/time.h"
#include "common/base/clock.h"

namespace gemmd {

// A token bucket that holds kBurstSize lines and refills one line per second.
// Not thread-safe.
class LogRateLimiter {
 public:
  static constexpr int kBurstSize = 10;

  // Returns nullopt if a line at `now` must be suppressed. Otherwise returns
  // the number of lines suppressed since the last permitted one.
  std::optional<int64_t> TryAcquire(TimePoint now) {
    empty_time_ = std::max(empty_time_, now - kBurstSize * kRefillPeriod);
    if (empty_time_ + kRefillPeriod > now) {
      ++suppressed_count_;
      return std::nullopt;
    }
    empty_time_ = empty_time_ + kRefillPeriod;
    return std::exchange(suppressed_count_, 0);
  }

 private:
  static constexpr absl::Duration kRefillPeriod = absl::Seconds(1);

  // The bucket holds (now - empty_time_) / kRefillPeriod tokens.
  TimePoint empty_time_ = TimePoint::Min();
  int64_t suppressed_count_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_AUTH_LOG_RATE_LIMITER_H_
