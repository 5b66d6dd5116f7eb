// Converts an absl::Status and its retry delay to and from the wire.

#ifndef GEMMD_COMMON_RPC_STATUS_H_
#define GEMMD_COMMON_RPC_STATUS_H_

#include <string>

#include "absl/status/status.h"
#include "common/base/retry_delay.h"

namespace grpc {
class Status;
}

namespace gemmd {
// The trailing metadata that holds a unary call's retry delay, in milliseconds.
inline constexpr char kRetryDelayKey[] = "grpc-retry-pushback-ms";

// These omit the retry delay, which travels in the call's metadata.
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

// `Reply` is v1::StreamReply or its wire message.
template <typename Reply>
void WriteStatus(const absl::Status& status, Reply& reply) {
  if (status.ok()) return;
  reply.set_code(static_cast<int>(status.code()));
  reply.set_message(std::string(status.message()));
  if (const auto delay = GetRetryDelay(status)) {
    reply.set_retry_after_micros(absl::ToInt64Microseconds(*delay));
  }
}

template <typename Reply>
absl::Status ReadStatus(const Reply& reply) {
  absl::Status status(static_cast<absl::StatusCode>(reply.code()),
                      reply.message());
  if (reply.retry_after_micros() <= 0) return status;
  return AttachRetryDelay(status,
                          absl::Microseconds(reply.retry_after_micros()));
}

}  // namespace gemmd

#endif  // GEMMD_COMMON_RPC_STATUS_H_
