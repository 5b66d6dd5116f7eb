// The state machine that every request passes through, whatever its protocol.
//
//   resolve weights -> validate -> admit -> stage -> schedule -> complete
//
// A request waits in three states: for a weight load, for staging memory, and
// in the scheduler. In each, it fails once it is cancelled or its deadline
// expires.

#ifndef GEMMD_SERVER_ENGINE_REQUEST_PIPELINE_H_
#define GEMMD_SERVER_ENGINE_REQUEST_PIPELINE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/types/span.h"
#include "server/engine/engine.h"
#include "server/engine/matmul_request.h"
#include "server/engine/resolved_weights.h"

namespace gemmd {

// What happens to a request when its memory is not available.
enum class OverloadPolicy : uint8_t {
  kReject,  // It fails with ResourceExhausted and a retry delay.
  kWait,    // It waits, and the front end applies flow control.
};

// The outcome of one request.
struct Completion {
  uint64_t request_id = 0;
  int64_t reserved_response_bytes = 0;  // From ReserveResponseBytes().
  absl::StatusOr<MatmulResult> result;
};

// Runs the requests of one RPC, and completes each exactly once. A front end
// derives from it to supply the requests and to send the responses.
// Thread-safe.
class RequestPipeline : public CompletionHandler,
                        public std::enable_shared_from_this<RequestPipeline> {
 public:
  struct Options {
    ConnectionId connection = 0;
    TimePoint deadline = TimePoint::Max();  // Applies to every request.
    OverloadPolicy overload_policy = OverloadPolicy::kReject;
    DispatchMode dispatch_mode = DispatchMode::kAllowInline;
  };

  // Cancels every open request, and any that is added later.
  void CancelAllRequests();

  // Fails the cancelled and expired requests that wait for weights or memory.
  // Call it periodically while has_waiting_requests().
  void RemoveCancelledAndExpired();
  bool has_waiting_requests() const { return has_waiting_requests_.load(); }

 protected:
  RequestPipeline(const Engine& engine, const Options& options);

  // Runs `event` under the lock, and then advances every request that can
  // advance. The caller must hold no lock.
  void ProcessEvent(absl::FunctionRef<void()> event);

  // The following methods require the lock: call them only from an event or
  // from PullInput().

  // Starts a request. If `request` is an error, such as one from decoding, it
  // completes with that error. Setting the result's `cancelled` cancels it.
  JobPtr AddRequest(uint64_t request_id, absl::StatusOr<MatmulRequest> request);

  // Submits a job that has its own completion handler.
  void AddJob(JobPtr job);

  // The memory that requests hold while they wait for weights.
  int64_t resolving_bytes() const { return resolving_bytes_; }

  // The weight fetches in progress, including those of requests that have
  // failed.
  int fetch_count() const { return fetch_count_; }

  // The most bytes that a front end with OverloadPolicy::kWait should buffer.
  int64_t window_bytes() const { return window_bytes_; }

 private:
  struct Request;
  using RequestPtr = std::shared_ptr<Request>;

  // The front end's interface. The first four run under the lock.

  // Adds at most one request or job. Returns false if it made no progress.
  virtual bool PullInput() { return false; }

  // While this returns false, no request is validated or pulled. The front end
  // calls ProcessEvent() once that may have changed.
  virtual bool HasResponseCapacity() { return true; }

  // Called once for each request, with an upper bound on its result's size.
  virtual int64_t ReserveResponseBytes(int64_t bytes) { return bytes; }

  // Called before the current thread copies `bytes` into staging memory.
  virtual void NotifyBlockingCopy(int64_t /*bytes*/) {}

  // Runs `task` soon, on one of the front end's threads and under no lock.
  virtual void PostTask(std::function<void()> task) = 0;

  // Runs at the end of each ProcessEvent(), under no lock.
  virtual void OnEventProcessed() {}

  // Runs on any thread, under no lock, and must not block.
  virtual void SendResponses(absl::Span<Completion> completions) = 0;

  // The state transitions, in order.
  void StartFetch(const RequestPtr& request);
  void OnWeightsFetched(const RequestPtr& request,
                        absl::StatusOr<ResolvedWeights> weights);
  bool ValidateOrPullNext();
  void ValidateRequest(RequestPtr request);
  bool AdmitNextGroup();
  void StageGroup(const absl::StatusOr<ReservationPtr>& reservation);
  void OnJobsCompleted(absl::Span<const JobPtr> jobs) override;
  void CompleteRequests(absl::Span<const RequestPtr> requests);

  void FailCancelledAndExpired();

  const Engine& engine_;
  const Options options_;
  const int64_t window_bytes_;
  std::atomic<bool> has_waiting_requests_ = false;

  // Guards the members up to `scheduled_mutex_`, and the front end's input
  // state.
  absl::Mutex mutex_;
  bool is_cancelled_ = false;
  absl::flat_hash_set<RequestPtr> fetching_;
  std::list<RequestPtr>
      fetched_;                  // Validated before any new request is pulled.
  int64_t resolving_bytes_ = 0;  // Of `fetching_` and `fetched_`.
  int fetch_count_ = 0;
  std::list<RequestPtr>
      admitting_;                // Validated, and waiting for staging memory.
  std::list<RequestPtr> group_;  // These share the pending reservation.
  std::optional<AdmissionController::WaiterId> waiter_id_;
  std::vector<JobPtr> jobs_to_submit_;  // Once the lock is released.
  std::vector<RequestPtr> failed_;      // Completed once the lock is released.

  // Separate, so that a worker never waits for a staging copy under `mutex_`.
  absl::Mutex scheduled_mutex_;
  absl::flat_hash_map<const Job*, RequestPtr> scheduled_
      ABSL_GUARDED_BY(scheduled_mutex_);
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_ENGINE_REQUEST_PIPELINE_H_
