// Client's construction and matmul methods. The other methods are in internal/.

#include "client/cpp/client.h"

#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/internal/chunked_matmul.h"
#include "client/cpp/internal/connection_pool.h"
#include "client/cpp/internal/proto_conversion.h"
#include "client/cpp/internal/request_splitter.h"
#include "client/cpp/internal/spin_notification.h"
#include "common/base/status_macros.h"

namespace gemmd::client {
namespace {

// A call is split if its inputs or its result exceed this size.
constexpr int64_t kSplitThresholdBytes = 2 * kRowChunkBytes;

// The fixed cost of a call, as the number of bytes with the same transfer time.
constexpr int64_t kOverheadBytes = 4 << 10;

// A successful reply whose payloads have not been copied yet.
struct DeferredReply {
  v1::wire::MatmulResponse response;
  SliceBuffer slice_buffer;
};

// An in-flight matmul. It is first attempted as one stream call. Only the
// daemon knows a weight's shape, so it may reply that the result requires
// splitting.
class AsyncCall : public std::enable_shared_from_this<AsyncCall> {
 public:
  AsyncCall(ConnectionPool& connection_pool, MatmulRequest request,
            const CallOptions& options, Client::Done done)
      : lifetime_token_(connection_pool.AcquireLifetimeToken()),
        connection_pool_(connection_pool),
        request_(std::move(request)),
        call_context_(connection_pool.MakeCallContext(options)),
        progress_(options.progress),
        done_(std::move(done)) {
    ++connection_pool_.active_call_count();
  }

  // Stores a successful reply in `deferred_reply` and passes `done` an empty
  // result, so that the payload copy does not block the shared event loop.
  void DeferReplyCopy(std::optional<DeferredReply>& deferred_reply) {
    deferred_reply_ = &deferred_reply;
  }

  void StartCall(const absl::StatusOr<int64_t>& bytes) {
    if (!bytes.ok()) return PostFailure(bytes.status());
    payload_bytes_ = *bytes;
    if (payload_bytes_ > kSplitThresholdBytes) return RunChunkedOnNewThread();
    SendAttempt();
  }

 private:
  void SendAttempt() {
    connection_ = PickConnection();
    const auto stream = connection_pool_.GetSharedStream(*connection_);
    loop_ = &stream->loop();
    stream->StartCall(
        std::bind_front(&AsyncCall::WriteStreamCall, this), call_context_,
        std::bind_front(&AsyncCall::HandleReply, shared_from_this()));
  }

  // The first call that a completion callback starts reuses the connection of
  // the completed call, so it stays on this thread and avoids lock contention.
  ConnectionPool::Connection* PickConnection() const {
    const AsyncCall* previous_call = std::exchange(completing_call_, nullptr);
    if (previous_call != nullptr && previous_call->connection_ != nullptr &&
        &previous_call->connection_pool_ == &connection_pool_) {
      return previous_call->connection_;
    }
    return &connection_pool_.SelectConnection(payload_bytes_ + kOverheadBytes);
  }

  bool IsSplittable() const {
    const Dims& dims = request_.a.spec.dims;
    return dims.size() > 1 &&
           (request_.options.trans_a || GetElementCount(dims) != dims.back() ||
            dims.back() == 0);
  }

  void WriteStreamCall(v1::wire::StreamCall& call, Encoder& encoder) {
    WriteRequest(request_, {connection_pool_.recent_versions(), encoder},
                 *call.mutable_matmul());
    if (IsSplittable()) call.set_max_result_bytes(kSplitThresholdBytes);
  }

