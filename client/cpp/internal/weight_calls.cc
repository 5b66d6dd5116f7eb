// The Client methods other than Matmul and Get. Each is a blocking RPC.

#include "client/cpp/internal/weight_calls.h"

#include <algorithm>
#include <utility>

#include "client/cpp/client.h"
#include "client/cpp/internal/connection_pool.h"
#include "client/cpp/internal/proto_conversion.h"
#include "common/base/status_macros.h"
#include "common/rpc/messages.h"
#include "gemmd/v1/gemmd.grpc.pb.h"

namespace gemmd::client {
namespace {

using Stub = v1::Gemm::Stub;

template <typename Request, typename Response>
absl::StatusOr<Response> CallUnary(
    ConnectionPool& connection_pool,
    grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                 Response*),
    const Request& request, const CallContext& call_context) {
  Response response;
  GEMMD_RETURN_IF_ERROR(
      connection_pool.RetryRpc(call_context, [&](grpc::ClientContext& context) {
        return (connection_pool.stub().*method)(&context, request, &response);
      }));
  return response;
}

// Returns early if the RPC has failed; Finish() then reports the cause.
void WriteChunks(v1::PutWeightRequest message, const TensorView& tensor,
                 grpc::ClientWriter<v1::PutWeightRequest>& writer,
                 const CallOptions& options) {
  const int64_t total_bytes = GetByteCount(tensor.spec);
  int64_t offset = 0;
  do {
    const int64_t chunk_bytes = std::min(kChunkBytes, total_bytes - offset);
    message.mutable_data()->assign(
        static_cast<const char*>(tensor.data) + offset, chunk_bytes);
    if (!writer.Write(message)) return;
    message.Clear();
    offset += chunk_bytes;
    ReportProgress(options, offset, total_bytes);
  } while (offset < total_bytes);
  writer.WritesDone();
}

}  // namespace

absl::StatusOr<WeightInfo> ReadWeightInfo(const v1::WeightInfo& info) {
  GEMMD_ASSIGN_OR_RETURN(TensorSpec spec, ReadSpec("weight", info));
  return WeightInfo{info.name(), info.version(), std::move(spec)};
}

void ReportProgress(const CallOptions& options, int64_t transferred_bytes,
                    int64_t total_bytes) {
  if (options.progress && total_bytes > 0) {
    options.progress(static_cast<double>(transferred_bytes) /
                     static_cast<double>(total_bytes));
  }
}

absl::StatusOr<WeightInfo> DescribeWeight(ConnectionPool& connection_pool,
                                          const WeightRef& weight,
                                          const CallContext& call_context) {
  GEMMD_RETURN_IF_ERROR(ValidateWeightRef(weight));
  v1::DescribeWeightRequest request;
  WriteWeightRef(weight, connection_pool.recent_versions(),
                 *request.mutable_weight());
  GEMMD_ASSIGN_OR_RETURN(
      const auto response,
      CallUnary(connection_pool, &Stub::DescribeWeight, request, call_context));
  return ReadWeightInfo(response.weight());
}

absl::StatusOr<WeightInfo> Client::Describe(const WeightRef& weight,
                                            const CallOptions& options) {
  return DescribeWeight(*connection_pool_, weight,
                        connection_pool_->MakeCallContext(options));
}

absl::StatusOr<WeightInfo> Client::Put(const std::string& name,
                                       const TensorView& tensor,
                                       IfExists if_exists,
                                       const CallOptions& options) {
  GEMMD_RETURN_IF_ERROR(ValidateWeightRef({name}));
  GEMMD_RETURN_IF_ERROR(ValidatePayloadBytes("the weight", tensor).status());
  v1::PutWeightRequest header;
  header.set_name(name);
  header.set_keep_existing(if_exists == IfExists::kFail);
  WriteSpec(tensor.spec, header);
  v1::PutWeightResponse response;
  GEMMD_RETURN_IF_ERROR(connection_pool_->RetryRpc(
      connection_pool_->MakeCallContext(options),
      [&](grpc::ClientContext& context) {
        const auto writer =
            connection_pool_->stub().PutWeight(&context, &response);
        WriteChunks(header, tensor, *writer, options);
        return writer->Finish();
      }));
  connection_pool_->recent_versions().RecordVersion(
      name, response.weight().version(), GetSteadyTime());
  return ReadWeightInfo(response.weight());
}

absl::StatusOr<std::vector<WeightInfo>> Client::List(
    const std::string& prefix, const CallOptions& options) {
  GEMMD_RETURN_IF_ERROR(ValidateWeightRef({prefix}));
  const CallContext call_context = connection_pool_->MakeCallContext(options);
  v1::ListWeightsRequest request;
  request.set_prefix(prefix);
  std::vector<WeightInfo> weights;
  do {
    GEMMD_ASSIGN_OR_RETURN(const auto page,
                           CallUnary(*connection_pool_, &Stub::ListWeights,
                                     request, call_context));
    for (const v1::WeightInfo& info : page.weights()) {
      GEMMD_ASSIGN_OR_RETURN(weights.emplace_back(), ReadWeightInfo(info));
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return weights;
}

absl::Status Client::Delete(const std::string& name,
                            const CallOptions& options) {
  GEMMD_RETURN_IF_ERROR(ValidateWeightRef({name}));
  connection_pool_->recent_versions().RecordVersion(name, "", GetSteadyTime());
  v1::DeleteWeightRequest request;
  request.set_name(name);
  return CallUnary(*connection_pool_, &Stub::DeleteWeight, request,
                   connection_pool_->MakeCallContext(options))
      .status();
}

absl::StatusOr<PruneResult> Client::PruneWeights(PruneMode mode,
                                                 const CallOptions& options) {
  v1::PruneWeightsRequest request;
  request.set_dry_run(mode == PruneMode::kDryRun);
  GEMMD_ASSIGN_OR_RETURN(
      const auto response,
      CallUnary(*connection_pool_, &Stub::PruneWeights, request,
                connection_pool_->MakeCallContext(options)));
  PruneResult result = {.file_count = response.file_count(),
                        .total_bytes = response.total_bytes()};
  for (const v1::UnreferencedFile& file : response.files()) {
    result.files.push_back({file.path(), file.size_bytes()});
  }
  return result;
}

absl::StatusOr<DaemonStatus> Client::Status(const CallOptions& options) {
  GEMMD_ASSIGN_OR_RETURN(
      const auto response,
      CallUnary(*connection_pool_, &Stub::GetStatus, v1::GetStatusRequest(),
                connection_pool_->MakeCallContext(options)));
  DaemonStatus status = {
      .version = response.version(),
      .device = response.device(),
      .libraries = {response.libraries().begin(), response.libraries().end()},
      .limits = {response.limits().begin(), response.limits().end()}};
  for (const auto& [pool, use] : response.memory()) {
    status.memory[pool] = {use.used_bytes(), use.budget_bytes()};
  }
  return status;
}

}  // namespace gemmd::client
