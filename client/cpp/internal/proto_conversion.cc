#include "client/cpp/internal/proto_conversion.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status_macros.h"
#include "common/rpc/messages.h"
#include "common/rpc/operand_fields.h"

namespace gemmd::client {
namespace {

// Far above the daemon's limit, so that its error reports the exact limit.
constexpr size_t kMaxNameBytes = 1024;

void WriteTensor(const TensorView& view, Encoder& encoder,
                 v1::wire::Tensor& message) {
  WriteSpec(view.spec, message);
  encoder.AttachPayload(CopyToSlice(view.data, GetByteCount(view.spec)),
                        *message.mutable_data());
}

absl::StatusOr<Tensor> ReadOwnedTensor(const char* field,
                                       const v1::wire::Tensor& message,
                                       const SliceBuffer& slice_buffer) {
  GEMMD_ASSIGN_OR_RETURN(TensorSpec spec, ReadTensor(field, message));
  GEMMD_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(std::move(spec)));
  slice_buffer.Copy(GetPayloadRange(message.data()), tensor.data());
  return tensor;
}

}  // namespace

// Invalid UTF-8 would fail every call that is coalesced into the same message.
absl::Status ValidateWeightRef(const WeightRef& weight) {
  const auto is_ascii = [](const std::string& text) {
    return std::all_of(text.begin(), text.end(),
                       [](unsigned char c) { return c < 0x80; });
  };
  v1::WeightRef message;
  if (weight.name.size() + weight.version.size() > kMaxNameBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a weight's name and version have ",
                     weight.name.size() + weight.version.size(),
                     " bytes, more than the limit of ", kMaxNameBytes,
                     "; shorten the name"));
  }
  if (is_ascii(weight.name) && is_ascii(weight.version)) {
    return absl::OkStatus();
  }
  message.set_name(weight.name);
  message.set_version(weight.version);
  if (message.ParseFromString(message.SerializeAsString())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("a weight's name or version is not UTF-8");
}

absl::StatusOr<int64_t> ValidatePayloadBytes(const char* field,
                                             const TensorView& view) {
  GEMMD_RETURN_IF_ERROR(
      ReadSpec(field, ToProto(view.spec.dtype), view.spec.dims).status());
  const int64_t bytes = GetByteCount(view.spec);
  if (bytes == 0 || view.data != nullptr) return bytes;
  return absl::InvalidArgumentError(absl::StrCat(
      field, " is ", ToString(view.spec), ", but its data is null"));
}

absl::StatusOr<int64_t> ValidatePayloadBytes(const MatmulRequest& request) {
  int64_t total_bytes = 0;
  const auto add_payload = [&](const char* field, const TensorView& view) {
    const absl::StatusOr<int64_t> bytes = ValidatePayloadBytes(field, view);
    total_bytes += std::min(bytes.value_or(0), INT64_MAX - total_bytes);
    return bytes.status();
  };
  GEMMD_RETURN_IF_ERROR(add_payload("a", request.a));
  if (request.c) GEMMD_RETURN_IF_ERROR(add_payload("c", *request.c));
  for (const OperandMembers& members : kOperandMembers) {
    const Operand& operand = request.*members.operand;
    if (const auto* view = std::get_if<TensorView>(&operand)) {
      GEMMD_RETURN_IF_ERROR(add_payload(GetOperandName(members.id), *view));
    } else if (const auto* weight = std::get_if<WeightRef>(&operand)) {
      GEMMD_RETURN_IF_ERROR(ValidateWeightRef(*weight));
    }
  }
  return total_bytes;
}

grpc::Slice CopyToSlice(const void* data, int64_t size) {
  return {data, static_cast<size_t>(size)};
}

void WriteWeightRef(const WeightRef& weight,
                    const RecentVersionCache& recent_versions,
                    v1::WeightRef& message) {
  message.set_name(weight.name);
  if (!weight.version.empty()) return message.set_version(weight.version);
  std::string seen_version =
      recent_versions.FindVersion(weight.name, GetSteadyTime());
  if (!seen_version.empty()) message.set_seen_version(std::move(seen_version));
}

void WriteRequest(const MatmulRequest& request, const WriteContext& context,
                  v1::wire::MatmulRequest& message) {
  WriteOptions(request.options, message);
  WriteTensor(request.a, context.encoder, *message.mutable_a());
  if (request.c) WriteTensor(*request.c, context.encoder, *message.mutable_c());
  for (const OperandMembers& members : kOperandMembers) {
    const OperandId id = members.id;
    const Operand& operand = request.*members.operand;
    if (std::holds_alternative<std::monostate>(operand)) continue;
    v1::wire::Operand& field = *(message.*kOperandFields[id].mutable_operand)();
    if (const auto* weight = std::get_if<WeightRef>(&operand)) {
      WriteWeightRef(*weight, context.recent_versions, *field.mutable_weight());
    } else if (context.uploads != nullptr && !(*context.uploads)[id].empty()) {
      field.set_upload((*context.uploads)[id]);
    } else {
      WriteTensor(std::get<TensorView>(operand), context.encoder,
                  *field.mutable_tensor());
    }
  }
}

absl::Status ValidateOutput(const OutputView& out, const TensorSpec& spec) {
  if (out.spec != spec) {
    return absl::InvalidArgumentError(
        absl::StrCat("out is ", ToString(out.spec), ", but the result is ",
                     ToString(spec), "; correct out, or set out_dtype"));
  }
  return ValidatePayloadBytes("out", {out.spec, out.data}).status();
}

absl::StatusOr<MatmulResult> ReadResult(
    const v1::wire::MatmulResponse& response, const SliceBuffer& slice_buffer,
    const std::optional<OutputView>& out) {
  MatmulResult result = {
      .queue_time = absl::Nanoseconds(response.queue_nanos()),
      .device_time = absl::Nanoseconds(response.device_nanos()),
      .batch_size = response.batch_size()};
  for (const OperandMembers& members : kOperandMembers) {
    result.versions.*members.version =
        (response.*kOperandFields[members.id].version)();
  }
  if (out) {
    GEMMD_ASSIGN_OR_RETURN(const TensorSpec spec,
                           ReadTensor("d", response.d()));
    GEMMD_RETURN_IF_ERROR(ValidateOutput(*out, spec));
    slice_buffer.Copy(GetPayloadRange(response.d().data()), out->data);
  } else {
    GEMMD_ASSIGN_OR_RETURN(result.d,
                           ReadOwnedTensor("d", response.d(), slice_buffer));
  }
  if (response.has_indices()) {
    GEMMD_ASSIGN_OR_RETURN(
        result.indices,
        ReadOwnedTensor("indices", response.indices(), slice_buffer));
  }
  return result;
}

}  // namespace gemmd::client
