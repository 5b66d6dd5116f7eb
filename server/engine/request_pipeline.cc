#include "server/engine/request_pipeline.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "server/engine/matmul_task.h"

namespace gemmd {
namespace {

// Small requests share one reservation, and so the cost of the admission lock.
// With one reservation each, threads contended for it at 150,000 calls/s.
constexpr int64_t kMaxGroupBytes = 512 << 10;

// The approximate heap memory that a weight fetch retains.
constexpr int64_t kFetchBytes = 4096;

// Saturates a fast link, and is within one connection's response quota.
int64_t ComputeWindowBytes(const AdmissionController& admission) {
  return std::min<int64_t>(
      32 << 20, admission.GetCapacity(MemoryClass::kStreamCall) / 16);
}

}  // namespace

struct RequestPipeline::Request {
  Request(const Engine& engine, uint64_t id, MatmulRequest request)
      : id(id), task(engine, std::move(request)) {}

  int64_t GetResolvingBytes() const {
    return task.GetPayloadBytes() + int64_t{sizeof(*this)};
  }

  const uint64_t id;
  const TimePoint arrival_time = GetSteadyTime();
  MatmulTask task;
  Job job;  // Holds the request's status and deadline in every state.
  int64_t reserved_response_bytes = 0;
  ReservationPtr payload_reservation;  // While it waits for weights.
};

RequestPipeline::RequestPipeline(const Engine& engine, const Options& options)
    : engine_(engine),
      options_(options),
      window_bytes_(ComputeWindowBytes(engine.admission)) {}

void RequestPipeline::ProcessEvent(absl::FunctionRef<void()> event) {
  std::vector<JobPtr> jobs;
  std::vector<RequestPtr> failed;
  {
    absl::MutexLock lock(&mutex_);
    event();
    while (ValidateOrPullNext() || AdmitNextGroup()) {
    }
    has_waiting_requests_ = resolving_bytes_ > 0 || waiter_id_.has_value();
    jobs.swap(jobs_to_submit_);
    failed.swap(failed_);
  }
  if (!failed.empty()) CompleteRequests(failed);
  if (!jobs.empty()) {
    engine_.scheduler.SubmitJobs(std::move(jobs), options_.dispatch_mode);
  }
  OnEventProcessed();
}

JobPtr RequestPipeline::AddRequest(uint64_t request_id,
                                   absl::StatusOr<MatmulRequest> decoded) {
  absl::Status status = decoded.status();
  const auto request = std::make_shared<Request>(
      engine_, request_id, std::move(decoded).value_or(MatmulRequest()));
  Job& job = request->job;
  job.status = std::move(status);
  job.connection = options_.connection;
  job.deadline = std::min(request->task.request().deadline, options_.deadline);
  job.cancelled = is_cancelled_;
  if (auto weights =
          FindResidentWeights(request->task.request(), engine_.weights)) {
    request->task.set_weights(*std::move(weights));
    ValidateRequest(request);
  } else {
    StartFetch(request);
  }
  return {request, &job};
}

void RequestPipeline::AddJob(JobPtr job) {
  job->connection = options_.connection;
  jobs_to_submit_.push_back(std::move(job));
}

void RequestPipeline::StartFetch(const RequestPtr& request) {
  // Without flow control, the pageable budget bounds what waits. The fetch has
  // its own reservation, since it continues after its request has failed.
  ReservationPtr fetch_reservation;
  if (options_.overload_policy == OverloadPolicy::kReject) {
    const auto reserve_pageable = [&](int64_t bytes) {
      auto reservation = engine_.admission.TryReserve(
          {MemoryClass::kPageable, options_.connection, bytes});
      request->job.status.Update(reservation.status());
      return std::move(reservation).value_or(nullptr);
    };
    fetch_reservation = reserve_pageable(kFetchBytes);
    request->payload_reservation =
        reserve_pageable(request->task.GetPayloadBytes());
    if (!request->job.status.ok()) return ValidateRequest(request);
  }
  fetching_.insert(request);
  resolving_bytes_ += request->GetResolvingBytes();
  ++fetch_count_;
  FetchWeights(
      request->task.request(), engine_.weights,
      [self = shared_from_this(), weak = std::weak_ptr(request),
       fetch_reservation](absl::StatusOr<ResolvedWeights> weights) {
        self->PostTask([self, weak, weights = std::move(weights)]() mutable {
          self->ProcessEvent(
              [&] { self->OnWeightsFetched(weak.lock(), std::move(weights)); });
        });
      });
}

void RequestPipeline::OnWeightsFetched(
    const RequestPtr& request, absl::StatusOr<ResolvedWeights> weights) {
  --fetch_count_;
  if (fetching_.erase(request) == 0) return;  // It has failed in the meantime.
  request->job.status = weights.status();
  if (weights.ok()) request->task.set_weights(*std::move(weights));
  fetched_.push_back(request);
}

// Returns whether it made progress.
bool RequestPipeline::ValidateOrPullNext() {
  if (waiter_id_ || !HasResponseCapacity()) return false;
  if (fetched_.empty()) return PullInput();
  resolving_bytes_ -= fetched_.front()->GetResolvingBytes();
  ValidateRequest(std::move(fetched_.front()));
  fetched_.pop_front();
  return true;
}

// Every request passes through here once, including those that have failed.
void RequestPipeline::ValidateRequest(RequestPtr request) {
  absl::Status& status = request->job.status;
  request->payload_reservation.reset();
  if (status.ok()) status = request->task.Validate();
  request->reserved_response_bytes =
      ReserveResponseBytes(status.ok() ? request->task.staging_bytes() : 0);
  if (status.ok()) {
    admitting_.push_back(std::move(request));
  } else {
    failed_.push_back(std::move(request));
  }
}

// Reserves staging memory for the next few requests. Returns whether it made
// progress.
bool RequestPipeline::AdmitNextGroup() {
  if (waiter_id_ || admitting_.empty()) return false;
  const bool can_wait = options_.overload_policy == OverloadPolicy::kWait;
  ReservationRequest reservation_request = {
      can_wait ? MemoryClass::kStreamCall : MemoryClass::kUnaryCall,
      options_.connection};
  do {
    reservation_request.bytes += admitting_.front()->task.staging_bytes();
    group_.splice(group_.end(), admitting_, admitting_.begin());
  } while (!admitting_.empty() &&
           reservation_request.bytes +
                   admitting_.front()->task.staging_bytes() <=
               std::min(kMaxGroupBytes, window_bytes_));

  const auto reservation = engine_.admission.TryReserve(reservation_request);
  if (reservation.ok() || !can_wait) {
    StageGroup(reservation);
    return true;
  }
  waiter_id_ = engine_.admission.Reserve(
      reservation_request,
      [self = shared_from_this()](absl::StatusOr<ReservationPtr> granted) {
        self->PostTask([self, granted = std::move(granted)] {
          self->ProcessEvent([&] { self->StageGroup(granted); });
        });
      });
  return false;
}

void RequestPipeline::StageGroup(
    const absl::StatusOr<ReservationPtr>& reservation) {
  waiter_id_.reset();
  int64_t offset = 0;
  for (RequestPtr& request : group_) {
    Job& job = request->job;
    absl::StatusOr<JobDescriptor> descriptor;
    if (reservation.ok()) {
      NotifyBlockingCopy(request->task.input_bytes());
      descriptor = request->task.StageInputs(*reservation, offset);
      offset += request->task.staging_bytes();
    } else {
      descriptor = reservation.status();
    }
    if (!descriptor.ok()) {
      job.status = descriptor.status();
      failed_.push_back(std::move(request));
      continue;
    }
    job.subtasks =
        SubtaskIterator(*std::move(descriptor), engine_.limits.batch);
    job.completion_handler = shared_from_this();
    jobs_to_submit_.emplace_back(request, &job);
    absl::MutexLock lock(&scheduled_mutex_);
    scheduled_.emplace(&job, std::move(request));
  }
  group_.clear();
}

void RequestPipeline::OnJobsCompleted(absl::Span<const JobPtr> jobs) {
  absl::InlinedVector<RequestPtr, 1> requests;
  requests.reserve(jobs.size());
  {
    absl::MutexLock lock(&scheduled_mutex_);
    for (const JobPtr& job : jobs) {
      requests.push_back(std::move(scheduled_.extract(job.get()).mapped()));
    }
  }
  CompleteRequests(requests);
}

void RequestPipeline::CompleteRequests(absl::Span<const RequestPtr> requests) {
  const TimePoint now = GetSteadyTime();
  absl::InlinedVector<Completion, 1> completions;
  absl::InlinedVector<CallRecord, 1> records;
  completions.reserve(requests.size());
  records.reserve(requests.size());
  for (const RequestPtr& request : requests) {
    MatmulTask& task = request->task;
    completions.push_back({request->id, request->reserved_response_bytes,
                           task.TakeResult(request->job)});
    const absl::Status& status = completions.back().result.status();
    records.push_back({.code = status.code(),
                       .duration = now - request->arrival_time,
                       .received_bytes = task.GetPayloadBytes(),
                       .sent_bytes = status.ok() ? task.GetResultBytes() : 0});
  }
  SendResponses(absl::MakeSpan(completions));
  engine_.metrics.RecordCalls(records);
}

void RequestPipeline::CancelAllRequests() {
  ProcessEvent([&] {
    is_cancelled_ = true;
    if (has_waiting_requests_) FailCancelledAndExpired();
    absl::MutexLock lock(&scheduled_mutex_);
    for (const auto& [job, request] : scheduled_) request->job.cancelled = true;
  });
}

void RequestPipeline::RemoveCancelledAndExpired() {
  ProcessEvent([&] { FailCancelledAndExpired(); });
}

void RequestPipeline::FailCancelledAndExpired() {
  const TimePoint now = GetSteadyTime();
  const auto has_failed = [&](const RequestPtr& request) {
    if (is_cancelled_) request->job.cancelled = true;
    return request->job.FailIfCancelledOrExpired(now);
  };
  const auto fail_if_resolving = [&](const RequestPtr& request) {
    if (!has_failed(request)) return false;
    resolving_bytes_ -= request->GetResolvingBytes();
    ValidateRequest(request);
    return true;
  };
  const auto fail_if_admitting = [&](const RequestPtr& request) {
    if (!has_failed(request)) return false;
    failed_.push_back(request);
    return true;
  };
  absl::erase_if(fetching_, fail_if_resolving);
  std::erase_if(fetched_, fail_if_resolving);
  std::erase_if(group_, fail_if_admitting);
  std::erase_if(admitting_, fail_if_admitting);
  if (waiter_id_ && group_.empty() &&
      engine_.admission.CancelReservation(*waiter_id_)) {
    waiter_id_.reset();
  }
}

}  // namespace gemmd
