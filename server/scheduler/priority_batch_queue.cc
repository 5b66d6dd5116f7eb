#include "server/scheduler/priority_batch_queue.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/algorithm/container.h"

namespace gemmd {

bool IsSmallBatch(absl::Span<const JobPtr> jobs) {
  // Fractions of BatchLimits. On a GPU: 256 KiB, or 28 rows of 4096 x 4096 in
  // bf16, and a B of 256 MiB.
  constexpr double kMaxCost = 1.0 / 32;
  constexpr double kMaxBCost = 1.0 / 4;
  double cost = 0;
  double b_cost = 0;
  for (const JobPtr& job : jobs) {
    cost += job->subtasks.cost();
    b_cost = std::max(b_cost, job->subtasks.b_cost());
  }
  return cost <= kMaxCost && b_cost <= kMaxBCost;
}

bool PriorityBatchQueue::HasJobsFor(StreamPriority priority) const {
  return !small_jobs_.empty() ||
         (priority == StreamPriority::kNormal && !large_jobs_.empty());
}

void PriorityBatchQueue::EnqueueJob(JobPtr job) {
  BatchQueue& queue = has_high_priority_stream_ && IsSmallBatch({&job, 1})
                          ? small_jobs_
                          : large_jobs_;
  queue.EnqueueJob(std::move(job));
}

BatchQueue::DequeueResult PriorityBatchQueue::DequeueBatch(
    StreamPriority priority, TimePoint now) {
  return (priority == StreamPriority::kHigh || large_jobs_.empty()
              ? small_jobs_
              : large_jobs_)
      .DequeueBatch(now);
}

std::vector<JobPtr> PriorityBatchQueue::RemoveCancelledAndExpired(
    TimePoint now) {
  std::vector<JobPtr> dropped_jobs = small_jobs_.RemoveCancelledAndExpired(now);
  std::vector<JobPtr> large = large_jobs_.RemoveCancelledAndExpired(now);
  absl::c_move(large, std::back_inserter(dropped_jobs));
  return dropped_jobs;
}

}  // namespace gemmd
