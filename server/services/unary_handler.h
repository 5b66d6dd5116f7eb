// An RPC that carries exactly one request.

#ifndef GEMMD_SERVER_SERVICES_UNARY_HANDLER_H_
#define GEMMD_SERVER_SERVICES_UNARY_HANDLER_H_

#include <memory>
#include <utility>

#include "server/services/rpc_pipeline.h"

namespace gemmd {

// `Encode` has the signature grpc::ByteBuffer(MatmulResult).
template <typename Encode>
class UnaryHandler : public RpcPipeline {
 public:
  // A call that is alone on its connection has nothing to be batched with.
  UnaryHandler(const Engine& engine, const ServerCallPtr& call, Encode encode)
      : RpcPipeline(engine, call, OverloadPolicy::kReject,
                    call->is_only_call_on_connection()
                        ? DispatchMode::kAllowInline
                        : DispatchMode::kEnqueue),
        encode_(std::move(encode)) {}

  void StartRequest(absl::StatusOr<MatmulRequest> request) {
    PropagateCancellation();
    ProcessEvent([&] { AddRequest(/*request_id=*/0, std::move(request)); });
    if (has_waiting_requests()) {
      call_->SetTickCallback(
          [this, self = shared_from_this()] { ExpireWaitingRequests(); });
    }
  }

 private:
  void SendResponses(absl::Span<Completion> completions) override {
    absl::StatusOr<MatmulResult>& result = completions.front().result;
    if (result.ok()) {
      call_->WriteAndFinish(encode_(*std::move(result)));
    } else {
      call_->Finish(result.status());
    }
  }

  const Encode encode_;
};

// Runs `request`, and ends `call` with the encoded result or with the error.
template <typename Encode>
void HandleUnaryRequest(const Engine& engine, const ServerCallPtr& call,
                        absl::StatusOr<MatmulRequest> request, Encode encode) {
  std::make_shared<UnaryHandler<Encode>>(engine, call, std::move(encode))
      ->StartRequest(std::move(request));
}

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_UNARY_HANDLER_H_
