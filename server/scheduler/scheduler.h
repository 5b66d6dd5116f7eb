// The worker threads, lock and clock around the job queue and the stream pool.

#ifndef GEMMD_SERVER_SCHEDULER_SCHEDULER_H_
#define GEMMD_SERVER_SCHEDULER_SCHEDULER_H_

#include <cstdint>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/base/periodic_task.h"
#include "server/device/stream_pool.h"
#include "server/scheduler/priority_batch_queue.h"
#include "server/telemetry/metrics.h"

namespace gemmd {

enum class DispatchMode : uint8_t {
  // The calling thread may run a small batch, which is faster than waking a
  // worker.
  kAllowInline,
  // The calling thread has more jobs to submit, which can share a batch.
  kEnqueue,
};

// Dynamic batching without a timer: an idle stream runs all compatible jobs
// that are queued. Thread-safe.
class Scheduler {
 public:
  struct Stats {
    int64_t queued_job_count = 0;
    int stream_count = 0;
    int busy_stream_count = 0;
  };

  // A worker runs completion handlers after it has released its stream, which
  // takes longer than a small batch. `worker_count` must therefore exceed the
  // stream count to keep all streams busy.
  Scheduler(StreamPool streams, Metrics& metrics, int worker_count);

  // Waits for the remaining jobs.
  ~Scheduler();

  // A job that is cancelled or expires while queued does not run. With
  // kAllowInline, a batch and its completion handlers may run inside this call,
  // so the caller must hold no lock.
  void SubmitJobs(std::vector<JobPtr> jobs, DispatchMode dispatch_mode);

  Stats stats() const;

 private:
  StreamContext* FindRunnableStream() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeWorkerIfRunnable() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunWorker();
  void CompleteCancelledAndExpiredJobs();
  void RunBatch(StreamContext& stream) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ExecuteBatch(StreamContext& stream, absl::Span<const JobPtr> batch,
                    TimePoint start_time);

  Metrics& metrics_;
  mutable absl::Mutex mutex_;
  absl::CondVar stream_runnable_;
  StreamPool streams_ ABSL_GUARDED_BY(mutex_);
  PriorityBatchQueue queue_ ABSL_GUARDED_BY(mutex_);
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> workers_;
  PeriodicTask expiry_task_;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_SCHEDULER_SCHEDULER_H_
