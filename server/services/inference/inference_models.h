// Describes weights as the Open Inference Protocol's models. Each function
// blocks on disk, and fails as WeightManager does.

#ifndef GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_MODELS_H_
#define GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_MODELS_H_

#include "absl/status/statusor.h"
#include "inference/inference.pb.h"
#include "server/weights/weight_manager.h"

namespace gemmd {

absl::StatusOr<inference::ModelReadyResponse> GetModelReadiness(
    WeightManager& weights, const inference::ModelReadyRequest& request);

absl::StatusOr<inference::ModelMetadataResponse> GetModelMetadata(
    WeightManager& weights, const inference::ModelMetadataRequest& request);

absl::StatusOr<inference::ModelConfigResponse> GetModelConfig(
    WeightManager& weights, const inference::ModelConfigRequest& request);

absl::StatusOr<inference::RepositoryIndexResponse> ListModels(
    WeightManager& weights, const inference::RepositoryIndexRequest& request);

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_MODELS_H_
