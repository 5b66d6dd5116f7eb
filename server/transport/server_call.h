// One RPC on gRPC's generic asynchronous API, with serialized messages.

#ifndef GEMMD_SERVER_TRANSPORT_SERVER_CALL_H_
#define GEMMD_SERVER_TRANSPORT_SERVER_CALL_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/clock.h"
#include "common/rpc/completion_queue_loop.h"
#include "grpcpp/generic/async_generic_service.h"
#include "server/memory/connection_quota.h"

namespace gemmd {

class ServerCall;
using ServerCallPtr = std::shared_ptr<ServerCall>;

// Thread-safe and non-blocking. Callbacks run on the server's threads, never
// inline, and must not block. Callbacks of different kinds may run
// concurrently. A callback is destroyed once it cannot run again, so it may own
// its handler and, through the handler, this call.
class ServerCall : public std::enable_shared_from_this<ServerCall> {
 public:
  // `message` is null after the client's half-close, or if the call is done.
  using ReadCallback = std::function<void(const grpc::ByteBuffer* message)>;

  // Shuts the queue down when the last copy is destroyed, so that no call
  // starts an operation on a queue that is shut down.
  using QueueHandle = std::shared_ptr<grpc::ServerCompletionQueue>;

  explicit ServerCall(QueueHandle queue) : queue_(std::move(queue)) {}

  const QueueHandle& queue() const { return queue_; }

  const grpc::GenericServerContext& context() const { return context_; }
  ConnectionId connection() const { return connection_; }
  TimePoint arrival_time() const { return arrival_time_; }
  TimePoint deadline() const;

  // Whether its connection had no other single-request call when it arrived.
  bool is_only_call_on_connection() const {
    return is_only_call_on_connection_;
  }

  // At most one read may be pending.
  void Read(ReadCallback on_read);

  // At most one write may be pending. `on_written` receives false if the call
  // is done. A write that is pending for longer than --io-timeout cancels the
  // call.
  void Write(const grpc::ByteBuffer& message,
             std::function<void(bool ok)> on_written);

  // Both finish the call; only the first invocation has an effect.
  // WriteAndFinish() writes a final message, so no write may be pending.
  // Finish() sends `status`, with its retry delay, after any pending write.
  void WriteAndFinish(const grpc::ByteBuffer& message);
  void Finish(const absl::Status& status);

  // Runs `task` asynchronously on the call's completion queue.
  void Post(std::function<void()> task);

  // Whether the call has finished, was cancelled or has passed its deadline.
  // After a null read, this distinguishes a disconnect from a half-close.
  bool is_done() const { return is_done_.load(); }

  // Runs `task` once is_done() is true. Replaces any previous end callback.
  void SetEndCallback(std::function<void()> task);

  // Runs `task` every 100 ms until the call is done, never concurrently.
  void SetTickCallback(std::function<void()> task);

  // Whether a long-lived call should finish, because the daemon is shutting
  // down or the call is older than the maximum connection age.
  bool is_drain_requested() const { return is_drain_requested_.load(); }

  // The remaining methods are for RpcServer and CallRegistry.

  void set_is_only_call_on_connection(bool is_only_call_on_connection) {
    is_only_call_on_connection_ = is_only_call_on_connection;
  }

  struct Hooks {
    std::function<void(const ServerCallPtr&)> on_start;
    std::function<void(ServerCall&)> on_done;  // After `on_start` returns.
  };

  // Asynchronously accepts one call, unless the server shuts down first.
  // `hooks` must outlive the call.
  static void RequestCall(grpc::AsyncGenericService& service,
                          const QueueHandle& queue, const Hooks& hooks);

  struct TimeoutCutoffs {
    TimePoint write_cutoff;  // An older pending write cancels the call.
    TimePoint age_cutoff;    // An older call is requested to drain.
  };
  void OnTick(const TimeoutCutoffs& cutoffs);

  // Returns the status code that the client observes. Requires is_done().
  absl::StatusCode GetStatusCode();

 private:
  void OnStart(const Hooks& hooks);
  void OnStartOrDoneEvent(const Hooks& hooks);
  void* PrepareFinishTag();
  void SendStatus(const absl::Status& status);

  QueueHandle queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer read_buffer_;
  CompletionTag read_tag_;
  CompletionTag write_tag_;
  CompletionTag finish_tag_;
  CompletionTag done_tag_;
  ConnectionId connection_ = 0;
  TimePoint arrival_time_;
  bool is_only_call_on_connection_ = false;
  // The start event and the done event may be processed in either order.
  std::atomic<int> pending_event_count_ = 2;
  std::atomic<bool> is_done_ = false;
  std::atomic<bool> is_drain_requested_ = false;

  absl::Mutex mutex_;
  std::optional<absl::Status> status_ ABSL_GUARDED_BY(mutex_);
  std::optional<TimePoint> write_start_time_ ABSL_GUARDED_BY(mutex_);
  std::function<void()> end_callback_ ABSL_GUARDED_BY(mutex_);
  std::function<void()> tick_callback_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_TRANSPORT_SERVER_CALL_H_
