#include "server/transport/call_registry.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/rpc/status.h"

namespace gemmd {
namespace {

constexpr absl::Duration kRetryDelay = absl::Milliseconds(100);

absl::Status MakeCallLimitError(absl::string_view limit_description) {
  return AttachRetryDelay(absl::ResourceExhaustedError(absl::StrCat(
                              "too many ", limit_description, "; retry after ",
                              absl::FormatDuration(kRetryDelay))),
                          kRetryDelay);
}

}  // namespace

absl::Status CallRegistry::AddStreamingCall(const ServerCallPtr& call) {
  absl::MutexLock lock(&mutex_);
  if (!stream_quota_.TryAdd(call->connection(), 1)) {
    return MakeCallLimitError(absl::StrFormat(
        "streams: the limits are %d per connection and %d in total",
        limits_.streams.per_connection_limit, limits_.streams.total_limit));
  }
  entries_[call.get()] = {.call = call, .is_stream = true};
  return absl::OkStatus();
}

absl::Status CallRegistry::AddSingleRequestCall(
    const ServerCallPtr& call, ServerCall::ReadCallback on_read) {
  {
    absl::MutexLock lock(&mutex_);
    if (std::ssize(entries_) >= limits_.max_call_count) {
      return MakeCallLimitError(
          absl::StrCat("calls: the limit is ", limits_.max_call_count));
    }
    Entry& entry = entries_[call.get()] = {.call = call};
    call->set_is_only_call_on_connection(
        request_quota_.HasCapacityFor(call->connection(), 0));
    request_quota_.Add(call->connection(), 1);
    if (!read_quota_.TryAdd(call->connection(), 1)) {
      WaitQueue& wait_queue = wait_queues_[call->connection()];
      entry.pending_read =
          wait_queue.insert(wait_queue.end(), {call, std::move(on_read)});
      return absl::OkStatus();
    }
    entry.read_start_time = call->arrival_time();
  }
  StartRead({call, std::move(on_read)});  // NOLINT(bugprone-use-after-move)
  return absl::OkStatus();
}

void CallRegistry::StartRead(PendingRead pending_read) {
  ServerCall& call = *pending_read.call;
  call.Read([this, pending_read = std::move(pending_read)](
                const grpc::ByteBuffer* message) {
    ReleaseReadSlot(*pending_read.call);
    pending_read.on_read(message);
  });
}

void CallRegistry::ReleaseReadSlot(const ServerCall& call) {
  std::optional<PendingRead> next_read;
  {
    absl::MutexLock lock(&mutex_);
    if (const auto entry = entries_.find(&call); entry != entries_.end()) {
      entry->second.read_start_time = TimePoint::Max();
    }
    read_quota_.Remove(call.connection(), 1);
    next_read = AcquireSlotForNextRead(call.connection());
  }
  if (next_read) StartRead(*std::move(next_read));
}

// Visits the connections in round-robin order, after `previous_connection`.
std::optional<CallRegistry::PendingRead> CallRegistry::AcquireSlotForNextRead(
    ConnectionId previous_connection) {
  auto wait_queue = wait_queues_.upper_bound(previous_connection);
  for (size_t visited_count = 0; visited_count < wait_queues_.size();
       ++visited_count, ++wait_queue) {
    if (wait_queue == wait_queues_.end()) wait_queue = wait_queues_.begin();
    if (read_quota_.TryAdd(wait_queue->first, 1)) {
      Entry& entry = entries_[wait_queue->second.front().call.get()];
      entry.read_start_time = GetSteadyTime();
      return DequeuePendingRead(entry);
    }
  }
  return std::nullopt;
}

CallRegistry::PendingRead CallRegistry::DequeuePendingRead(Entry& entry) {
  const auto wait_queue = wait_queues_.find(entry.call->connection());
  PendingRead pending_read = std::move(**entry.pending_read);
  wait_queue->second.erase(*entry.pending_read);
  if (wait_queue->second.empty()) wait_queues_.erase(wait_queue);
  entry.pending_read.reset();
  return pending_read;
}

void CallRegistry::RemoveCall(ServerCall& call) {
  absl::MutexLock lock(&mutex_);
  const auto entry = entries_.find(&call);
  if (entry == entries_.end()) return;
  (entry->second.is_stream ? stream_quota_ : request_quota_)
      .Remove(call.connection(), 1);
  if (entry->second.pending_read) DequeuePendingRead(entry->second);
  entries_.erase(entry);
}

void CallRegistry::FailTimedOutReads(TimePoint cutoff) {
  std::vector<ServerCallPtr> timed_out_calls;
  {
    absl::MutexLock lock(&mutex_);
    for (const auto& [key, entry] : entries_) {
      if (entry.read_start_time < cutoff) timed_out_calls.push_back(entry.call);
    }
  }
  for (const ServerCallPtr& call : timed_out_calls) {
    call->Finish(
        absl::DeadlineExceededError("the request message was not received "
                                    "within the daemon's --io-timeout"));
  }
}

std::vector<ServerCallPtr> CallRegistry::GetCalls() const {
  std::vector<ServerCallPtr> calls;
  absl::MutexLock lock(&mutex_);
  for (const auto& [key, entry] : entries_) calls.push_back(entry.call);
  return calls;
}

int64_t CallRegistry::size() const {
  absl::MutexLock lock(&mutex_);
  return std::ssize(entries_);
}

// Polls, so that removing a call never has to signal a waiter.
bool CallRegistry::WaitUntilEmpty(absl::Duration timeout) const {
  const TimePoint deadline = GetSteadyTime() + timeout;
  while (size() > 0) {
    if (GetSteadyTime() >= deadline) return false;
    absl::SleepFor(absl::Milliseconds(1));
  }
  return true;
}

}  // namespace gemmd
