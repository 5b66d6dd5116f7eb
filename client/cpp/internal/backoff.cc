#include "client/cpp/internal/backoff.h"

#include <algorithm>
#include <random>

#include "common/rpc/status.h"

namespace gemmd::client {

absl::Status CallContext::CheckCancelledOrExpired(TimePoint now) const {
  if (stop_token.stop_requested()) {
    return absl::CancelledError("the caller cancelled the call");
  }
  if (now < deadline) return absl::OkStatus();
  return absl::DeadlineExceededError(
      "the call did not complete within its timeout");
}

std::optional<absl::Duration> Backoff::GetNextDelay(
    const absl::Status& failure, absl::Duration remaining_time) {
  const std::optional<absl::Duration> retry_delay = GetRetryDelay(failure);
  if (!absl::IsUnavailable(failure) &&
      !(absl::IsResourceExhausted(failure) && retry_delay)) {
    return std::nullopt;
  }
  thread_local std::minstd_rand generator(std::random_device{}());
  const double jitter = std::uniform_real_distribution(0.5, 1.0)(generator);
  const absl::Duration delay = std::max(
      base_delay_ * jitter, retry_delay.value_or(absl::ZeroDuration()));
  base_delay_ = std::min(2 * base_delay_, kMaxDelay);
  if (delay >= remaining_time) return std::nullopt;
  return delay;
}

}  // namespace gemmd::client
