// A fork-join thread pool for parallel loops.

#ifndef GEMMD_KERNELS_CPU_THREAD_POOL_H_
#define GEMMD_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <limits>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace gemmd::cpu {

struct ParallelForOptions {
  int64_t task_count = 0;
  int max_thread_count = std::numeric_limits<int>::max();
};

// Thread-safe. Concurrent ParallelFor() calls share the workers. Each caller
// runs tasks of its own loop too, so it never waits for another caller's loop.
// Idle workers block.
class ThreadPool {
 public:
  // `thread_count` includes the calling thread, so 1 starts no worker.
  explicit ThreadPool(int thread_count);
  ~ThreadPool();

  int thread_count() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls `task` once with each index below `options.task_count`, and blocks
  // until all calls have returned.
  void ParallelFor(ParallelForOptions options,
                   absl::FunctionRef<void(int64_t)> task);

 private:
  struct ParallelRegion;

  // Blocks until a region requests a worker, and returns that region. Returns
  // null once the pool is stopping.
  ParallelRegion* JoinRegion();
  void LeaveRegion(ParallelRegion& region);

  // `mutex_` guards every write to these members. Workers also poll
  // `has_pending_regions_` without the lock.
  std::mutex mutex_;
  std::deque<ParallelRegion*> pending_regions_;  // One per requested worker.
  std::atomic<bool> has_pending_regions_ = false;
  bool is_stopping_ = false;

  std::condition_variable region_pending_;
  std::condition_variable workers_finished_;
  std::vector<std::thread> workers_;
};

}  // namespace gemmd::cpu

#endif  // GEMMD_KERNELS_CPU_THREAD_POOL_H_
