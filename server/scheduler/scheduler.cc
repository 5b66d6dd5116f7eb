#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace gemmd {
namespace {

// The maximum time that a cancelled or expired job stays queued while all
// streams are busy.
constexpr absl::Duration kExpiryPeriod = absl::Milliseconds(20);

void RunCompletionHandlers(std::vector<JobPtr> jobs) {
  std::ranges::sort(jobs, {}, &Job::completion_handler);
  const auto have_same_handler = [](const JobPtr& a, const JobPtr& b) {
    return a->completion_handler == b->completion_handler;
  };
  for (const auto group : jobs | std::views::chunk_by(have_same_handler)) {
    group.front()->completion_handler->OnJobsCompleted(
        {group.data(), group.size()});
  }
}

}  // namespace

Scheduler::Scheduler(StreamPool streams, Metrics& metrics, int worker_count)
    : metrics_(metrics),
      streams_(std::move(streams)),
      queue_(streams_.has_high_priority_stream()),
      expiry_task_(kExpiryPeriod,
                   [this] { CompleteCancelledAndExpiredJobs(); }) {
  for (int i = 0; i < worker_count; ++i) {
    workers_.emplace_back(&Scheduler::RunWorker, this);
  }
}

Scheduler::~Scheduler() {
  {
    absl::MutexLock lock(&mutex_);
    is_stopping_ = true;
    stream_runnable_.SignalAll();
  }
  for (std::thread& worker : workers_) worker.join();
}

void Scheduler::SubmitJobs(std::vector<JobPtr> jobs,
                           DispatchMode dispatch_mode) {
  const TimePoint now = GetSteadyTime();
  for (const JobPtr& job : jobs) job->enqueue_time = now;
  const bool may_run_inline =
      dispatch_mode == DispatchMode::kAllowInline && IsSmallBatch(jobs);
  absl::MutexLock lock(&mutex_);
  const bool had_small_jobs = queue_.HasJobsFor(StreamPriority::kHigh);
  const bool is_worker_signaled = FindRunnableStream() != nullptr;
  for (JobPtr& job : jobs) queue_.EnqueueJob(std::move(job));
  StreamContext* const stream = FindRunnableStream();
  if (stream == nullptr) return;
  if (may_run_inline && !had_small_jobs &&
      stream->priority() == StreamPriority::kHigh) {
    RunBatch(*stream);
  } else if (!is_worker_signaled) {
    stream_runnable_.Signal();
  }
}

Scheduler::Stats Scheduler::stats() const {
  absl::MutexLock lock(&mutex_);
  return {.queued_job_count = queue_.size(),
          .stream_count = streams_.size(),
          .busy_stream_count = streams_.busy_count()};
}

// Returns an idle stream for which a job is queued, or null.
StreamContext* Scheduler::FindRunnableStream() {
  for (const StreamPriority priority :
       {StreamPriority::kHigh, StreamPriority::kNormal}) {
    StreamContext* const stream = streams_.FindIdleStream(priority);
    if (stream != nullptr && queue_.HasJobsFor(priority)) return stream;
  }
  return nullptr;
}

// Must precede each unlock after which a stream may be runnable.
void Scheduler::WakeWorkerIfRunnable() {
  if (FindRunnableStream() != nullptr) stream_runnable_.Signal();
}

void Scheduler::RunWorker() {
  absl::MutexLock lock(&mutex_);
  while (true) {
    if (StreamContext* const stream = FindRunnableStream()) {
      RunBatch(*stream);
    } else if (is_stopping_) {
      return;
    } else {
      stream_runnable_.Wait(&mutex_);
    }
  }
}

void Scheduler::CompleteCancelledAndExpiredJobs() {
  absl::ReleasableMutexLock lock(&mutex_);
  std::vector<JobPtr> jobs = queue_.RemoveCancelledAndExpired(GetSteadyTime());
  lock.Release();
  RunCompletionHandlers(std::move(jobs));
}

// Releases the lock while the batch runs, and again while its completion
// handlers run.
void Scheduler::RunBatch(StreamContext& stream) {
  const TimePoint start_time = GetSteadyTime();
  auto [batch, completed_jobs] =
      queue_.DequeueBatch(stream.priority(), start_time);
  if (!batch.empty()) {
    streams_.Acquire(stream);
    WakeWorkerIfRunnable();
    mutex_.Unlock();
    ExecuteBatch(stream, batch, start_time);
    mutex_.Lock();
    streams_.Release(stream);
  }
  for (JobPtr& job : batch) {
    if (job->status.ok() && job->subtasks.Advance()) {
      queue_.EnqueueJob(std::move(job));
    } else {
      completed_jobs.push_back(std::move(job));
    }
  }
  WakeWorkerIfRunnable();
  mutex_.Unlock();
  RunCompletionHandlers(std::move(completed_jobs));
  mutex_.Lock();
}

void Scheduler::ExecuteBatch(StreamContext& stream,
                             absl::Span<const JobPtr> batch,
                             TimePoint start_time) {
  DeviceBatch device_batch;
  device_batch.problems.reserve(batch.size());
  for (const JobPtr& job : batch) job->subtasks.AppendTo(device_batch);
  const absl::StatusOr<std::vector<KernelTime>> kernel_times =
      stream.RunBatch(device_batch);
  const absl::Status& status = kernel_times.status();
  if (!status.ok() && !absl::IsUnavailable(status) && batch.size() > 1) {
    // Reruns each job alone, so that only the job that caused the error fails.
    for (const JobPtr& job : batch) {
      ExecuteBatch(stream, {&job, 1}, GetSteadyTime());
    }
    return;
  }
  const TimePoint end_time = GetSteadyTime();
  BatchRecord record = {.dtype = device_batch.accumulation_order.dtype,
                        .duration = end_time - start_time};
  record.queue_times.reserve(batch.size());
  for (const JobPtr& job : batch) {
    record.flops += job->subtasks.flops();
    record.queue_times.push_back(start_time - job->enqueue_time);
    job->status = status;
    job->queue_time += record.queue_times.back();
    job->enqueue_time = end_time;
    job->device_time += record.duration;
    job->batch_size = std::max(job->batch_size, static_cast<int>(batch.size()));
  }
  if (status.ok() && !device_batch.problems.empty()) {
    metrics_.RecordBatch(record, *kernel_times);
  }
}

}  // namespace gemmd
