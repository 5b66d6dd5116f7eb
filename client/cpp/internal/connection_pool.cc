#include "client/cpp/internal/connection_pool.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cpp/internal/credentials.h"
#include "common/base/core_count.h"
#include "common/base/status_macros.h"
#include "common/rpc/deadline.h"
#include "common/rpc/process_tuning.h"
#include "common/rpc/status.h"
#include "grpcpp/create_channel.h"

namespace gemmd::client {
namespace {

// gRPC load-balances a stream and sends its token only when it starts, so each
// connection replaces its shared stream at this age.
constexpr absl::Duration kMaxStreamAge = absl::Seconds(1);

constexpr absl::Duration kFirstResponseTimeout = absl::Seconds(3);
constexpr int kMaxConnections = 256;

grpc::ChannelArguments MakeChannelArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetLoadBalancingPolicyName("round_robin");
  // Otherwise channels with equal arguments share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC would retry a whole stream; this client retries individual calls.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  return arguments;
}

absl::Status AttachTrailerRetryDelay(const grpc::ClientContext& context,
                                     absl::Status status) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto retry_delay = trailers.find(kRetryDelayKey);
  int64_t delay_milliseconds = 0;
  if (retry_delay == trailers.end() ||
      !absl::SimpleAtoi(
          {retry_delay->second.data(), retry_delay->second.size()},
          &delay_milliseconds) ||
      delay_milliseconds < 0) {
    return status;
  }
  return AttachRetryDelay(std::move(status),
                          absl::Milliseconds(delay_milliseconds));
}

}  // namespace

struct ConnectionPool::Connection {
  void ReleaseStreamIfExpired(TimePoint now) {
    std::shared_ptr<MultiplexedStream> old_stream;
    const absl::MutexLock lock(&mutex);
    if (now >= stream_expiry_time) old_stream = std::move(stream);
  }

  std::shared_ptr<grpc::Channel> channel;
  absl::Mutex mutex;
  std::shared_ptr<MultiplexedStream> stream ABSL_GUARDED_BY(mutex);
  TimePoint stream_expiry_time ABSL_GUARDED_BY(mutex);
  EventLoop loop;  // Declared last, because its tasks use the other members.
};

absl::StatusOr<std::unique_ptr<ConnectionPool>> ConnectionPool::Create(
    const ClientOptions& options) {
  if (options.connections < 0 || options.connections > kMaxConnections) {
    return absl::InvalidArgumentError(
        absl::StrCat("connections is ", options.connections, "; expected 1 to ",
                     kMaxConnections, ", or 0 for the default"));
  }
  GEMMD_ASSIGN_OR_RETURN(std::string token, ReadToken(options));
  GEMMD_ASSIGN_OR_RETURN(const auto credentials, ReadCredentials(options));
  DisableDeadlockDetection();
  RaiseMallocTrimThreshold();
  return std::unique_ptr<ConnectionPool>(
      new ConnectionPool(options, std::move(token), credentials));
}

ConnectionPool::ConnectionPool(
    const ClientOptions& options, std::string initial_token,
    const std::shared_ptr<grpc::ChannelCredentials>& credentials)
    : options_(options),
      initial_token_(std::move(initial_token)),
      lifetime_token_(
          &lifetime_tokens_released_,
          [](absl::Notification* notification) { notification->Notify(); }) {
  connections_.resize(options.connections > 0
                          ? options.connections
                          : std::clamp(GetUsableCoreCount(), 2, 8));
  for (auto& connection : connections_) {
    connection = std::make_unique<Connection>();
    connection->channel = grpc::CreateCustomChannel(options.server, credentials,
                                                    MakeChannelArguments());
  }
  stub_ = v1::Gemm::NewStub(connections_.front()->channel);
}

ConnectionPool::~ConnectionPool() {
  shutdown_source_.request_stop();
  for (auto& connection : connections_) {
    connection->ReleaseStreamIfExpired(TimePoint::Max());
  }
  lifetime_token_.reset();
  lifetime_tokens_released_.WaitForNotification();
}

CallContext ConnectionPool::MakeCallContext(const CallOptions& options) const {
  const TimePoint now = GetSteadyTime();
  const TimePoint deadline = now + options.timeout.value_or(options_.timeout);
  return {
      .deadline = deadline,
      .retry_deadline = options.timeout || has_received_response_
                            ? deadline
                            : std::min(deadline, now + kFirstResponseTimeout),
      .stop_token = options.stop};
}

ConnectionPool::Connection& ConnectionPool::SelectConnection(int64_t bytes) {
  const uint64_t increment_bytes =
      active_call_count_ > 1 ? std::min(bytes, kCoalescedMessageBytes) : 0;
  return GetConnection(round_robin_bytes_.fetch_add(increment_bytes) /
                       kCoalescedMessageBytes);
}

