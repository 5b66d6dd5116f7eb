#include "server/services/gemm/weight_routes.h"

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "server/services/gemm/weight_transfer.h"
#include "server/services/metadata_handler.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

// With the longest names and the highest rank, a page stays under 4 MiB.
constexpr int kMaxPageSize = 5000;

// Keeps a PruneWeightsResponse under 4 MiB.
constexpr int kMaxListedFileCount = 30'000;

constexpr int kTransferThreadCount = 8;

absl::StatusOr<v1::DescribeWeightResponse> HandleDescribeWeight(
    WeightManager& weights, const v1::DescribeWeightRequest& request) {
  const v1::WeightRef& weight = request.weight();
  GEMMD_ASSIGN_OR_RETURN(const WeightFile file,
                         weights.DescribeWeight(weight.name(), weight.version(),
                                                weight.seen_version()));
  v1::DescribeWeightResponse response;
  WriteWeightInfo(file.info, *response.mutable_weight());
  return response;
}

absl::StatusOr<v1::ListWeightsResponse> HandleListWeights(
    WeightManager& weights, const v1::ListWeightsRequest& request) {
  if (request.page_size() < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("page_size is ", request.page_size(),
                     "; expected at least 1, or 0 for the daemon's default"));
  }
  const int page_size = request.page_size() == 0
                            ? kMaxPageSize
                            : std::min(request.page_size(), kMaxPageSize);
  GEMMD_ASSIGN_OR_RETURN(
      const WeightPage page,
      weights.ListWeights(request.prefix(), request.page_token(), page_size));
  v1::ListWeightsResponse response;
  for (const WeightInfo& weight : page.weights) {
    WriteWeightInfo(weight, *response.add_weights());
  }
  response.set_next_page_token(page.next_page_token);
  return response;
}

void HandleDeleteWeight(const TransferContext& context, ServerCall& call,
                        const v1::DeleteWeightRequest& request) {
  const absl::StatusOr<std::string> version =
      context.weights.DeleteWeight(request.name());
  context.access_controller.WriteAuditLog(
      context.access_controller.DescribeCaller(call.context()),
      absl::StrCat("delete ", QuoteText(request.name()),
                   " version=", version.value_or("")),
      version.status());
  if (!version.ok()) return call.Finish(version.status());
  SendResponse<v1::DeleteWeightResponse>(call, v1::DeleteWeightResponse());
}

void HandlePruneWeights(const TransferContext& context, ServerCall& call,
                        const v1::PruneWeightsRequest& request) {
  const absl::StatusOr<std::vector<UnreferencedFile>> files =
      context.weights.PruneFiles(request.dry_run() ? PruneMode::kDryRun
                                                   : PruneMode::kRemove);
  v1::PruneWeightsResponse response;
  if (files.ok()) {
    response.set_file_count(std::ssize(*files));
    response.set_total_bytes(SumFileSizes(*files));
    for (const UnreferencedFile& file : *files) {
      if (response.files_size() == kMaxListedFileCount) break;
      v1::UnreferencedFile& message = *response.add_files();
      message.set_path(file.path);
      message.set_size_bytes(file.size_bytes);
    }
  }
  context.access_controller.WriteAuditLog(
      context.access_controller.DescribeCaller(call.context()),
      absl::StrFormat("prune dry_run=%s files=%d bytes=%d",
                      request.dry_run() ? "true" : "false",
                      response.file_count(), response.total_bytes()),
      files.status());
  if (!files.ok()) return call.Finish(files.status());
  SendResponse<v1::PruneWeightsResponse>(call, response);
}

// Returns an `on_request` callback that runs `handler` on `context.disk_pool`.
template <typename Request>
auto MakeDiskHandler(const TransferContext& context,
                     void (*handler)(const TransferContext&, ServerCall&,
                                     const Request&)) {
  return MakeUnaryHandler<Request>(
      [context, handler](const ServerCallPtr& call, const Request& request) {
        context.disk_pool.Post([context, handler, call, request] {
          handler(context, *call, request);
        });
      });
}

}  // namespace

void AddWeightRoutes(Routes& routes, WeightManager& weights,
                     const AccessController& access_controller) {
  const std::string service = "/gemmd.v1.Gemm/";
  routes.push_back({service + "DescribeWeight", Role::kCompute,
                    MakeMetadataHandler(weights, HandleDescribeWeight)});
  routes.push_back({service + "ListWeights", Role::kCompute,
                    MakeMetadataHandler(weights, HandleListWeights)});

  // The PutWeight route owns the pool, and all routes have the same lifetime.
  const auto disk_pool =
      std::make_shared<BlockingTaskPool>(kTransferThreadCount);
  const TransferContext context = {weights, access_controller, *disk_pool};
  routes.push_back(
      {.path = service + "PutWeight",
       .role = Role::kAdmin,
       .on_stream = [context, disk_pool](const ServerCallPtr& call) {
         StartPut(context, call);
       }});
  routes.push_back({service + "GetWeight", Role::kAdmin,
                    MakeUnaryHandler<v1::GetWeightRequest>(
                        [context](const ServerCallPtr& call, auto& request) {
                          StartGet(context, call, request);
                        })});
  routes.push_back({service + "DeleteWeight", Role::kAdmin,
                    MakeDiskHandler(context, HandleDeleteWeight)});
  routes.push_back({service + "PruneWeights", Role::kAdmin,
                    MakeDiskHandler(context, HandlePruneWeights)});
}

}  // namespace gemmd
