#include "server/services/inference/inference_models.h"

#include <limits>
#include <string>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "server/services/inference/inference_messages.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

using Metadata = inference::ModelMetadataResponse;

constexpr char kPlatform[] = "gemmd";
constexpr int64_t kDynamicDim = -1;

void DescribeTensor(const char* name, DType dtype, const Dims& shape,
                    Metadata::TensorMetadata& tensor) {
  tensor.set_name(name);
  tensor.set_datatype(GetDatatypeName(dtype));
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
}

// The model accepts any dtype and rank, but the metadata can state only one.
void DescribeMatmul(Metadata& model) {
  model.add_versions("1");
  DescribeTensor("a", DType::kF32, {kDynamicDim, kDynamicDim},
                 *model.add_inputs());
  DescribeTensor("b", DType::kF32, {kDynamicDim, kDynamicDim},
                 *model.add_inputs());
  DescribeTensor("y", DType::kF32, {kDynamicDim, kDynamicDim},
                 *model.add_outputs());
}

// A weight of [..., n, k] maps [..., any, k] to [..., any, n].
absl::Status DescribeLinear(const WeightInfo& weight, Metadata& model) {
  const auto& [dtype, dims] = weight.spec;
  if (dtype == DType::kF8E4M3 || dtype == DType::kI32) {
    return absl::UnimplementedError(absl::StrFormat(
        "the weight %s is %s, for which this protocol has no input; put it in "
        "bf16, f16, f32, f64 or int8%s",
        QuoteText(weight.name), GetDTypeName(dtype),
        dtype == DType::kF8E4M3 ? ", or send FP32 with round_a" : ""));
  }
  const bool is_vector = dims.size() == 1;
  Dims x(dims.begin(), dims.end() - (is_vector ? 1 : 2));
  x.push_back(kDynamicDim);
  Dims y = x;
  x.push_back(dims.back());
  if (!is_vector) y.push_back(dims[dims.size() - 2]);
  model.add_versions(weight.version);
  DescribeTensor("x", dtype, x, *model.add_inputs());
  DescribeTensor("y", dtype == DType::kI8 ? DType::kI32 : dtype, y,
                 *model.add_outputs());
  return absl::OkStatus();
}

absl::StatusOr<Metadata> FindModel(WeightManager& weights,
                                   const auto& request) {
  Metadata model;
  model.set_name(request.name());
  model.set_platform(kPlatform);
  if (request.name() == kMatmulModel) {
    DescribeMatmul(model);
    return model;
  }
  GEMMD_ASSIGN_OR_RETURN(
      const WeightFile file,
      weights.DescribeWeight(request.name(),
                             GetPinnedVersion(request.version())));
  GEMMD_RETURN_IF_ERROR(DescribeLinear(file.info, model));
  return model;
}

}  // namespace

absl::StatusOr<inference::ModelReadyResponse> GetModelReadiness(
    WeightManager& weights, const inference::ModelReadyRequest& request) {
  inference::ModelReadyResponse response;
  response.set_ready(FindModel(weights, request).ok());
  return response;
}

absl::StatusOr<Metadata> GetModelMetadata(
    WeightManager& weights, const inference::ModelMetadataRequest& request) {
  return FindModel(weights, request);
}

absl::StatusOr<inference::ModelConfigResponse> GetModelConfig(
    WeightManager& weights, const inference::ModelConfigRequest& request) {
  GEMMD_ASSIGN_OR_RETURN(const Metadata model, FindModel(weights, request));
  inference::ModelConfigResponse response;
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(model.name());
  config.set_platform(kPlatform);
  // Only the rows of x for a single matrix are a batch.
  if (model.inputs_size() == 1 && model.inputs(0).shape_size() == 2) {
    config.set_max_batch_size(kMaxDimension);
  }
  return response;
}

absl::StatusOr<inference::RepositoryIndexResponse> ListModels(
    WeightManager& weights, const inference::RepositoryIndexRequest& request) {
  // The protocol has no pagination.
  GEMMD_ASSIGN_OR_RETURN(
      const WeightPage page,
      weights.ListWeights("", "", std::numeric_limits<int>::max() - 1));
  inference::RepositoryIndexResponse response;
  const auto add_model = [&](const std::string& name,
                             const std::string& version, bool is_ready) {
    if (request.ready() && !is_ready) return;
    auto& model = *response.add_models();
    model.set_name(name);
    model.set_version(version);
    model.set_state(is_ready ? "READY" : "UNAVAILABLE");
  };
  add_model(kMatmulModel, "1", /*is_ready=*/true);
  for (const WeightInfo& weight : page.weights) {
    if (weight.name == kMatmulModel) continue;
    Metadata model;
    add_model(weight.name, weight.version, DescribeLinear(weight, model).ok());
  }
  return response;
}

}  // namespace gemmd
