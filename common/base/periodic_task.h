// A callback that runs periodically on a background thread.

#ifndef GEMMD_COMMON_BASE_PERIODIC_TASK_H_
#define GEMMD_COMMON_BASE_PERIODIC_TASK_H_

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "absl/time/time.h"

namespace gemmd {

// Repeatedly waits for `period` on the steady clock and runs `callback`, on a
// dedicated thread. The destructor blocks only while `callback` is running.
class PeriodicTask {
 public:
  PeriodicTask(absl::Duration period, std::function<void()> callback);
  ~PeriodicTask();

 private:
  // Returns false if `timeout` expires first.
  bool WaitForStopRequest(absl::Duration timeout);

  std::mutex mutex_;
  std::condition_variable stop_condition_;
  bool is_stop_requested_ = false;  // Guarded by `mutex_`.
  std::thread thread_;
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_BASE_PERIODIC_TASK_H_