Streams ConnectionPool::OpenStreams(int64_t count) {
  count = std::min(count, std::ssize(connections_));
  uint64_t index =
      round_robin_bytes_.fetch_add(count * kCoalescedMessageBytes) /
      kCoalescedMessageBytes;
  Streams streams(count);
  for (auto& stream : streams) stream = OpenStream(GetConnection(index++));
  return streams;
}

ConnectionPool::Connection& ConnectionPool::GetConnection(uint64_t index) {
  return *connections_[index % connections_.size()];
}

const std::shared_ptr<grpc::Channel>& ConnectionPool::GetChannel(
    uint64_t index) {
  return GetConnection(index).channel;
}

std::shared_ptr<MultiplexedStream> ConnectionPool::OpenStream(
    Connection& connection) {
  return MultiplexedStream::Open(
      connection.loop, {connection.channel, MakeClientContext(),
                        shutdown_source_.get_token(), AcquireLifetimeToken()});
}

std::shared_ptr<MultiplexedStream> ConnectionPool::GetSharedStream(
    Connection& connection) {
  std::shared_ptr<MultiplexedStream> old_stream;  // Released outside the lock.
  const absl::MutexLock lock(&connection.mutex);
  if (connection.stream && connection.stream->is_usable()) {
    return connection.stream;
  }
  auto stream = OpenStream(connection);
  if (shutdown_source_.stop_requested()) return stream;
  old_stream = std::exchange(connection.stream, stream);
  const TimePoint stream_expiry_time = connection.stream_expiry_time =
      GetSteadyTime() + kMaxStreamAge;
  connection.loop.PostAt(stream_expiry_time, [&connection, stream_expiry_time] {
    connection.ReleaseStreamIfExpired(stream_expiry_time);
  });
  return stream;
}

std::unique_ptr<grpc::ClientContext> ConnectionPool::MakeClientContext() const {
  auto context = std::make_unique<grpc::ClientContext>();
  const std::string token = ReadToken(options_).value_or(initial_token_);
  if (!token.empty()) context->AddMetadata("authorization", "Bearer " + token);
  return context;
}

std::optional<absl::Duration> ConnectionPool::ComputeRetryDelay(
    const absl::Status& status, const CallContext& call_context,
    Backoff& backoff) {
  if (!has_received_response_ && (status.ok() || GetRetryDelay(status))) {
    has_received_response_ = true;
  }
  if (status.ok() || shutdown_source_.stop_requested()) return std::nullopt;
  const TimePoint retry_deadline = has_received_response_
                                       ? call_context.deadline
                                       : call_context.retry_deadline;
  return backoff.GetNextDelay(status, retry_deadline - GetSteadyTime());
}

absl::Status ConnectionPool::RunWithRetries(
    const CallContext& call_context,
    absl::FunctionRef<absl::Status()> attempt) {
  for (Backoff backoff;;) {
    GEMMD_RETURN_IF_ERROR(
        call_context.CheckCancelledOrExpired(GetSteadyTime()));
    const absl::Status status = attempt();
    const auto delay = ComputeRetryDelay(status, call_context, backoff);
    if (!delay) return AnnotateError(status);
    absl::SleepFor(*delay);
  }
}

absl::Status ConnectionPool::RetryRpc(
    const CallContext& call_context,
    absl::FunctionRef<grpc::Status(grpc::ClientContext&)> attempt) {
  return RunWithRetries(call_context, [&] {
    const auto context = MakeClientContext();
    context->set_deadline(ToGrpcDeadline(call_context.deadline));
    const auto cancel = [&] { context->TryCancel(); };
    const std::stop_callback on_stop(call_context.stop_token, cancel);
    const std::stop_callback on_shutdown(shutdown_source_.get_token(), cancel);
    const absl::Status status = FromGrpc(attempt(*context));
    if (absl::IsCancelled(status) &&
        !call_context.stop_token.stop_requested() &&
        !shutdown_source_.stop_requested()) {
      return absl::UnavailableError("the daemon cancelled the call");
    }
    return AttachTrailerRetryDelay(*context, status);
  });
}

EventLoop& ConnectionPool::loop() { return connections_.front()->loop; }

absl::Status ConnectionPool::AnnotateError(const absl::Status& failure) const {
  if (!absl::IsUnavailable(failure)) {
    return {failure.code(), failure.message()};  // Drops the retry delay.
  }
  return absl::UnavailableError(absl::StrCat(
      "gemmd at ", options_.server, " is unavailable: ", failure.message(),
      has_received_response_
          ? ""
          : "; check the address, and that both sides or neither "
            "use TLS"));
}

}  // namespace gemmd::client
