#include "server/memory/admission_controller.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/integer_math.h"
#include "common/base/retry_delay.h"

namespace gemmd {
namespace {

constexpr absl::Duration kRetryDelay = absl::Milliseconds(20);

template <typename... Args>
absl::Status MakeRejection(const ReservationRequest& request,
                           const absl::FormatSpec<Args...>& cause_format,
                           const Args&... args) {
  return AttachRetryDelay(
      absl::ResourceExhaustedError(
          absl::StrFormat("cannot reserve %d bytes: %s; retry after %s",
                          request.bytes, absl::StrFormat(cause_format, args...),
                          absl::FormatDuration(kRetryDelay))),
      kRetryDelay);
}

ReservationRequest AlignRequest(ReservationRequest request) {
  request.bytes = RoundUp(std::max<int64_t>(request.bytes, 1),
                          AdmissionController::kAlignment);
  return request;
}

}  // namespace

MemoryReservation::~MemoryReservation() { owner_.ReleaseReservation(*this); }

AdmissionController::AdmissionController(const HostDeviceRange& staging)
    : staging_(staging),
      allocator_(GetCapacity(MemoryClass::kUnaryCall)),
      connection_quota_(
          {.total_limit = std::numeric_limits<int64_t>::max(),
           .per_connection_limit = GetCapacity(MemoryClass::kUnaryCall) / 4}),
      response_quota_({.total_limit = GetCapacity(MemoryClass::kResponse),
                       .per_connection_limit =
                           GetCapacity(MemoryClass::kUnaryCall) / 16}) {}

int64_t AdmissionController::GetCapacity(MemoryClass memory_class) const {
  const int64_t quarter_bytes = staging_.bytes / 4 / kAlignment * kAlignment;
  switch (memory_class) {
    case MemoryClass::kResponse:
    case MemoryClass::kPageable:
      return 2 * quarter_bytes;
    case MemoryClass::kUpload:
      return 3 * quarter_bytes;
    case MemoryClass::kUnaryCall:
    case MemoryClass::kStreamCall:
      return 4 * quarter_bytes;
  }
  std::unreachable();
}

absl::StatusOr<ReservationPtr> AdmissionController::TryReserve(
    ReservationRequest request) {
  absl::MutexLock lock(&mutex_);
  if (request.memory_class == MemoryClass::kUnaryCall &&
      !connection_quota_.HasCapacityFor(request.connection, 0)) {
    return MakeRejection(
        request,
        "this connection's calls and unread responses hold %d bytes, and the "
        "per-connection limit is %d bytes (--memory-bytes / 4)",
        connection_quota_.GetUsage(request.connection),
        connection_quota_.limits().per_connection_limit);
  }
  if (request.memory_class == MemoryClass::kStreamCall && !waiters_.empty()) {
    return MakeRejection(request, "%d earlier reservations are queued",
                         waiters_.size());
  }
  return GrantRequest(AlignRequest(request));
}

absl::StatusOr<ReservationPtr> AdmissionController::GrantRequest(
    const ReservationRequest& request) {
  const int64_t capacity = GetCapacity(request.memory_class);
  HostDeviceRange range;
  if (request.memory_class == MemoryClass::kPageable) {
    if (stats_.pageable_bytes > capacity - request.bytes) {
      return MakeRejection(request,
                           "unread responses and calls that wait for weights "
                           "hold %d of %d pageable bytes (--memory-bytes / 2)",
                           stats_.pageable_bytes, capacity);
    }
  } else {
    if (request.memory_class == MemoryClass::kUpload &&
        stats_.upload_bytes > capacity - request.bytes) {
      return MakeRejection(
          request, "other uploads hold %d of %d bytes (--memory-bytes * 3 / 4)",
          stats_.upload_bytes, capacity);
    }
    const std::optional<int64_t> offset = allocator_.Allocate(request.bytes);
    if (!offset) {
      return MakeRejection(request,
                           "other calls hold %d of %d bytes (--memory-bytes)",
                           stats_.pinned_bytes, staging_.bytes);
    }
    range = staging_.GetSubrange(*offset, request.bytes);
  }
  UpdateUsage(request, request.bytes);
  return std::make_shared<MemoryReservation>(*this, request, range);
}

void AdmissionController::UpdateUsage(const ReservationRequest& request,
                                      int64_t delta_bytes) {
  const MemoryClass memory_class = request.memory_class;
  (memory_class == MemoryClass::kPageable ? stats_.pageable_bytes
                                          : stats_.pinned_bytes) += delta_bytes;
  if (memory_class == MemoryClass::kResponse) {
    response_quota_.Add(request.connection, delta_bytes);
  }
  if (memory_class == MemoryClass::kUpload) {
    stats_.upload_bytes += delta_bytes;
  } else {
    connection_quota_.Add(request.connection, delta_bytes);
  }
}

AdmissionController::WaiterId AdmissionController::Reserve(
    ReservationRequest request, Callback callback) {
  absl::ReleasableMutexLock lock(&mutex_);
  const WaiterId waiter_id = next_waiter_id_++;
  waiters_.try_emplace(waiter_id, AlignRequest(request), std::move(callback));
  lock.Release();
  GrantWaiters();
  return waiter_id;
}

bool AdmissionController::CancelReservation(WaiterId waiter_id) {
  absl::ReleasableMutexLock lock(&mutex_);
  const auto waiter = waiters_.extract(waiter_id);
  lock.Release();
  GrantWaiters();
  return !waiter.empty();
}

bool AdmissionController::TryChargeToResponseQuota(
    MemoryReservation& reservation) {
  if (reservation.is_response_) return true;
  absl::MutexLock lock(&mutex_);
  ReservationRequest& request = reservation.request_;
  if (!reservation.is_response_ &&
      response_quota_.TryAdd(request.connection, request.bytes)) {
    request.memory_class = MemoryClass::kResponse;
    reservation.is_response_ = true;
  }
  return reservation.is_response_;
}

void AdmissionController::ReleaseReservation(
    const MemoryReservation& reservation) {
  {
    absl::MutexLock lock(&mutex_);
    UpdateUsage(reservation.request_, -reservation.request_.bytes);
    const HostDeviceRange& range = reservation.range();
    if (range.bytes == 0) return;
    allocator_.Free(range.host - staging_.host, range.bytes);
    if (waiters_.empty()) return;
  }
  GrantWaiters();
}

void AdmissionController::GrantWaiters() {
  std::vector<std::pair<Callback, absl::StatusOr<ReservationPtr>>> results;
  {
    absl::MutexLock lock(&mutex_);
    for (; !waiters_.empty(); waiters_.erase(waiters_.begin())) {
      auto& [request, callback] = waiters_.begin()->second;
      absl::StatusOr<ReservationPtr> reservation = GrantRequest(request);
      if (!reservation.ok() && stats_.pinned_bytes > stats_.upload_bytes) break;
      results.emplace_back(std::move(callback), std::move(reservation));
    }
  }
  for (auto& [callback, reservation] : results) {
    callback(std::move(reservation));
  }
}

AdmissionController::Stats AdmissionController::stats() const {
  absl::MutexLock lock(&mutex_);
  Stats stats = stats_;
  stats.response_bytes = response_quota_.used();
  stats.waiter_count = std::ssize(waiters_);
  return stats;
}

}  // namespace gemmd
