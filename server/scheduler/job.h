// The scheduler's unit of work.

#ifndef GEMMD_SERVER_SCHEDULER_JOB_H_
#define GEMMD_SERVER_SCHEDULER_JOB_H_

#include <atomic>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "common/base/clock.h"
#include "server/memory/connection_quota.h"
#include "server/scheduler/subtask_iterator.h"

namespace gemmd {

struct Job;
using JobPtr = std::shared_ptr<Job>;

class CompletionHandler {
 public:
  virtual ~CompletionHandler() = default;

  // Receives each job once, together with the co-batched jobs that have the
  // same handler. Runs on any thread, possibly inside Scheduler::SubmitJobs(),
  // and must not block.
  virtual void OnJobsCompleted(absl::Span<const JobPtr> jobs) = 0;
};

// Returns a handler that calls `callback(const Job&)` for each job.
template <typename Callback>
std::shared_ptr<CompletionHandler> MakeCompletionHandler(Callback callback) {
  struct Adapter : CompletionHandler {
    explicit Adapter(Callback callback) : callback(std::move(callback)) {}

    void OnJobsCompleted(absl::Span<const JobPtr> jobs) override {
      for (const JobPtr& job : jobs) callback(*job);
    }

    Callback callback;
  };
  return std::make_shared<Adapter>(std::move(callback));
}

// The submitter keeps the memory that `subtasks` refers to valid until the job
// has completed.
struct Job {
  // Sets `status` if the job has expired or been cancelled. Returns whether the
  // job has failed. Only the job's current queue may call it.
  bool FailIfCancelledOrExpired(TimePoint now) {
    if (deadline <= now) {
      status.Update(absl::DeadlineExceededError(
          "the deadline expired while the call was queued"));
    } else if (cancelled.load()) {
      status.Update(absl::CancelledError("the caller cancelled the call"));
    }
    return !status.ok();
  }

  SubtaskIterator subtasks;
  std::shared_ptr<CompletionHandler> completion_handler;
  ConnectionId connection = 0;
  TimePoint deadline = TimePoint::Max();
  std::atomic<bool> cancelled = false;  // Any thread may set it at any time.

  // Set by the scheduler.
  absl::Status status;
  TimePoint enqueue_time;
  absl::Duration queue_time;   // The sum over all subtasks.
  absl::Duration device_time;  // The sum over all subtasks.
  int batch_size = 0;          // The maximum over all subtasks.
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_SCHEDULER_JOB_H_
