#include "kernels/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>

#include "hwy/cache_control.h"

namespace gemmd::cpu {
namespace {

// Longer than a memory-bound task on one panel, so that a worker that has run
// out of tasks is still spinning when the next region starts.
constexpr std::chrono::microseconds kSpinDuration{250};

// Spins for up to kSpinDuration, which avoids blocking on a short wait. Returns
// whether `is_done` returned true in that time.
bool SpinUntil(absl::FunctionRef<bool()> is_done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinDuration;
  while (!is_done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    hwy::Pause();
  }
  return true;
}

// Spins before blocking, since all workers contend for `mutex` at once: if they
// blocked, their wakeups would be serialized.
std::unique_lock<std::mutex> AcquireLock(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  if (!SpinUntil([&] { return lock.try_lock(); })) lock.lock();
  return lock;
}

}  // namespace

struct ThreadPool::ParallelRegion {
  void RunTasks() {
    for (int64_t index = next_index++; index < task_count;
         index = next_index++) {
      task(index);
    }
  }

  int64_t task_count;
  absl::FunctionRef<void(int64_t)> task;
  std::atomic<int64_t> next_index = 0;
  std::atomic<int> worker_count = 0;  // Written under the pool's mutex.
};

ThreadPool::ThreadPool(int thread_count) {
  for (int i = 1; i < thread_count; ++i) {
    workers_.emplace_back([this] {
      while (ParallelRegion* region = JoinRegion()) {
        region->RunTasks();
        LeaveRegion(*region);
      }
    });
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  region_pending_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::ParallelFor(ParallelForOptions options,
                             absl::FunctionRef<void(int64_t)> task) {
  ParallelRegion region{.task_count = options.task_count, .task = task};
  const int64_t requested_worker_count =
      std::min<int64_t>(
          {options.task_count, options.max_thread_count, thread_count()}) -
      1;
  if (requested_worker_count <= 0) return region.RunTasks();

  std::unique_lock lock = AcquireLock(mutex_);
  pending_regions_.insert(pending_regions_.end(), requested_worker_count,
                          &region);
  has_pending_regions_ = true;
  lock.unlock();
  region_pending_.notify_all();

  region.RunTasks();
  const auto has_no_workers = [&] { return region.worker_count == 0; };
  SpinUntil(has_no_workers);
  lock = AcquireLock(mutex_);
  std::erase(pending_regions_, &region);
  has_pending_regions_ = !pending_regions_.empty();
  workers_finished_.wait(lock, has_no_workers);
}

ThreadPool::ParallelRegion* ThreadPool::JoinRegion() {
  SpinUntil([&] { return has_pending_regions_.load(); });
  std::unique_lock lock = AcquireLock(mutex_);
  region_pending_.wait(lock,
                       [&] { return is_stopping_ || has_pending_regions_; });
  if (is_stopping_) return nullptr;
  ParallelRegion* region = pending_regions_.front();
  pending_regions_.pop_front();
  has_pending_regions_ = !pending_regions_.empty();
  ++region->worker_count;
  return region;
}

void ThreadPool::LeaveRegion(ParallelRegion& region) {
  const std::unique_lock lock = AcquireLock(mutex_);
  if (--region.worker_count == 0) workers_finished_.notify_all();
}

}  // namespace gemmd::cpu
