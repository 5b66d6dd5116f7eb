// Converts between the client's matmul types and protobuf messages.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_PROTO_CONVERSION_H_
#define GEMMD_CLIENT_CPP_INTERNAL_PROTO_CONVERSION_H_

#include <array>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/internal/recent_version_cache.h"
#include "client/cpp/types.h"
#include "common/rpc/codec.h"
#include "common/tensor/operation.h"
#include "wire/gemmd.pb.h"

namespace gemmd::client {

// The members of the public types for an operand that may be a weight.
struct OperandMembers {
  OperandId id;
  Operand MatmulRequest::* operand;
  std::string WeightVersions::* version;
};

inline constexpr OperandMembers kOperandMembers[] = {
    {OperandId::kB, &MatmulRequest::b, &WeightVersions::b},
    {OperandId::kBias, &MatmulRequest::bias, &WeightVersions::bias},
    {OperandId::kScaleA, &MatmulRequest::scale_a, &WeightVersions::scale_a},
    {OperandId::kScaleB, &MatmulRequest::scale_b, &WeightVersions::scale_b}};

// Empty for an operand that is not uploaded.
using UploadKeys = OperandArray<std::string>;

// Both return InvalidArgument for a value that cannot be encoded.
absl::Status ValidateWeightRef(const WeightRef& weight);
absl::StatusOr<int64_t> ValidatePayloadBytes(const char* field,
                                             const TensorView& view);

// Validates every operand, and returns the total size of the inline tensors.
absl::StatusOr<int64_t> ValidatePayloadBytes(const MatmulRequest& request);

// Returns a copy of `data`. gRPC holds a slice until the peer reads it, so a
// call that referenced the caller's memory could not return by its deadline.
grpc::Slice CopyToSlice(const void* data, int64_t size);

void WriteWeightRef(const WeightRef& weight,
                    const RecentVersionCache& recent_versions,
                    v1::WeightRef& message);

// The state that WriteRequest() uses in addition to the request.
struct WriteContext {
  const RecentVersionCache& recent_versions;
  Encoder& encoder;
  const UploadKeys* uploads = nullptr;
};
void WriteRequest(const MatmulRequest& request, const WriteContext& context,
                  v1::wire::MatmulRequest& message);

// InvalidArgument: `out` cannot receive a result of `spec`.
absl::Status ValidateOutput(const OutputView& out, const TensorSpec& spec);

// Copies D into `out` if it is set, and otherwise into the returned result.
absl::StatusOr<MatmulResult> ReadResult(
    const v1::wire::MatmulResponse& response, const SliceBuffer& slice_buffer,
    const std::optional<OutputView>& out);

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_PROTO_CONVERSION_H_
