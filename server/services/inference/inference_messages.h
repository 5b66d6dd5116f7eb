// Converts between Open Inference Protocol messages and the engine's types.

#ifndef GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_MESSAGES_H_
#define GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_MESSAGES_H_

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "common/rpc/codec.h"
#include "server/engine/matmul_request.h"
#include "wire/inference.pb.h"

namespace gemmd {

// The model that multiplies two inputs. It shadows a weight of that name.
inline constexpr char kMatmulModel[] = "matmul";

// Returns the protocol's name for `dtype`; empty for fp8, which has none.
const char* GetDatatypeName(DType dtype);

// Returns the weight version that `model_version` pins; empty for the current.
std::string GetPinnedVersion(const std::string& model_version);

enum class InferOutput : uint8_t { kY, kIndices };

// The parts of a ModelInferRequest that its response depends on.
struct InferContext {
  std::string model_name;
  std::string request_id;
  absl::InlinedVector<InferOutput, 2> outputs;
};

// Decodes a ModelInferRequest without copying its raw contents. Sets as much of
// `context` as it can, on failure too.
//
// InvalidArgument: the error names the field and the fix.
// Unimplemented:   the request uses an unsupported extension.
absl::StatusOr<MatmulRequest> DecodeInferRequest(const grpc::ByteBuffer& buffer,
                                                 InferContext& context);

void WriteInferResponse(const InferContext& context, MatmulResult result,
                        Encoder& encoder,
                        inference::wire::ModelInferResponse& response);

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_MESSAGES_H_
