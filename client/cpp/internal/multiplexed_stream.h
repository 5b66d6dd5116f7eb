// Multiplexes many calls on one MatmulStream RPC.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_MULTIPLEXED_STREAM_H_
#define GEMMD_CLIENT_CPP_INTERNAL_MULTIPLEXED_STREAM_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <stop_token>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/internal/backoff.h"
#include "client/cpp/internal/event_loop.h"
#include "common/rpc/codec.h"
#include "grpcpp/generic/generic_stub.h"
#include "wire/gemmd.pb.h"

namespace gemmd::client {

// No further call is coalesced into a message that has reached this size.
inline constexpr int64_t kCoalescedMessageBytes = 256 << 10;

// Valid only until the ReplyHandler returns.
struct ReplyView {
  const v1::wire::StreamReply* fields;
  const SliceBuffer* slice_buffer;
};

// Coalesces calls without a timer: a call is written immediately if no write is
// pending, and otherwise with all queued calls when that write completes.
// Thread-safe.
class MultiplexedStream
    : public std::enable_shared_from_this<MultiplexedStream> {
 public:
  using CallWriter = absl::FunctionRef<void(v1::wire::StreamCall&, Encoder&)>;
  using ReplyHandler = std::function<void(absl::StatusOr<ReplyView>)>;

  struct Options {
    std::shared_ptr<grpc::ChannelInterface> channel;
    std::unique_ptr<grpc::ClientContext> context;
    std::stop_token shutdown_token;              // Cancels all calls.
    std::shared_ptr<const void> lifetime_token;  // Keeps the event loop alive.
  };

  // When the last copy of the returned pointer is destroyed, the stream
  // completes its pending calls and closes.
  static std::shared_ptr<MultiplexedStream> Open(EventLoop& loop,
                                                 Options options);

  // Runs `write` and encodes the call on the calling thread. `handler` runs
  // once on the event loop, by the deadline even if the daemon is unresponsive.
  void StartCall(CallWriter write, const CallContext& call_context,
                 ReplyHandler handler);

  // False once the stream has failed or the daemon has requested a drain.
  bool is_usable() const { return is_usable_; }
  EventLoop& loop() const { return loop_; }

 private:
  using StopCallback = std::stop_callback<std::function<void()>>;

  struct PendingCall {
    std::vector<grpc::Slice> message;  // Empty once it is written.
    CallContext call_context;
    ReplyHandler handler;
    std::unique_ptr<StopCallback> on_stop;
  };

  MultiplexedStream(EventLoop& loop, Options options);

  // Sets the callback of `tag` to `method`, and keeps this stream alive for it.
  void* BindTag(CompletionTag& tag, void (MultiplexedStream::*method)(bool));
  void CloseWhenIdle();
  void FlushWrites();
  std::vector<grpc::Slice> TakeNextMessage()
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ScheduleExpiryCheck(TimePoint due_time)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // These run on the event loop.
  void OnTimer(TimePoint due_time);
  void FailExpiredCalls();
  void OnWritten(bool ok);
  void StartRead();
  void OnRead(bool ok);
  void OnFinished(bool ok);
  void DispatchReplies(const v1::wire::MatmulStreamResponse& response,
                       const SliceBuffer& slice_buffer);

  Options options_;
  EventLoop& loop_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> rpc_;
  StopCallback on_shutdown_;
  CompletionTag write_tag_;  // For StartCall(), Write() and WritesDone().
  CompletionTag read_tag_;   // For Read() and Finish().
  grpc::ByteBuffer read_buffer_;
  grpc::Status finish_status_;
  std::atomic<uint64_t> last_id_ = 0;
  std::atomic<bool> is_usable_ = true;

  absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, PendingCall> pending_calls_
      ABSL_GUARDED_BY(mutex_);
  std::deque<uint64_t> unwritten_ids_ ABSL_GUARDED_BY(mutex_);
  v1::wire::MatmulStreamRequest unwritten_cancellations_
      ABSL_GUARDED_BY(mutex_);
  TimePoint expiry_check_time_ ABSL_GUARDED_BY(mutex_) = TimePoint::Max();
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);  // Set when the RPC ends.
  bool is_writing_ ABSL_GUARDED_BY(mutex_) = true;
  bool is_dispatching_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_flush_posted_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_close_requested_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_writable_ ABSL_GUARDED_BY(mutex_) = true;
};

using Streams = std::vector<std::shared_ptr<MultiplexedStream>>;

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_MULTIPLEXED_STREAM_H_
