#include "server/transport/rpc_server.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/base/status_macros.h"
#include "common/rpc/deadline.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server_builder.h"

namespace gemmd {
namespace {

constexpr absl::Duration kTickPeriod = absl::Milliseconds(100);

// Outstanding RequestCall() operations. gRPC queues a call that arrives while
// none is outstanding, which is slower.
constexpr int kPostedCallsPerQueue = 256;

void ConfigureBuilder(grpc::ServerBuilder& builder,
                      const RpcServer::Options& options) {
  const std::pair<const char*, int64_t> arguments[] = {
      // Otherwise a second daemon on the port silently gets half of the calls.
      {GRPC_ARG_ALLOW_REUSEPORT, 0},
      {GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection},
      {"grpc.max_allowed_incoming_connections", kMaxConnections},
      // A client resolves new replicas only when a connection closes.
      {GRPC_ARG_MAX_CONNECTION_AGE_MS,
       absl::ToInt64Milliseconds(options.connection_age)},
      // Only closing the socket frees the data queued for an unresponsive peer.
      {GRPC_ARG_KEEPALIVE_TIME_MS,
       absl::ToInt64Milliseconds(options.io_timeout)},
      {GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
       absl::ToInt64Milliseconds(options.io_timeout)},
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
      // Permit keepalive pings from clients.
      {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
      {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000},
  };
  for (const auto& [name, value] : arguments) {
    builder.AddChannelArgument(name, static_cast<int>(value));
  }
  builder.SetMaxReceiveMessageSize(static_cast<int>(options.message_bytes));
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(options.buffer_bytes));
  // gRPC checks the size limit only after it has decompressed a message.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
}

void RejectUnknownMethod(const ServerCallPtr& call) {
  call->Finish(absl::UnimplementedError(
      absl::StrCat("gemmd does not serve the method ",
                   absl::CHexEscape(call->context().method().substr(0, 200)))));
}

}  // namespace

RpcServer::RpcServer(Options options, const AccessController& access_controller,
                     Metrics& metrics)
    : options_(std::move(options)),
      access_controller_(access_controller),
      metrics_(metrics),
      unknown_method_{
          {.role = Role::kCompute, .on_stream = RejectUnknownMethod},
          metrics.AddMethod("unknown")},
      call_registry_(options_.limits),
      public_call_registry_(
          {.max_call_count = kMaxConnections,
           .reads = {.total_limit = 32, .per_connection_limit = 1}}),
      queues_(options_.queue_count),
      tick_task_(kTickPeriod, [this] { OnTick(); }) {}

// gRPC's default engine has one epoll set and hands each event to another
// thread, which costs 45 us per call, or milliseconds on busy cores. With
// poll(), each queue's thread polls its own subset of the connections.
void RpcServer::PrepareProcess() { setenv("GRPC_POLL_STRATEGY", "poll", 0); }

absl::StatusOr<int> RpcServer::Start(Routes routes) {
  for (Route& route : routes) {
    Method& method = methods_[route.path];
    method.record_rpc = metrics_.AddMethod(route.path);
    method.route = std::move(route);
  }
  int port = 0;
  grpc::ServerBuilder builder;
  ConfigureBuilder(builder, options_);
  builder.AddListeningPort(options_.listen, access_controller_.credentials(),
                           &port);
  builder.RegisterAsyncGenericService(&service_);
  for (Queue& queue : queues_) {
    queue.completion_queue = builder.AddCompletionQueue();
  }
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("--listen: cannot listen on ", options_.listen,
                     ": the port is in use, or the address is not local"));
  }
  for (Queue& queue : queues_) StartQueue(queue);
  return port;
}

void RpcServer::Drain() {
  is_draining_ = true;
  // In current gRPC versions, cancelled calls may still be active on return.
  server_->Shutdown(ToGrpcDeadline(GetSteadyTime() + options_.drain_timeout));
  for (Queue& queue : queues_) queue.handle = nullptr;
  for (Queue& queue : queues_) queue.runner.reset();
}

void RpcServer::StartQueue(Queue& queue) {
  queue.handle.reset(queue.completion_queue.get(), [](auto* completion_queue) {
    completion_queue->Shutdown();
  });
  queue.hooks.on_start = [this, &queue](const ServerCallPtr& call) {
    if (const absl::Status status = DispatchCall(call); !status.ok()) {
      call->Finish(status);
    }
    ServerCall::RequestCall(service_, call->queue(), queue.hooks);
  };
  queue.hooks.on_done = [this](ServerCall& call) {
    const Method& method = FindMethod(call);
    method.record_rpc(call.GetStatusCode(),
                      GetSteadyTime() - call.arrival_time());
    GetCallRegistry(method.route).RemoveCall(call);
  };
  for (int i = 0; i < kPostedCallsPerQueue; ++i) {
    ServerCall::RequestCall(service_, queue.handle, queue.hooks);
  }
  queue.runner.emplace(*queue.completion_queue);
}

const RpcServer::Method& RpcServer::FindMethod(const ServerCall& call) const {
  const auto method = methods_.find(call.context().method());
  return method == methods_.end() ? unknown_method_ : method->second;
}

absl::Status RpcServer::DispatchCall(const ServerCallPtr& call) {
  const Route& route = FindMethod(*call).route;
  if (route.role) {
    GEMMD_RETURN_IF_ERROR(
        access_controller_.Authorize(call->context(), *route.role));
  }
  if (route.on_stream) {
    GEMMD_RETURN_IF_ERROR(GetCallRegistry(route).AddStreamingCall(call));
    route.on_stream(call);
    return absl::OkStatus();
  }
  return GetCallRegistry(route).AddSingleRequestCall(
      call, [call, &route](const grpc::ByteBuffer* message) {
        if (message != nullptr) return route.on_request(call, *message);
        call->Finish(absl::CancelledError(
            "the call ended before its request message was received"));
      });
}

void RpcServer::OnTick() {
  const TimePoint now = GetSteadyTime();
  const ServerCall::TimeoutCutoffs cutoffs = {
      .write_cutoff = now - options_.io_timeout,
      .age_cutoff = is_draining_ ? now : now - options_.connection_age};
  for (CallRegistry* registry : {&call_registry_, &public_call_registry_}) {
    registry->FailTimedOutReads(now - options_.io_timeout);
    for (const ServerCallPtr& call : registry->GetCalls()) {
      call->OnTick(cutoffs);
    }
  }
}

void RpcServer::FinishAllCalls(const absl::Status& status) {
  for (const ServerCallPtr& call : call_registry_.GetCalls()) {
    call->Finish(status);
  }
  call_registry_.WaitUntilEmpty(absl::Seconds(1));
}

}  // namespace gemmd
