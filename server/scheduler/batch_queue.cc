#include "server/scheduler/batch_queue.h"

#include <algorithm>
#include <functional>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"

namespace gemmd {

void BatchQueue::EnqueueJob(JobPtr job) {
  double& next_start_time = next_start_times_[job->connection];
  const VirtualStartTime start_time = {std::max(next_start_time, virtual_time_),
                                       arrival_count_++};
  next_start_time = start_time.first + job->subtasks.cost();
  ++size_;

  const auto queue = queues_.try_emplace(job->subtasks.batch_key()).first;
  JobQueue& jobs = queue->second;
  if (jobs.empty() || start_time < jobs.begin()->first) {
    if (!jobs.empty()) queue_heads_.erase(jobs.begin()->first);
    queue_heads_.emplace(start_time, queue);
  }
  jobs.emplace(start_time, std::move(job));
}

BatchQueue::DequeueResult BatchQueue::DequeueBatch(TimePoint now) {
  const auto [start_time, queue] = *queue_heads_.begin();
  queue_heads_.erase(queue_heads_.begin());
  virtual_time_ = start_time.first;

  DequeueResult result;
  absl::flat_hash_set<const void*> b_addresses;
  double cost = 0;
  JobQueue& jobs = queue->second;
  for (auto position = jobs.begin(); position != jobs.end();) {
    if (position->second->FailIfCancelledOrExpired(now)) {
      result.dropped_jobs.push_back(RemoveJob(jobs, position));
      continue;
    }
    // The first B's cost is excluded: jobs on a large B gain most from
    // batching.
    const SubtaskIterator& subtasks = position->second->subtasks;
    const bool is_additional_b =
        b_addresses.insert(subtasks.b()).second && b_addresses.size() > 1;
    cost += subtasks.cost() + (is_additional_b ? subtasks.b_cost() : 0);
    if (cost > 1 && !result.batch.empty()) break;
    result.batch.push_back(RemoveJob(jobs, position));
  }
  UpdateQueueHead(queue);
  if (b_addresses.size() > 1) {
    absl::c_stable_sort(result.batch, [](const JobPtr& a, const JobPtr& b) {
      return std::less<>()(a->subtasks.b(), b->subtasks.b());
    });
  }
  return result;
}

std::vector<JobPtr> BatchQueue::RemoveCancelledAndExpired(TimePoint now) {
  std::vector<JobPtr> dropped_jobs;
  absl::erase_if(next_start_times_, [this](const auto& entry) {
    return entry.second <= virtual_time_;
  });
  queue_heads_.clear();
  for (auto queue = queues_.begin(); queue != queues_.end();) {
    JobQueue& jobs = queue->second;
    for (auto position = jobs.begin(); position != jobs.end();) {
      if (position->second->FailIfCancelledOrExpired(now)) {
        dropped_jobs.push_back(RemoveJob(jobs, position));
      } else {
        ++position;
      }
    }
    UpdateQueueHead(queue++);
  }
  return dropped_jobs;
}

// Advances `position` to the next job.
JobPtr BatchQueue::RemoveJob(JobQueue& queue, JobQueue::iterator& position) {
  JobPtr job = std::move(position->second);
  position = queue.erase(position);
  if (--size_ == 0)
    next_start_times_.clear();  // Fairness state resets when idle.
  return job;
}

void BatchQueue::UpdateQueueHead(JobQueueMap::iterator queue) {
  if (queue->second.empty()) {
    queues_.erase(queue);
  } else {
    queue_heads_.emplace(queue->second.begin()->first, queue);
  }
}

}  // namespace gemmd
