#include "client/cpp/internal/spin_notification.h"

#include <thread>

#include "common/base/clock.h"

namespace gemmd::client {
namespace {

constexpr absl::Duration kSpinDuration = absl::Microseconds(300);

std::atomic_flag is_any_thread_spinning;
thread_local bool was_previous_wait_short = false;

}  // namespace

// A waiter can observe is_notified_ before Notify() has released the mutex.
SpinNotification::~SpinNotification() { const std::lock_guard lock(mutex_); }

void SpinNotification::Notify() {
  const std::lock_guard lock(mutex_);
  notified_.notify_all();
  is_notified_ = true;
}

bool SpinNotification::WaitForNotification(absl::Duration timeout) const {
  const TimePoint start_time = GetSteadyTime();
  const TimePoint spin_deadline = start_time + kSpinDuration;
  if (was_previous_wait_short && !is_any_thread_spinning.test_and_set()) {
    while (!is_notified_ && GetSteadyTime() < spin_deadline) {
      std::this_thread::yield();
    }
    is_any_thread_spinning.clear();
  }
  if (!is_notified_) {
    const auto is_notified = [this] { return is_notified_.load(); };
    std::unique_lock lock(mutex_);
    if (timeout == absl::InfiniteDuration()) {
      notified_.wait(lock, is_notified);
    } else {
      notified_.wait_until(lock, (start_time + timeout).ToChrono(),
                           is_notified);
    }
  }
  was_previous_wait_short = GetSteadyTime() < spin_deadline;
  return is_notified_;
}

}  // namespace gemmd::client
