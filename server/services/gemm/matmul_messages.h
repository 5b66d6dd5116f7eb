// Converts between gemmd.v1's matmul messages and the engine's types.

#ifndef GEMMD_SERVER_SERVICES_GEMM_MATMUL_MESSAGES_H_
#define GEMMD_SERVER_SERVICES_GEMM_MATMUL_MESSAGES_H_

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/rpc/codec.h"
#include "server/engine/matmul_request.h"
#include "wire/gemmd.pb.h"

namespace gemmd {

// The uploads that one stream has open, by key.
using OpenUploads = absl::flat_hash_map<std::string, UploadPtr>;

// `payloads` is the result of decoding the message that contains `message`.
//
// InvalidArgument: the error names the field and the fix.
absl::StatusOr<MatmulRequest> ReadMatmulRequest(
    const v1::wire::MatmulRequest& message,
    const std::shared_ptr<const ByteSource>& payloads,
    const OpenUploads& uploads);

void WriteMatmulResponse(MatmulResult result, Encoder& encoder,
                         v1::wire::MatmulResponse& response);

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_GEMM_MATMUL_MESSAGES_H_
