// Admission control: grants request memory within the configured budgets.

#ifndef GEMMD_SERVER_MEMORY_ADMISSION_CONTROLLER_H_
#define GEMMD_SERVER_MEMORY_ADMISSION_CONTROLLER_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/memory/connection_quota.h"
#include "server/memory/host_device_range.h"
#include "server/memory/range_allocator.h"

namespace gemmd {

class AdmissionController;

// The budget that a reservation is charged to. All but kPageable are staging
// memory.
enum class MemoryClass : uint8_t {
  kUnaryCall,   // Subject to the per-connection limit.
  kStreamCall,  // Subject to its stream's flow control window instead.
  kUpload,      // Held until the client closes the upload.
  kResponse,    // A request's memory, until the client has read the result.
  kPageable,    // Heap memory, which is only counted here.
};

struct ReservationRequest {
  MemoryClass memory_class = MemoryClass::kUnaryCall;
  ConnectionId connection = 0;
  int64_t bytes = 0;
};

// Granted memory. Any thread may destroy it, which releases the memory.
class MemoryReservation {
 public:
  MemoryReservation(AdmissionController& owner,
                    const ReservationRequest& request, HostDeviceRange range)
      : owner_(owner), request_(request), range_(range) {}
  MemoryReservation(const MemoryReservation&) = delete;
  MemoryReservation& operator=(const MemoryReservation&) = delete;
  ~MemoryReservation();

  // Empty for MemoryClass::kPageable.
  const HostDeviceRange& range() const { return range_; }

 private:
  friend class AdmissionController;

  AdmissionController& owner_;
  ReservationRequest request_;
  const HostDeviceRange range_;
  std::atomic<bool> is_response_ = false;
};

using ReservationPtr = std::shared_ptr<MemoryReservation>;

// The limits, as fractions of the staging memory:
//   uploads           3/4
//   unread responses  1/2, and 1/16 for one connection
//   pageable memory   1/2, in addition to the staging memory
//   one connection    1/4 of both together; then its unary calls are rejected
//
// Thread-safe; outlives its reservations.
class AdmissionController {
 public:
  static constexpr int64_t kAlignment = 256;

  using Callback =
      std::move_only_function<void(absl::StatusOr<ReservationPtr>)>;
  using WaiterId = uint64_t;

  struct Stats {
    int64_t pinned_bytes = 0;  // Includes uploads and responses.
    int64_t upload_bytes = 0;
    int64_t response_bytes = 0;
    int64_t pageable_bytes = 0;
    int64_t waiter_count = 0;
  };

  explicit AdmissionController(const HostDeviceRange& staging);

  // Returns the size of the largest reservation that can ever be granted.
  int64_t GetCapacity(MemoryClass memory_class) const;

  // ResourceExhausted, with a retry delay: the memory is not available now, or
  // the request is a kStreamCall and earlier ones are waiting.
  absl::StatusOr<ReservationPtr> TryReserve(ReservationRequest request);

  // Queues `request` in FIFO order. `callback` runs once, under no lock, in
  // this call or in a reservation's destructor. It gets ResourceExhausted if
  // only uploads hold the memory, since their client may be waiting for this
  // request.
  WaiterId Reserve(ReservationRequest request, Callback callback);

  // Removes a waiter. Returns false if its callback runs or has run.
  bool CancelReservation(WaiterId waiter_id);

  // Reclassifies `reservation` as kResponse if that quota allows. Idempotent,
  // so each request that shares the reservation may call it.
  bool TryChargeToResponseQuota(MemoryReservation& reservation);

  Stats stats() const;

 private:
  friend class MemoryReservation;

  absl::StatusOr<ReservationPtr> GrantRequest(const ReservationRequest& request)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateUsage(const ReservationRequest& request, int64_t delta_bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReleaseReservation(const MemoryReservation& reservation);
  void GrantWaiters();

  const HostDeviceRange staging_;
  mutable absl::Mutex mutex_;
  RangeAllocator allocator_ ABSL_GUARDED_BY(mutex_);
  ConnectionQuota connection_quota_
      ABSL_GUARDED_BY(mutex_);  // Without uploads.
  ConnectionQuota response_quota_ ABSL_GUARDED_BY(mutex_);
  Stats stats_ ABSL_GUARDED_BY(mutex_);
  std::map<WaiterId, std::pair<ReservationRequest, Callback>> waiters_
      ABSL_GUARDED_BY(mutex_);
  WaiterId next_waiter_id_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_MEMORY_ADMISSION_CONTROLLER_H_
