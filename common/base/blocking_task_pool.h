// A thread pool for blocking work, which must not run on the RPC threads.

#ifndef GEMMD_COMMON_BASE_BLOCKING_TASK_POOL_H_
#define GEMMD_COMMON_BASE_BLOCKING_TASK_POOL_H_

#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"

namespace gemmd {

// Starts tasks in FIFO order. Thread-safe. The destructor waits for all tasks,
// including those posted by other tasks.
class BlockingTaskPool {
 public:
  explicit BlockingTaskPool(int thread_count);
  ~BlockingTaskPool();

  void Post(std::function<void()> task);

 private:
  // Blocks until a task is queued. Returns null once the queue is empty and
  // destruction has begun.
  std::function<void()> DequeueTask();

  absl::Mutex mutex_;
  absl::CondVar state_changed_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_BASE_BLOCKING_TASK_POOL_H_
