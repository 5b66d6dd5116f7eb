#include "server/services/gemm/matmul_messages.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "common/rpc/messages.h"
#include "common/rpc/operand_fields.h"
#include "server/services/rpc_pipeline.h"

namespace gemmd {
namespace {

absl::StatusOr<Input> ReadInlineTensor(
    absl::string_view field, const v1::wire::Tensor& tensor,
    const std::shared_ptr<const ByteSource>& payloads) {
  GEMMD_ASSIGN_OR_RETURN(TensorSpec spec, ReadTensor(field, tensor));
  return InlineTensor{std::move(spec),
                      {payloads, GetPayloadRange(tensor.data())}};
}

absl::StatusOr<Input> FindUpload(absl::string_view field,
                                 const std::string& key,
                                 const OpenUploads& uploads) {
  const auto upload = uploads.find(key);
  if (upload == uploads.end()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s.upload is not open on this stream; send open_upload first", field));
  }
  if (const int64_t count = upload->second->missing_chunk_count(); count > 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s.upload is missing %d chunks; wait for the reply to every chunk",
        field, count));
  }
  return upload->second;
}

}  // namespace

absl::StatusOr<MatmulRequest> ReadMatmulRequest(
    const v1::wire::MatmulRequest& message,
    const std::shared_ptr<const ByteSource>& payloads,
    const OpenUploads& uploads) {
  MatmulRequest request;
  GEMMD_ASSIGN_OR_RETURN(request.options, ReadOptions(message));
  for (const OperandId id : kOperandIds) {
    const char* name = GetOperandName(id);
    const auto [tensor, operand] = GetOperandField(message, id);
    Input& input = request.inputs[id];
    if (tensor != nullptr) {
      GEMMD_ASSIGN_OR_RETURN(input, ReadInlineTensor(name, *tensor, payloads));
    } else if (operand->has_weight()) {
      const v1::WeightRef& weight = operand->weight();
      input = WeightReference{weight.name(), weight.version(),
                              weight.seen_version()};
    } else if (operand->source_case() == v1::wire::Operand::kUpload) {
      GEMMD_ASSIGN_OR_RETURN(input,
                             FindUpload(name, operand->upload(), uploads));
    }
  }
  if (message.has_b_matrices()) {
    if (!message.b().has_weight()) {
      return absl::InvalidArgumentError(
          "b_matrices is set, but b is not a weight; for an inline b, send "
          "only the matrices to multiply");
    }
    request.b_matrices = {message.b_matrices().first(),
                          message.b_matrices().count()};
  }
  return request;
}

void WriteMatmulResponse(MatmulResult result, Encoder& encoder,
                         v1::wire::MatmulResponse& response) {
  WriteSpec(result.spec, *response.mutable_d());
  encoder.AttachPayload(MakeOutputSlice(std::move(result.d)),
                        *response.mutable_d()->mutable_data());
  if (result.indices) {
    WriteSpec({DType::kI32, result.spec.dims}, *response.mutable_indices());
    encoder.AttachPayload(MakeOutputSlice(*std::move(result.indices)),
                          *response.mutable_indices()->mutable_data());
  }
  response.set_queue_nanos(absl::ToInt64Nanoseconds(result.queue_time));
  response.set_device_nanos(absl::ToInt64Nanoseconds(result.device_time));
  response.set_batch_size(result.batch_size);
  for (const OperandId id : kOperandIds) {
    if (const std::string* version = result.weight_versions[id]) {
      *(response.*kOperandFields[id].mutable_version)() = *version;
    }
  }
}

}  // namespace gemmd
