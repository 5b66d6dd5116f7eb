// Tracks the active RPCs and enforces the limits on their number.

#ifndef GEMMD_SERVER_TRANSPORT_CALL_REGISTRY_H_
#define GEMMD_SERVER_TRANSPORT_CALL_REGISTRY_H_

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/clock.h"
#include "server/memory/connection_quota.h"
#include "server/transport/server_call.h"

namespace gemmd {

// gRPC buffers a complete message before admission control sees its size, so
// the number of concurrent reads is limited: each streaming call has one, and
// single-request calls queue for a read slot. Thread-safe.
class CallRegistry {
 public:
  struct Limits {
    int64_t max_call_count = 65536;
    ConnectionQuota::Limits streams = {.total_limit = 4096,
                                       .per_connection_limit = 128};
    ConnectionQuota::Limits reads = {.total_limit = 256,
                                     .per_connection_limit = 16};
  };

  explicit CallRegistry(const Limits& limits)
      : limits_(limits),
        stream_quota_(limits.streams),
        request_quota_(
            {.total_limit = limits.max_call_count, .per_connection_limit = 1}),
        read_quota_(limits.reads) {}

  // Both return ResourceExhausted, with a retry delay, at a limit.
  // AddSingleRequestCall() reads the request once a read slot is free, and
  // passes it to `on_read`, unless the call ends while it is queued.
  absl::Status AddStreamingCall(const ServerCallPtr& call);
  absl::Status AddSingleRequestCall(const ServerCallPtr& call,
                                    ServerCall::ReadCallback on_read);

  // Ignores a call that was never added.
  void RemoveCall(ServerCall& call);

  // Fails each call whose request read started before `cutoff`.
  void FailTimedOutReads(TimePoint cutoff);

  std::vector<ServerCallPtr> GetCalls() const;
  int64_t size() const;

  // Blocks until no call is registered. Returns false after `timeout`.
  bool WaitUntilEmpty(absl::Duration timeout) const;

 private:
  struct PendingRead {
    ServerCallPtr call;
    ServerCall::ReadCallback on_read;
  };
  using WaitQueue = std::list<PendingRead>;

  struct Entry {
    ServerCallPtr call;
    bool is_stream = false;
    TimePoint read_start_time = TimePoint::Max();
    std::optional<WaitQueue::iterator> pending_read;
  };

  void StartRead(PendingRead pending_read);
  void ReleaseReadSlot(const ServerCall& call);
  std::optional<PendingRead> AcquireSlotForNextRead(
      ConnectionId previous_connection) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  PendingRead DequeuePendingRead(Entry& entry)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Limits limits_;

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<const ServerCall*, Entry> entries_
      ABSL_GUARDED_BY(mutex_);
  ConnectionQuota stream_quota_ ABSL_GUARDED_BY(mutex_);
  // Only counts, for ServerCall::is_only_call_on_connection().
  ConnectionQuota request_quota_ ABSL_GUARDED_BY(mutex_);
  ConnectionQuota read_quota_ ABSL_GUARDED_BY(mutex_);
  // Contains no empty queue.
  std::map<ConnectionId, WaitQueue> wait_queues_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_TRANSPORT_CALL_REGISTRY_H_
