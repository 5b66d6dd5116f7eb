#include "common/rpc/adaptive_poller.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/time/time.h"
#include "common/base/core_count.h"
#include "common/rpc/deadline.h"

namespace gemmd {
namespace {

// An interval is one wait plus the callback of its event. The poller spins for
// up to kSpinDuration after kSpinThreshold consecutive intervals shorter than
// that. A call has two or three events, so a high-latency peer or large
// messages never reach the threshold.
constexpr absl::Duration kSpinDuration = absl::Microseconds(250);
constexpr int kSpinThreshold = 8;

std::atomic_flag is_any_thread_spinning;

}  // namespace

AdaptivePoller::Event AdaptivePoller::WaitForEvent(TimePoint deadline) {
  static const bool has_spare_cores = GetUsableCoreCount() >= 8;
  const TimePoint now = GetSteadyTime();
  const bool is_short_interval =
      now - std::exchange(last_wait_start_time_, now) < kSpinDuration;
  short_interval_count_ =
      is_short_interval ? std::min(short_interval_count_ + 1, kSpinThreshold)
                        : 0;
  if (short_interval_count_ == kSpinThreshold && has_spare_cores &&
      !is_any_thread_spinning.test_and_set()) {
    const TimePoint spin_deadline = std::min(deadline, now + kSpinDuration);
    Event event;
    while (event.status == grpc::CompletionQueue::TIMEOUT &&
           GetSteadyTime() < spin_deadline) {
      event = PollQueue(TimePoint::Min());
    }
    is_any_thread_spinning.clear();
    if (event.status != grpc::CompletionQueue::TIMEOUT) return event;
  }
  return PollQueue(deadline);
}

AdaptivePoller::Event AdaptivePoller::PollQueue(TimePoint deadline) {
  Event event;
  event.status =
      queue_.AsyncNext(&event.tag, &event.ok, ToGrpcDeadline(deadline));
  return event;
}

}  // namespace gemmd
