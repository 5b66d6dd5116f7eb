// Separate queues for small and large jobs, and the streams that serve each.

#ifndef GEMMD_SERVER_SCHEDULER_PRIORITY_BATCH_QUEUE_H_
#define GEMMD_SERVER_SCHEDULER_PRIORITY_BATCH_QUEUE_H_

#include <cstdint>
#include <vector>

#include "absl/time/time.h"
#include "absl/types/span.h"
#include "server/device/stream_pool.h"
#include "server/scheduler/batch_queue.h"

namespace gemmd {

// Returns whether the current subtasks of `jobs` together form a batch that an
// H100 runs in under 0.1 ms.
bool IsSmallBatch(absl::Span<const JobPtr> jobs);

// The high-priority stream runs only small jobs. A normal-priority stream runs
// them only when no large job is queued, so neither size starves the other. Not
// thread-safe.
class PriorityBatchQueue {
 public:
  // Without a high-priority stream, all jobs share one queue.
  explicit PriorityBatchQueue(bool has_high_priority_stream)
      : has_high_priority_stream_(has_high_priority_stream) {}

  int64_t size() const { return small_jobs_.size() + large_jobs_.size(); }
  bool HasJobsFor(StreamPriority priority) const;

  // As in BatchQueue. DequeueBatch() requires HasJobsFor(priority).
  void EnqueueJob(JobPtr job);
  BatchQueue::DequeueResult DequeueBatch(StreamPriority priority,
                                         TimePoint now);
  std::vector<JobPtr> RemoveCancelledAndExpired(TimePoint now);

 private:
  bool has_high_priority_stream_;
  BatchQueue small_jobs_;
  BatchQueue large_jobs_;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_SCHEDULER_PRIORITY_BATCH_QUEUE_H_
