// Runs a matmul that is too large for one message.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_CHUNKED_MATMUL_H_
#define GEMMD_CLIENT_CPP_INTERNAL_CHUNKED_MATMUL_H_

#include <functional>

#include "absl/status/statusor.h"
#include "client/cpp/internal/backoff.h"
#include "client/cpp/types.h"

namespace gemmd::client {

class ConnectionPool;

// Pins the weight versions, uploads the large operands that the row chunks
// share, and fans the chunks out over the connections. A retry repeats only the
// incomplete chunks. Blocking. `request` must have passed
// ValidatePayloadBytes().
absl::StatusOr<MatmulResult> RunChunkedMatmul(
    ConnectionPool& connection_pool, const MatmulRequest& request,
    const CallContext& call_context,
    const std::function<void(double)>& progress);

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_CHUNKED_MATMUL_H_
