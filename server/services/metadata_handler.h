// Unary handlers that read weight metadata from disk.

#ifndef GEMMD_SERVER_SERVICES_METADATA_HANDLER_H_
#define GEMMD_SERVER_SERVICES_METADATA_HANDLER_H_

#include "server/transport/route.h"
#include "server/weights/weight_manager.h"

namespace gemmd {

// Returns an `on_request` that runs `handler` on a thread that may block on
// disk.
template <typename Request, typename Response>
auto MakeMetadataHandler(WeightManager& weights,
                         absl::StatusOr<Response> (*handler)(WeightManager&,
                                                             const Request&)) {
  return MakeUnaryHandler<Request>(
      [&weights, handler](const ServerCallPtr& call, const Request& request) {
        weights.PostMetadataTask([&weights, handler, call, request] {
          if (!call->is_done()) SendResponse(*call, handler(weights, request));
        });
      });
}

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_METADATA_HANDLER_H_
