// Connects the engine's request pipeline to one RPC.

#ifndef GEMMD_SERVER_SERVICES_RPC_PIPELINE_H_
#define GEMMD_SERVER_SERVICES_RPC_PIPELINE_H_

#include <functional>
#include <utility>

#include "common/rpc/codec.h"
#include "server/engine/request_pipeline.h"
#include "server/transport/completion_queue_runner.h"
#include "server/transport/server_call.h"

namespace gemmd {

// Returns a slice that shares `buffer`'s memory.
inline grpc::Slice MakeOutputSlice(OutputBuffer buffer) {
  return MakeSharedSlice(buffer.data, buffer.size, std::move(buffer.owner));
}

// The base of the unary and the streaming handler.
class RpcPipeline : public RequestPipeline {
 protected:
  RpcPipeline(const Engine& engine, const ServerCallPtr& call,
              OverloadPolicy overload_policy, DispatchMode dispatch_mode)
      : RequestPipeline(engine, {.connection = call->connection(),
                                 .deadline = call->deadline(),
                                 .overload_policy = overload_policy,
                                 .dispatch_mode = dispatch_mode}),
        call_(call) {}

  // Cancels the requests when the RPC ends.
  void PropagateCancellation() {
    call_->SetEndCallback(
        [self = shared_from_this()] { self->CancelAllRequests(); });
  }

  // Call from the RPC's tick callback.
  void ExpireWaitingRequests() {
    if (!has_waiting_requests()) return;
    PostTask(
        [self = shared_from_this()] { self->RemoveCancelledAndExpired(); });
  }

  const ServerCallPtr call_;

 private:
  void NotifyBlockingCopy(int64_t bytes) final {
    CompletionQueueRunner::NotifyBlockingCopy(bytes);
  }

  void PostTask(std::function<void()> task) final {
    call_->Post(std::move(task));
  }
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_RPC_PIPELINE_H_
