// Queued jobs, and the selection of the next batch.

#ifndef GEMMD_SERVER_SCHEDULER_BATCH_QUEUE_H_
#define GEMMD_SERVER_SCHEDULER_BATCH_QUEUE_H_

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "server/scheduler/job.h"

namespace gemmd {

// Start-time fair queueing: a job's virtual start time follows the cost of all
// jobs that its connection queued earlier. Connections therefore get equal
// shares of device time, and within a connection no BatchKey overtakes an older
// one. Not thread-safe.
class BatchQueue {
 public:
  struct DequeueResult {
    std::vector<JobPtr> batch;  // One BatchKey; jobs with equal B are adjacent.
    std::vector<JobPtr>
        dropped_jobs;  // Cancelled or expired; their status is set.
  };

  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  void EnqueueJob(JobPtr job);

  // Removes the job with the earliest virtual start time, and the following
  // jobs with its BatchKey up to a total cost of 1. The queue must not be
  // empty.
  DequeueResult DequeueBatch(TimePoint now);

  // Removes the cancelled and expired jobs, and sets their status.
  std::vector<JobPtr> RemoveCancelledAndExpired(TimePoint now);

 private:
  using VirtualStartTime =
      std::pair<double, int64_t>;  // Ties break by arrival order.
  using JobQueue = absl::btree_map<VirtualStartTime, JobPtr>;
  using JobQueueMap = std::map<BatchKey, JobQueue>;

  JobPtr RemoveJob(JobQueue& queue, JobQueue::iterator& position);
  void UpdateQueueHead(JobQueueMap::iterator queue);

  JobQueueMap queues_;  // Contains no empty queue.
  absl::btree_map<VirtualStartTime, JobQueueMap::iterator>
      queue_heads_;  // Indexed by first job.
  absl::flat_hash_map<ConnectionId, double> next_start_times_;
  double virtual_time_ = 0;
  int64_t arrival_count_ = 0;
  int64_t size_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_SCHEDULER_BATCH_QUEUE_H_
