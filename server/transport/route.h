// Maps each RPC method to its required role and its handler.

#ifndef GEMMD_SERVER_TRANSPORT_ROUTE_H_
#define GEMMD_SERVER_TRANSPORT_ROUTE_H_

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/rpc/codec.h"
#include "server/auth/access_controller.h"
#include "server/transport/server_call.h"

namespace gemmd {

// RpcServer authorizes a call and applies the call limits before it invokes the
// handler, and records the call's metrics. The handler must finish the call,
// synchronously or later.
struct Route {
  std::string path;          // Such as "/gemmd.v1.Gemm/Matmul".
  std::optional<Role> role;  // nullopt for a public method.

  // Exactly one is set: `on_request` if the client sends one message, and
  // `on_stream` if it sends a stream.
  std::function<void(const ServerCallPtr&, const grpc::ByteBuffer&)> on_request;
  std::function<void(const ServerCallPtr&)> on_stream;
};

using Routes = std::vector<Route>;

// Finishes `call` with `response`, which has no payloads, or with its error.
template <typename Response>
void SendResponse(ServerCall& call, const absl::StatusOr<Response>& response) {
  if (response.ok()) {
    call.WriteAndFinish(Encoder().Encode(*response));
  } else {
    call.Finish(response.status());
  }
}

// Returns an `on_request` that decodes a request with no payloads, and calls
// `handle(const ServerCallPtr&, const Request&)`.
template <typename Request, typename Handler>
auto MakeUnaryHandler(Handler handle) {
  return [handle = std::move(handle)](const ServerCallPtr& call,
                                      const grpc::ByteBuffer& message) {
    Request request;
    if (const auto slice_buffer = DecodeMessage(message, request);
        !slice_buffer.ok()) {
      return call->Finish(slice_buffer.status());
    }
    handle(call, request);
  };
}

}  // namespace gemmd

#endif  // GEMMD_SERVER_TRANSPORT_ROUTE_H_
