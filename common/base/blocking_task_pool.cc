#include "common/base/blocking_task_pool.h"

#include <utility>

namespace gemmd {

BlockingTaskPool::BlockingTaskPool(int thread_count) {
  for (int i = 0; i < thread_count; ++i) {
    threads_.emplace_back([this] {
      while (const std::function<void()> task = DequeueTask()) task();
    });
  }
}

BlockingTaskPool::~BlockingTaskPool() {
  {
    const absl::MutexLock lock(&mutex_);
    is_stopping_ = true;
    state_changed_.SignalAll();
  }
  for (std::thread& thread : threads_) thread.join();
}

void BlockingTaskPool::Post(std::function<void()> task) {
  const absl::MutexLock lock(&mutex_);
  tasks_.push_back(std::move(task));
  state_changed_.Signal();
}

std::function<void()> BlockingTaskPool::DequeueTask() {
  const absl::MutexLock lock(&mutex_);
  while (tasks_.empty() && !is_stopping_) state_changed_.Wait(&mutex_);
  if (tasks_.empty()) return nullptr;
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace gemmd
