// The gRPC server: owns the completion queues and dispatches calls to routes.

#ifndef GEMMD_SERVER_TRANSPORT_RPC_SERVER_H_
#define GEMMD_SERVER_TRANSPORT_RPC_SERVER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/periodic_task.h"
#include "grpcpp/server.h"
#include "server/auth/access_controller.h"
#include "server/telemetry/metrics.h"
#include "server/transport/call_registry.h"
#include "server/transport/completion_queue_runner.h"
#include "server/transport/route.h"

namespace gemmd {

inline constexpr int kMaxCallsPerConnection = 4096;
inline constexpr int kMaxConnections = 16384;  // Not enforced by gRPC 1.51.

class RpcServer {
 public:
  struct Options {
    std::string listen;  // HOST:PORT
    int queue_count = 1;
    int64_t message_bytes = 0;
    int64_t buffer_bytes = 0;  // gRPC's ResourceQuota, a soft limit.
    absl::Duration io_timeout;
    absl::Duration connection_age;
    absl::Duration drain_timeout;
    CallRegistry::Limits limits;
  };

  RpcServer(Options options, const AccessController& access_controller,
            Metrics& metrics);

  // Sets environment variables. Call before gRPC or any other thread starts.
  static void PrepareProcess();

  // Starts serving and returns the bound port. After a success, Drain() must be
  // called before destruction.
  absl::StatusOr<int> Start(Routes routes);

  // Stops accepting calls, requests that streams drain, and blocks until the
  // active calls finish. Cancels the calls that remain after `drain_timeout`.
  void Drain();

  // Finishes every call of a non-public method with `status`, and waits up to 1
  // s for the statuses to be sent.
  void FinishAllCalls(const absl::Status& status);

  int64_t active_call_count() const {
    return call_registry_.size() + public_call_registry_.size();
  }

 private:
  struct Method {
    Route route;
    Metrics::RpcRecorder record_rpc;
  };
  struct Queue {
    std::unique_ptr<grpc::ServerCompletionQueue> completion_queue;
    ServerCall::QueueHandle handle;
    ServerCall::Hooks hooks;
    std::optional<CompletionQueueRunner> runner;
  };

  const Method& FindMethod(const ServerCall& call) const;
  CallRegistry& GetCallRegistry(const Route& route) {
    return route.role ? call_registry_ : public_call_registry_;
  }
  void StartQueue(Queue& queue);
  absl::Status DispatchCall(const ServerCallPtr& call);
  void OnTick();

  const Options options_;
  const AccessController& access_controller_;
  Metrics& metrics_;
  absl::flat_hash_map<std::string, Method> methods_;
  Method unknown_method_;
  CallRegistry call_registry_;
  // Separate limits, so that unauthenticated calls cannot starve the others.
  CallRegistry public_call_registry_;

  grpc::AsyncGenericService service_;
  std::vector<Queue> queues_;
  std::unique_ptr<grpc::Server> server_;
  std::atomic<bool> is_draining_ = false;
  PeriodicTask tick_task_;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_TRANSPORT_RPC_SERVER_H_
