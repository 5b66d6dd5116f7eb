// The connections, credentials and retry logic that a client's calls share.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_CONNECTION_POOL_H_
#define GEMMD_CLIENT_CPP_INTERNAL_CONNECTION_POOL_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "client/cpp/internal/backoff.h"
#include "client/cpp/internal/credentials.h"
#include "client/cpp/internal/multiplexed_stream.h"
#include "client/cpp/internal/recent_version_cache.h"
#include "client/cpp/options.h"
#include "gemmd/v1/gemmd.grpc.pb.h"

namespace gemmd::client {

// Thread-safe.
class ConnectionPool {
 public:
  struct Connection;

  static absl::StatusOr<std::unique_ptr<ConnectionPool>> Create(
      const ClientOptions& options);

  // Cancels all calls, and blocks until every lifetime token is released.
  ~ConnectionPool();

  // Returns a token that blocks the destructor until it is released.
  std::shared_ptr<const void> AcquireLifetimeToken() const {
    return weak_lifetime_token_.lock();
  }
  CallContext MakeCallContext(const CallOptions& options) const;
  RecentVersionCache& recent_versions() { return recent_versions_; }
  int64_t connection_count() const { return std::ssize(connections_); }
  EventLoop& loop();  // For short tasks that belong to no connection.

  // Returns the connection for a small call of `bytes`. Concurrent calls fill
  // one message per connection, in round-robin order. Sequential calls stay on
  // one connection.
  Connection& SelectConnection(int64_t bytes);

  // Returns the stream that the small calls on `connection` share.
  std::shared_ptr<MultiplexedStream> GetSharedStream(Connection& connection);

  // Returns dedicated streams on up to `count` connections for one chunked
  // call, so that small calls do not queue behind its chunks, and its uploads
  // are freed when the streams close.
  Streams OpenStreams(int64_t count);

  // Maintained by the callers, and read by SelectConnection().
  std::atomic<int>& active_call_count() { return active_call_count_; }

  // Records an attempt's `status`. Returns the delay before the next attempt,
  // or nullopt if there is none.
  std::optional<absl::Duration> ComputeRetryDelay(
      const absl::Status& status, const CallContext& call_context,
      Backoff& backoff);

  // Runs `attempt` until it succeeds or may not be retried. Blocking.
  absl::Status RunWithRetries(const CallContext& call_context,
                              absl::FunctionRef<absl::Status()> attempt);

  // RunWithRetries() for a blocking RPC. Each attempt gets a new ClientContext.
  absl::Status RetryRpc(
      const CallContext& call_context,
      absl::FunctionRef<grpc::Status(grpc::ClientContext&)> attempt);
  v1::Gemm::Stub& stub() { return *stub_; }

  // `index` is taken modulo connection_count().
  const std::shared_ptr<grpc::Channel>& GetChannel(uint64_t index);

  // Returns `failure` without its retry delay. Adds the server address to the
  // message of Unavailable.
  absl::Status AnnotateError(const absl::Status& failure) const;

 private:
  ConnectionPool(const ClientOptions& options, std::string initial_token,
                 const std::shared_ptr<grpc::ChannelCredentials>& credentials);

  std::unique_ptr<grpc::ClientContext> MakeClientContext() const;
  Connection& GetConnection(uint64_t index);
  std::shared_ptr<MultiplexedStream> OpenStream(Connection& connection);

  const ClientOptions options_;
  const std::string initial_token_;
  RecentVersionCache recent_versions_;
  std::stop_source shutdown_source_;
  absl::Notification lifetime_tokens_released_;
  std::shared_ptr<const void> lifetime_token_;
  const std::weak_ptr<const void> weak_lifetime_token_ = lifetime_token_;
  std::atomic<bool> has_received_response_ = false;
  std::atomic<int> active_call_count_ = 0;
  std::atomic<uint64_t> round_robin_bytes_ = 0;
  std::vector<std::unique_ptr<Connection>> connections_;
  std::unique_ptr<v1::Gemm::Stub> stub_;
};

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_CONNECTION_POOL_H_
