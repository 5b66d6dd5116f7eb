#include "common/base/periodic_task.h"

#include <utility>

#include "common/base/clock.h"

namespace gemmd {

PeriodicTask::PeriodicTask(absl::Duration period,
                           std::function<void()> callback)
    : thread_([this, period, callback = std::move(callback)] {
        while (!WaitForStopRequest(period)) callback();
      }) {}

PeriodicTask::~PeriodicTask() {
  {
    const std::lock_guard lock(mutex_);
    is_stop_requested_ = true;
  }
  stop_condition_.notify_one();
  thread_.join();
}

bool PeriodicTask::WaitForStopRequest(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  return stop_condition_.wait_until(lock,
                                    (GetSteadyTime() + timeout).ToChrono(),
                                    [this] { return is_stop_requested_; });
}

}  // namespace gemmd
