#include "server/services/standard/standard_routes.h"

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/descriptor.pb.h"
#include "server/telemetry/metrics_http_server.h"
#include "standard/health.pb.h"
#include "standard/reflection.pb.h"

namespace gemmd {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;
using ServiceNames = std::shared_ptr<const std::set<std::string>>;

HealthCheckResponse MakeHealthResponse(const ServiceNames& service_names,
                                       const std::string& name) {
  HealthCheckResponse response;
  response.set_status(!name.empty() && !service_names->contains(name)
                          ? HealthCheckResponse::SERVICE_UNKNOWN
                      : process_health == Health::kServing
                          ? HealthCheckResponse::SERVING
                          : HealthCheckResponse::NOT_SERVING);
  return response;
}

void HandleHealthCheck(const ServiceNames& service_names, ServerCall& call,
                       const std::string& name) {
  const HealthCheckResponse response = MakeHealthResponse(service_names, name);
  if (response.status() == HealthCheckResponse::SERVICE_UNKNOWN) {
    return call.Finish(absl::NotFoundError(absl::StrCat(
        "unknown service \"", absl::CHexEscape(name.substr(0, 200)),
        "\"; use an empty name for the daemon's health")));
  }
  call.WriteAndFinish(Encoder().Encode(response));
}

// Serves one Health.Watch call: writes the initial status and each change.
class HealthWatcher : public std::enable_shared_from_this<HealthWatcher> {
 public:
  HealthWatcher(ServiceNames service_names, ServerCallPtr call,
                std::string name)
      : service_names_(std::move(service_names)),
        call_(std::move(call)),
        service_name_(std::move(name)) {}

  void WriteStatusIfChanged() {
    if (is_writing_) return;
    const HealthCheckResponse response =
        MakeHealthResponse(service_names_, service_name_);
    if (std::exchange(last_written_status_, response.status()) !=
        response.status()) {
      is_writing_ = true;
      call_->Write(
          Encoder().Encode(response),
          [self = shared_from_this()](bool) { self->is_writing_ = false; });
    } else if (call_->is_drain_requested() &&
               process_health != Health::kServing) {
      call_->Finish(absl::UnavailableError("the daemon is stopping"));
    }
  }

 private:
  const ServiceNames service_names_;
  const ServerCallPtr call_;
  const std::string service_name_;
  HealthCheckResponse::ServingStatus last_written_status_ =
      HealthCheckResponse::UNKNOWN;
  std::atomic<bool> is_writing_ = false;
};

grpc::ByteBuffer EncodeReflectionResponse(
    const ServiceNames& service_names, const ServerReflectionRequest& request) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  const google::protobuf::FileDescriptor* file =
      request.has_file_by_filename()
          ? pool.FindFileByName(request.file_by_filename())
          : pool.FindFileContainingSymbol(request.file_containing_symbol());
  ServerReflectionResponse response;
  *response.mutable_original_request() = request;
  if (request.has_list_services()) {
    for (const std::string& name : *service_names) {
      response.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (file != nullptr) {
    google::protobuf::FileDescriptorProto file_proto;
    file->CopyTo(&file_proto);
    file->CopyJsonNameTo(&file_proto);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        file_proto.SerializeAsString());
  } else {
    response.mutable_error_response()->set_error_code(grpc::NOT_FOUND);
    response.mutable_error_response()->set_error_message(
        "no such file or symbol");
  }
  return Encoder().Encode(response);
}

void ServeReflection(const ServiceNames& service_names,
                     const ServerCallPtr& call) {
  call->Read([service_names, call](const grpc::ByteBuffer* message) {
    if (message == nullptr) return call->Finish(absl::OkStatus());
    ServerReflectionRequest request;
    if (const auto slice_buffer = DecodeMessage(*message, request);
        !slice_buffer.ok()) {
      return call->Finish(slice_buffer.status());
    }
    call->Write(EncodeReflectionResponse(service_names, request),
                [service_names, call](bool ok) {
                  if (ok) ServeReflection(service_names, call);
                });
  });
}

}  // namespace

void AddStandardRoutes(Routes& routes) {
  const auto service_names = std::make_shared<std::set<std::string>>();
  routes.push_back({.path = "/grpc.health.v1.Health/Check",
                    .on_request = MakeUnaryHandler<HealthCheckRequest>(
                        [service_names](const ServerCallPtr& call,
                                        const HealthCheckRequest& request) {
                          HandleHealthCheck(service_names, *call,
                                            request.service());
                        })});
  routes.push_back({.path = "/grpc.health.v1.Health/Watch",
                    .on_request = MakeUnaryHandler<HealthCheckRequest>(
                        [service_names](const ServerCallPtr& call,
                                        const HealthCheckRequest& request) {
                          const auto watcher = std::make_shared<HealthWatcher>(
                              service_names, call, request.service());
                          watcher->WriteStatusIfChanged();
                          call->SetTickCallback(
                              [watcher] { watcher->WriteStatusIfChanged(); });
                        })});
  const auto make_reflection_route = [&](absl::string_view version) -> Route {
    return {.path = absl::StrCat("/grpc.reflection.", version,
                                 ".ServerReflection/ServerReflectionInfo"),
            .role = Role::kCompute,
            .on_stream = [service_names](const ServerCallPtr& call) {
              ServeReflection(service_names, call);
            }};
  };
  routes.push_back(make_reflection_route("v1"));
  for (const Route& route : routes) {
    service_names->insert(route.path.substr(1, route.path.rfind('/') - 1));
  }
  // Older tools use v1alpha, whose messages are identical. It is not listed.
  routes.push_back(make_reflection_route("v1alpha"));
}

}  // namespace gemmd
