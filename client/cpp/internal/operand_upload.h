// Uploads a large operand before the calls that reference it.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_OPERAND_UPLOAD_H_
#define GEMMD_CLIENT_CPP_INTERNAL_OPERAND_UPLOAD_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/internal/multiplexed_stream.h"
#include "common/tensor/tensor.h"

namespace gemmd::client {

// The first `consumer_count` streams will reference the upload. Each other
// stream only adds bandwidth, and only if it reaches a consumer's daemon.
struct UploadTargets {
  const Streams& streams;
  int64_t consumer_count;
};

// Blocks until every consumer's daemon has received `tensor`, a vector or a
// matrix, and returns the upload key. The daemons keep the upload until the
// streams close. The optional `progress` receives the completed fraction.
absl::StatusOr<std::string> UploadOperand(
    const TensorView& tensor, const UploadTargets& targets,
    const CallContext& call_context,
    const std::function<void(double)>& progress);

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_OPERAND_UPLOAD_H_
