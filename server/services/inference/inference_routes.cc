#include "server/services/inference/inference_routes.h"

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/services/inference/inference_messages.h"
#include "server/services/inference/inference_models.h"
#include "server/services/metadata_handler.h"
#include "server/services/stream_handler.h"
#include "server/services/unary_handler.h"
#include "server/telemetry/metrics_http_server.h"

namespace gemmd {
namespace {

void HandleServerLive(const ServerCallPtr& call,
                      const grpc::ByteBuffer& /*request*/) {
  inference::ServerLiveResponse response;
  response.set_live(process_health != Health::kFailed);
  call->WriteAndFinish(Encoder().Encode(response));
}

void HandleServerReady(const ServerCallPtr& call,
                       const grpc::ByteBuffer& /*request*/) {
  inference::ServerReadyResponse response;
  response.set_ready(process_health == Health::kServing);
  call->WriteAndFinish(Encoder().Encode(response));
}

void HandleServerMetadata(const ServerCallPtr& call,
                          const grpc::ByteBuffer& /*request*/) {
  inference::ServerMetadataResponse response;
  response.set_name("gemmd");
  response.set_version(GEMMD_VERSION);
  response.add_extensions("model_configuration");
  response.add_extensions("parameters");
  call->WriteAndFinish(Encoder().Encode(response));
}

void HandleModelInfer(const Engine& engine, const ServerCallPtr& call,
                      const grpc::ByteBuffer& message) {
  InferContext context;
  absl::StatusOr<MatmulRequest> request = DecodeInferRequest(message, context);
  HandleUnaryRequest(engine, call, std::move(request),
                     [context = std::move(context)](MatmulResult result) {
                       Encoder encoder;
                       inference::wire::ModelInferResponse response;
                       WriteInferResponse(context, std::move(result), encoder,
                                          response);
                       return encoder.Encode(response);
                     });
}

// A request's id is optional, so responses keep the order of the requests.
class InferStreamHandler : public StreamHandler {
 public:
  InferStreamHandler(const ServiceContext& context, const ServerCallPtr& call)
      : StreamHandler(context, call, {.is_ordered = true}) {}

 private:
  absl::Status ReceiveMessage(const grpc::ByteBuffer& message) override {
    InferContext context;
    next_request_ = DecodeInferRequest(message, context);
    absl::MutexLock lock(&context_mutex_);
    contexts_.emplace(next_request_id_, std::move(context));
    return absl::OkStatus();
  }

  bool ProcessNextEntry() override {
    AddRequest(next_request_id_++, std::move(next_request_));
    return false;
  }

  InferContext TakeContext(uint64_t request_id) {
    absl::MutexLock lock(&context_mutex_);
    return std::move(contexts_.extract(request_id).mapped());
  }

  grpc::ByteBuffer EncodeResponse(
      uint64_t request_id, absl::StatusOr<MatmulResult> result) override {
    const InferContext context = TakeContext(request_id);
    Encoder encoder;
    inference::wire::ModelStreamInferResponse message;
    inference::wire::ModelInferResponse& response =
        *message.mutable_infer_response();
    (*response.mutable_parameters())["triton_final_response"].set_bool_param(
        true);
    if (result.ok()) {
      WriteInferResponse(context, *std::move(result), encoder, response);
    } else {
      response.set_id(context.request_id);
      message.set_error_message(
          result.status().ToString(absl::StatusToStringMode::kWithNoExtraData));
      if (ShouldEndOnError()) call_->Finish(result.status());
    }
    return encoder.Encode(message);
  }

  bool ShouldEndOnError() const {
    const auto& metadata = call_->context().client_metadata();
    const auto header = metadata.find("triton_grpc_error");
    return header != metadata.end() && header->second == "true";
  }

  // The protocol has no drain notice, and its clients do not reopen a stream,
  // so a stream ends only when the daemon stops.
  bool SendDrainNotice() override {
    if (process_health == Health::kServing) return false;
    BeginShutdown(
        absl::UnavailableError("the daemon is stopping; open a new stream"));
    return true;
  }

  absl::StatusOr<MatmulRequest> next_request_;
  uint64_t next_request_id_ = 0;
  absl::Mutex context_mutex_;
  absl::flat_hash_map<uint64_t, InferContext> contexts_
      ABSL_GUARDED_BY(context_mutex_);
};

}  // namespace

void AddInferenceRoutes(Routes& routes, const ServiceContext& context) {
  const std::string service = "/inference.GRPCInferenceService/";
  const auto add_route = [&](const char* method, auto on_request) {
    routes.push_back({service + method, Role::kCompute, std::move(on_request)});
  };
  WeightManager& weights = context.engine.weights;
  // Like gRPC's health service, these two need no authentication.
  routes.push_back({service + "ServerLive", std::nullopt, HandleServerLive});
  routes.push_back({service + "ServerReady", std::nullopt, HandleServerReady});
  add_route("ServerMetadata", HandleServerMetadata);
  add_route("ModelReady", MakeMetadataHandler(weights, GetModelReadiness));
  add_route("ModelMetadata", MakeMetadataHandler(weights, GetModelMetadata));
  add_route("ModelConfig", MakeMetadataHandler(weights, GetModelConfig));
  add_route("RepositoryIndex", MakeMetadataHandler(weights, ListModels));
  add_route("ModelInfer",
            std::bind_front(HandleModelInfer, std::cref(context.engine)));
  routes.push_back(
      {.path = service + "ModelStreamInfer",
       .role = Role::kCompute,
       .on_stream = [&context](const ServerCallPtr& call) {
         std::make_shared<InferStreamHandler>(context, call)->Start();
       }});
}

}  // namespace gemmd