  void HandleReply(const absl::StatusOr<ReplyView>& reply) {
    if (absl::IsOutOfRange(reply.status()) && IsSplittable())
      return RunChunkedOnNewThread();
    if (const auto retry_delay = connection_pool_.ComputeRetryDelay(
            reply.status(), call_context_, backoff_)) {
      return loop_->PostAt(
          GetSteadyTime() + *retry_delay,
          std::bind_front(&AsyncCall::SendAttempt, shared_from_this()));
    }
    if (!reply.ok())
      return CompleteCall(connection_pool_.AnnotateError(reply.status()));
    const v1::wire::MatmulResponse& response = reply->fields->matmul();
    if (deferred_reply_ == nullptr) {
      return CompleteCall(
          ReadResult(response, *reply->slice_buffer, request_.out));
    }
    *deferred_reply_ = {response, *reply->slice_buffer};
    CompleteCall(MatmulResult());
  }

  // A large call runs for milliseconds, so thread creation is negligible.
  void RunChunkedOnNewThread() {
    try {
      std::thread([self = shared_from_this(), this] {
        CompleteCall(RunChunkedMatmul(connection_pool_, request_, call_context_,
                                      progress_));
      }).detach();
    } catch (const std::system_error& error) {
      PostFailure(absl::ResourceExhaustedError(absl::StrCat(
          "cannot create a thread for a large call: ", error.what())));
    }
  }

  void PostFailure(const absl::Status& failure) {
    connection_pool_.loop().Post(
        [self = shared_from_this(), failure] { self->CompleteCall(failure); });
  }

  void CompleteCall(absl::StatusOr<MatmulResult> result) {
    --connection_pool_.active_call_count();
    completing_call_ = this;
    done_(std::move(result));
    completing_call_ = nullptr;
  }

  static inline thread_local const AsyncCall* completing_call_ = nullptr;

  const std::shared_ptr<const void> lifetime_token_;  // Destroyed last.
  ConnectionPool& connection_pool_;
  const MatmulRequest request_;
  const CallContext call_context_;
  const std::function<void(double)> progress_;
  const Client::Done done_;
  std::optional<DeferredReply>* deferred_reply_ = nullptr;
  int64_t payload_bytes_ = 0;
  Backoff backoff_;

  // Used by the most recent attempt.
  ConnectionPool::Connection* connection_ = nullptr;
  EventLoop* loop_ = nullptr;
};

}  // namespace

absl::StatusOr<Client> Client::Create(const ClientOptions& options) {
  GEMMD_ASSIGN_OR_RETURN(auto connection_pool, ConnectionPool::Create(options));
  return Client(std::move(connection_pool));
}

Client::Client(std::unique_ptr<ConnectionPool> connection_pool)
    : connection_pool_(std::move(connection_pool)) {}
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;
Client::~Client() = default;

absl::StatusOr<MatmulResult> Client::Matmul(const MatmulRequest& request,
                                            const CallOptions& options) {
  GEMMD_ASSIGN_OR_RETURN(const int64_t bytes, ValidatePayloadBytes(request));
  if (bytes > kSplitThresholdBytes) {
    return RunChunkedMatmul(*connection_pool_, request,
                            connection_pool_->MakeCallContext(options),
                            options.progress);
  }
  absl::StatusOr<MatmulResult> result;
  SpinNotification completed;
  const auto done = [&](absl::StatusOr<MatmulResult> call_result) {
    result = std::move(call_result);
    completed.Notify();
  };
  std::optional<DeferredReply> deferred_reply;
  const auto call =
      std::make_shared<AsyncCall>(*connection_pool_, request, options, done);
  call->DeferReplyCopy(deferred_reply);
  call->StartCall(bytes);
  completed.WaitForNotification();
  if (deferred_reply)
    return ReadResult(deferred_reply->response, deferred_reply->slice_buffer,
                      request.out);
  return result;
}

void Client::MatmulAsync(MatmulRequest request, const CallOptions& options,
                         Done done) {
  const absl::StatusOr<int64_t> bytes = ValidatePayloadBytes(request);
  std::make_shared<AsyncCall>(*connection_pool_, std::move(request), options,
                              std::move(done))
      ->StartCall(bytes);
}

}  // namespace gemmd::client
