// Client::Get(), which downloads byte ranges over several connections.

#include <algorithm>
#include <deque>
#include <future>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/client.h"
#include "client/cpp/internal/connection_pool.h"
#include "client/cpp/internal/proto_conversion.h"
#include "client/cpp/internal/weight_calls.h"
#include "common/base/status_macros.h"
#include "common/formats/hasher.h"
#include "common/rpc/status.h"
#include "grpcpp/channel.h"
#include "grpcpp/generic/generic_stub.h"

namespace gemmd::client {
namespace {

// Large enough to amortize one RPC and one thread per range.
constexpr int64_t kRangeBytes = 8 << 20;

using ResponseCallback =
    absl::FunctionRef<absl::Status(const grpc::ByteBuffer&)>;

// Blocking. Uses the generic stub, because a generated stub would copy each
// response's data into a string.
grpc::Status CallGetWeight(const std::shared_ptr<grpc::Channel>& channel,
                           grpc::ClientContext& context,
                           const v1::GetWeightRequest& request,
                           ResponseCallback on_response) {
  grpc::CompletionQueue queue;
  void* tag = nullptr;
  const auto wait_for_completion = [&] {
    bool ok = false;
    return queue.Next(&tag, &ok) && ok;
  };
  const auto rpc = grpc::GenericStub(channel).PrepareCall(
      &context, "/gemmd.v1.Gemm/GetWeight", &queue);
  rpc->StartCall(&queue);
  if (wait_for_completion()) {
    rpc->WriteLast(Encoder().Encode(request), {}, &queue);
    wait_for_completion();
  }
  absl::Status callback_status;
  for (grpc::ByteBuffer message; callback_status.ok();
       callback_status = on_response(message)) {
    rpc->Read(&message, &queue);
    if (!wait_for_completion()) break;
  }
  if (!callback_status.ok()) context.TryCancel();
  grpc::Status status;
  rpc->Finish(&status, &queue);
  wait_for_completion();
  return callback_status.ok() ? status : ToGrpc(callback_status);
}

absl::Status MakeSizeMismatchError() {
  return absl::DataLossError(
      "the number of bytes received for the weight does not match its dtype "
      "and dims");
}

class WeightDownload {
 public:
  WeightDownload(ConnectionPool& connection_pool, const WeightRef& weight,
                 const CallOptions& options)
      : connection_pool_(connection_pool),
        options_(options),
        call_context_(connection_pool.MakeCallContext(options)) {
    WriteWeightRef(weight, connection_pool.recent_versions(),
                   *full_request_.mutable_weight());
  }

  absl::StatusOr<Weight> Run() && {
    v1::GetWeightRequest first_range = full_request_;
    first_range.set_max_bytes(kRangeBytes);
    first_range.set_skip_check(true);
    absl::Status status = FetchRange(first_range, call_context_);
    if (status.ok()) status = FetchRemainingRanges(first_range);
    // The version was deleted during the download, or is corrupt. In a single
    // RPC for the entire weight, the daemon keeps the file open, verifies it
    // and reports any corruption.
    if (absl::IsDataLoss(status) ||
        (weight_ &&
         (absl::IsNotFound(status) || absl::IsFailedPrecondition(status)))) {
      status = FetchRange(full_request_, call_context_);
    }
    GEMMD_RETURN_IF_ERROR(status);
    return *std::move(weight_);
  }

 private:
  int64_t size() const { return GetByteCount(weight_->info.spec); }

  // Hashes each range while later ones arrive.
  absl::Status FetchRemainingRanges(v1::GetWeightRequest range) {
    range.mutable_weight()->set_version(weight_->info.version);
    std::stop_source abort_source;
    const std::stop_callback on_stop(call_context_.stop_token,
                                     [&] { abort_source.request_stop(); });
    CallContext call_context = call_context_;
    call_context.stop_token = abort_source.get_token();
    // Its destructor waits for the fetches, after `cancel` has cancelled them.
    std::deque<std::future<absl::Status>> pending_fetches;
    const absl::Cleanup cancel = [&] { abort_source.request_stop(); };

    Hasher hasher(weight_->info.spec);
    for (int64_t offset = 0; offset < size(); offset += kRangeBytes) {
      if (offset > 0) {
        GEMMD_RETURN_IF_ERROR(pending_fetches.front().get());
        pending_fetches.pop_front();
      }
      while (std::ssize(pending_fetches) <
                 connection_pool_.connection_count() &&
             range.offset() + kRangeBytes < size()) {
        range.set_offset(range.offset() + kRangeBytes);
        pending_fetches.push_back(
            std::async(&WeightDownload::FetchRange, this, range, call_context));
      }
      const int64_t range_bytes = std::min(kRangeBytes, size() - offset);
      hasher.Add(
          {reinterpret_cast<const char*>(weight_->tensor.data()) + offset,
           static_cast<size_t>(range_bytes)});
      ReportProgress(options_, offset + range_bytes, size());
    }
    if (hasher.GetHexDigest() == weight_->info.version) return absl::OkStatus();
    return absl::DataLossError(absl::StrCat(
        "the checksum of the downloaded weight does not match its version ",
        weight_->info.version));
  }

  // The range at offset 0 allocates weight_, so no other fetch may overlap it.
  absl::Status FetchRange(const v1::GetWeightRequest& range,
                          const CallContext& call_context) {
    const auto& channel =
        connection_pool_.GetChannel(range.offset() / kRangeBytes);
    return connection_pool_.RetryRpc(
        call_context, [&](grpc::ClientContext& context) {
          if (range.offset() == 0) weight_.reset();
          int64_t offset = range.offset();
          const grpc::Status status =
              CallGetWeight(channel, context, range, [&](const auto& message) {
                return CopyResponse(message, range, offset);
              });
          const bool is_complete = weight_ && offset == GetEndOffset(range);
          return status.ok() && !is_complete ? ToGrpc(MakeSizeMismatchError())
                                             : status;
        });
  }

  int64_t GetEndOffset(const v1::GetWeightRequest& range) const {
    if (range.max_bytes() == 0) return size();
    return std::min(size(), range.offset() + range.max_bytes());
  }

  // Copies the data of `message` to `offset` in weight_, and advances `offset`.
  absl::Status CopyResponse(const grpc::ByteBuffer& message,
                            const v1::GetWeightRequest& range,
                            int64_t& offset) {
    v1::wire::GetWeightResponse response;
    GEMMD_ASSIGN_OR_RETURN(const SliceBuffer slice_buffer,
                           DecodeMessage(message, response));
    if (!weight_) {
      GEMMD_ASSIGN_OR_RETURN(WeightInfo info,
                             ReadWeightInfo(response.weight()));
      GEMMD_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(info.spec));
      weight_ = {std::move(info), std::move(tensor)};
    }
    const ByteRange data = GetPayloadRange(response.data());
    if (data.size > GetEndOffset(range) - offset) {
      return MakeSizeMismatchError();
    }
    slice_buffer.Copy(data, weight_->tensor.data() + offset);
    offset += data.size;
    if (&range == &full_request_) ReportProgress(options_, offset, size());
    return absl::OkStatus();
  }

  ConnectionPool& connection_pool_;
  const CallOptions& options_;
  const CallContext call_context_;
  v1::GetWeightRequest full_request_;
  std::optional<Weight> weight_;
};

}  // namespace

absl::StatusOr<Weight> Client::Get(const WeightRef& weight,
                                   const CallOptions& options) {
  GEMMD_RETURN_IF_ERROR(ValidateWeightRef(weight));
  return WeightDownload(*connection_pool_, weight, options).Run();
}

}  // namespace gemmd::client
