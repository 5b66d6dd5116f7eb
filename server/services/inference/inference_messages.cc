#include "server/services/inference/inference_messages.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "common/rpc/messages.h"
#include "server/services/inference/inference_parameters.h"
#include "server/services/rpc_pipeline.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

using InferRequest = inference::wire::ModelInferRequest;
using InputTensor = InferRequest::InferInputTensor;
using OperandIdList = absl::InlinedVector<OperandId, 2>;

// In the order of DType.
constexpr const char* kDatatypeNames[] = {"BF16", "FP16", "FP32", "FP64",
                                          "",     "INT8", "INT32"};
static_assert(std::size(kDatatypeNames) == kDTypes.size());

template <typename... Args>
absl::Status MakeInvalidArgument(const absl::FormatSpec<Args...>& format,
                                 const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

absl::Status CheckTensorParameters(const auto& tensor) {
  for (const auto& [name, value] : tensor.parameters()) {
    GEMMD_RETURN_IF_ERROR(CheckTensorParameter(name));
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorSpec> ReadInputSpec(const InputTensor& input) {
  for (const DType dtype : kDTypes) {
    if (!input.datatype().empty() &&
        input.datatype() == GetDatatypeName(dtype)) {
      return ReadSpec(input.name(), ToProto(dtype), input.shape());
    }
  }
  return MakeInvalidArgument(
      "%s has the datatype %s; use BF16, FP16, FP32, FP64 or INT8",
      input.name(), QuoteText(input.datatype()));
}

// Returns a contiguous copy of the elements in the typed `contents` fields.
absl::StatusOr<InputBuffer> PackContents(const InputTensor& input,
                                         DType dtype) {
  const auto pack_values = [](const auto& values) {
    const auto source = std::make_shared<SliceBuffer>(std::vector{
        grpc::Slice(values.data(), values.size() * sizeof(values[0]))});
    return InputBuffer{source, {.size = source->size()}};
  };
  const inference::InferTensorContents& contents = input.contents();
  if (dtype == DType::kF32) return pack_values(contents.fp32_contents());
  if (dtype == DType::kF64) return pack_values(contents.fp64_contents());
  if (dtype != DType::kI8) {
    return MakeInvalidArgument(
        "%s is %s, which must be sent in raw_input_contents", input.name(),
        input.datatype());
  }
  const auto& int32_values = contents.int_contents();
  const std::vector<int8_t> values(int32_values.begin(), int32_values.end());
  if (std::ranges::equal(values, int32_values)) return pack_values(values);
  return MakeInvalidArgument("%s has a value outside INT8's -128 to 127",
                             input.name());
}

// Returns the operand that each input is, in the order of the request.
absl::StatusOr<OperandIdList> GetInputOperandIds(const InferRequest& message) {
  using enum OperandId;
  const auto& inputs = message.inputs();
  if (message.model_name() != kMatmulModel) {
    if (inputs.size() == 1 && inputs[0].name() == "x") return OperandIdList{kA};
    return MakeInvalidArgument("the model %s takes one input, named x",
                               QuoteText(message.model_name()));
  }
  if (inputs.size() == 2 && inputs[0].name() == "a" &&
      inputs[1].name() == "b") {
    return OperandIdList{kA, kB};
  }
  if (inputs.size() == 2 && inputs[0].name() == "b" &&
      inputs[1].name() == "a") {
    return OperandIdList{kB, kA};
  }
  return MakeInvalidArgument(
      "the model matmul takes two inputs, named a and b");
}

absl::Status ReadInputs(const InferRequest& message,
                        const std::shared_ptr<const ByteSource>& payloads,
                        MatmulRequest& request) {
  GEMMD_ASSIGN_OR_RETURN(const OperandIdList ids, GetInputOperandIds(message));
  const int raw_count = message.raw_input_contents_size();
  for (int i = 0; i < message.inputs_size(); ++i) {
    const InputTensor& input = message.inputs(i);
    GEMMD_RETURN_IF_ERROR(CheckTensorParameters(input));
    GEMMD_ASSIGN_OR_RETURN(TensorSpec spec, ReadInputSpec(input));
    InputBuffer buffer;
    if (raw_count == 0) {
      GEMMD_ASSIGN_OR_RETURN(buffer, PackContents(input, spec.dtype));
    } else if (raw_count == message.inputs_size()) {
      buffer = {payloads, GetPayloadRange(message.raw_input_contents(i))};
    } else {
      return MakeInvalidArgument(
          "raw_input_contents has %d entries; send one for each input",
          raw_count);
    }
    if (buffer.range.size != GetByteCount(spec)) {
      return MakeInvalidArgument(
          "%s has %d bytes, but %s needs %d; send contiguous rows, or correct "
          "the shape or datatype",
          input.name(), buffer.range.size, ToString(spec), GetByteCount(spec));
    }
    request.inputs[ids[i]] = InlineTensor{std::move(spec), std::move(buffer)};
  }
  return absl::OkStatus();
}

absl::Status ReadOutputs(const InferRequest& message, bool has_top_k,
                         InferContext& context) {
  for (const auto& output : message.outputs()) {
    GEMMD_RETURN_IF_ERROR(CheckTensorParameters(output));
    const bool is_y = output.name() == "y";
    const InferOutput kind = is_y ? InferOutput::kY : InferOutput::kIndices;
    if ((!is_y && !(has_top_k && output.name() == "indices")) ||
        std::ranges::count(context.outputs, kind) > 0) {
      return MakeInvalidArgument(
          "the output %s is unknown or repeated; request y, and with the "
          "parameter top_k also indices",
          QuoteText(output.name()));
    }
    context.outputs.push_back(kind);
  }
  if (context.outputs.empty()) {
    context.outputs.push_back(InferOutput::kY);
    if (has_top_k) context.outputs.push_back(InferOutput::kIndices);
  }
  return absl::OkStatus();
}

}  // namespace

const char* GetDatatypeName(DType dtype) {
  return kDatatypeNames[std::to_underlying(dtype)];
}

// Triton numbers versions from 1, and its clients often request that one.
std::string GetPinnedVersion(const std::string& model_version) {
  return model_version == "1" ? "" : model_version;
}

absl::StatusOr<MatmulRequest> DecodeInferRequest(const grpc::ByteBuffer& buffer,
                                                 InferContext& context) {
  InferRequest message;
  GEMMD_ASSIGN_OR_RETURN(SliceBuffer payloads, DecodeMessage(buffer, message));
  context.model_name = message.model_name();
  context.request_id = message.id();
  MatmulRequest request;
  if (message.model_name() != kMatmulModel) {
    request.inputs[OperandId::kB] = WeightReference{
        message.model_name(), GetPinnedVersion(message.model_version())};
    request.options.trans_b = true;
  }
  for (const auto& [name, value] : message.parameters()) {
    GEMMD_RETURN_IF_ERROR(ApplyRequestParameter(name, value, request));
  }
  GEMMD_RETURN_IF_ERROR(
      ReadOutputs(message, request.options.top_k.has_value(), context));
  GEMMD_RETURN_IF_ERROR(ReadInputs(
      message, std::make_shared<SliceBuffer>(std::move(payloads)), request));
  return request;
}

void WriteInferResponse(const InferContext& context, MatmulResult result,
                        Encoder& encoder,
                        inference::wire::ModelInferResponse& response) {
  const std::string* version = result.weight_versions[OperandId::kB];
  response.set_model_name(context.model_name);
  response.set_model_version(version != nullptr ? *version : "1");
  response.set_id(context.request_id);
  for (const InferOutput kind : context.outputs) {
    const bool is_y = kind == InferOutput::kY;
    auto& output = *response.add_outputs();
    output.set_name(is_y ? "y" : "indices");
    output.set_datatype(
        GetDatatypeName(is_y ? result.spec.dtype : DType::kI32));
    output.mutable_shape()->Assign(result.spec.dims.begin(),
                                   result.spec.dims.end());
    encoder.AttachPayload(
        MakeOutputSlice(std::move(is_y ? result.d : *result.indices)),
        *response.add_raw_output_contents());
  }
}

}  // namespace gemmd
