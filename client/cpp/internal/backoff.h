// The retry policy, and the deadline and cancellation state of a call.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_BACKOFF_H_
#define GEMMD_CLIENT_CPP_INTERNAL_BACKOFF_H_

#include <optional>
#include <stop_token>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/base/clock.h"

namespace gemmd::client {

// The deadlines and the cancellation token of one call, across its attempts.
struct CallContext {
  TimePoint deadline;
  TimePoint retry_deadline;  // Applies until the first response; <= deadline.
  std::stop_token stop_token;

  // Returns Cancelled, DeadlineExceeded, or OK if the call may continue.
  absl::Status CheckCancelledOrExpired(TimePoint now) const;
};

// Exponential backoff between the attempts of one call.
class Backoff {
 public:
  static constexpr absl::Duration kInitialDelay = absl::Milliseconds(5);
  static constexpr absl::Duration kMaxDelay = absl::Milliseconds(500);

  // Returns the delay before the next attempt, or nullopt if `failure` is not
  // retryable or the delay would be at least `remaining_time`. The delay
  // doubles with each attempt, is jittered, and is at least the retry delay in
  // `failure`.
  std::optional<absl::Duration> GetNextDelay(const absl::Status& failure,
                                             absl::Duration remaining_time);

 private:
  absl::Duration base_delay_ = kInitialDelay;
};

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_BACKOFF_H_
