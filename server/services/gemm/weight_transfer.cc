#include "server/services/gemm/weight_transfer.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "server/transport/route.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

// The token may have been revoked since the call began.
absl::Status ReauthorizeCall(const TransferContext& context,
                             const ServerCall& call) {
  return context.access_controller.Authorize(call.context(), Role::kAdmin);
}

// One PutWeight call. Its steps run sequentially on `disk_pool`.
class PutHandler : public std::enable_shared_from_this<PutHandler> {
 public:
  PutHandler(const TransferContext& context, ServerCallPtr call)
      : context_(context),
        call_(std::move(call)),
        caller_(context.access_controller.DescribeCaller(call_->context())) {}

  void ReadNextChunk() {
    call_->Read([self = shared_from_this()](const grpc::ByteBuffer* message) {
      if (message == nullptr) {
        return self->context_.disk_pool.Post(
            [self] { self->FinishCall(self->CommitUpload()); });
      }
      self->context_.disk_pool.Post([self, message = *message] {
        const absl::Status status = self->HandleMessage(message);
        status.ok() ? self->ReadNextChunk() : self->FinishCall(status);
      });
    });
  }

 private:
  absl::Status HandleMessage(const grpc::ByteBuffer& message) {
    GEMMD_RETURN_IF_ERROR(ReauthorizeCall(context_, *call_));
    v1::wire::PutWeightRequest request;
    GEMMD_ASSIGN_OR_RETURN(const SliceBuffer slice_buffer,
                           DecodeMessage(message, request));
    if (upload_ == nullptr) GEMMD_RETURN_IF_ERROR(BeginUpload(request));
    const ByteRange data = GetPayloadRange(request.data());
    for (int64_t position = 0; position < data.size;
         position += kHashChunkBytes) {
      chunk_.resize(std::min(kHashChunkBytes, data.size - position));
      slice_buffer.Copy({data.offset + position, std::ssize(chunk_)},
                        chunk_.data());
      GEMMD_RETURN_IF_ERROR(upload_->Append(chunk_));
    }
    return absl::OkStatus();
  }

  absl::Status BeginUpload(const v1::wire::PutWeightRequest& request) {
    audit_action_ = "put " + QuoteText(request.name());
    if (request.keep_existing()) overwrite_policy_ = OverwritePolicy::kKeep;
    GEMMD_ASSIGN_OR_RETURN(const TensorSpec spec, ReadSpec("weight", request));
    GEMMD_ASSIGN_OR_RETURN(upload_,
                           context_.weights.BeginPut(request.name(), spec));
    return absl::OkStatus();
  }

  absl::Status CommitUpload() {
    if (call_->is_done()) {
      return absl::CancelledError("the client ended the call");
    }
    if (upload_ == nullptr) {
      return absl::InvalidArgumentError(
          "the put has no messages; the first must set name, dtype and dims");
    }
    GEMMD_RETURN_IF_ERROR(ReauthorizeCall(context_, *call_));
    return context_.weights.FinishPut(*upload_, overwrite_policy_);
  }

  void FinishCall(const absl::Status& status) {
    v1::PutWeightResponse response;
    if (status.ok()) {
      WriteWeightInfo(upload_->weight(), *response.mutable_weight());
      absl::StrAppend(&audit_action_, " version=", upload_->weight().version);
    }
    upload_.reset();
    context_.access_controller.WriteAuditLog(caller_, audit_action_, status);
    status.ok() ? call_->WriteAndFinish(Encoder().Encode(response))
                : call_->Finish(status);
  }

  const TransferContext context_;
  const ServerCallPtr call_;
  const std::string caller_;
  std::string audit_action_ = "put";
  OverwritePolicy overwrite_policy_ = OverwritePolicy::kReplace;
  std::shared_ptr<WeightUpload> upload_;
  std::string chunk_;
};

absl::StatusOr<int64_t> ComputeRangeEnd(const v1::GetWeightRequest& range,
                                        const WeightInfo& weight) {
  const int64_t total_bytes = GetByteCount(weight.spec);
  if (range.offset() < 0 || range.offset() > total_bytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "offset is %d, but the weight %s is %s; expected 0 to %d",
        range.offset(), QuoteText(weight.name), ToString(weight.spec),
        total_bytes));
  }
  if (range.max_bytes() < 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "max_bytes is %d; expected at least 1, or 0 for all remaining bytes",
        range.max_bytes()));
  }
  if (range.max_bytes() == 0) return total_bytes;
  return range.offset() +
         std::min(range.max_bytes(), total_bytes - range.offset());
}

// One GetWeight call. Reads each chunk on `disk_pool` while the previous chunk
// is being sent.
class GetHandler : public std::enable_shared_from_this<GetHandler> {
 public:
  GetHandler(const TransferContext& context, ServerCallPtr call,
             v1::GetWeightRequest request)
      : context_(context),
        call_(std::move(call)),
        request_(std::move(request)) {}

  void ReadNextChunk() {
    context_.disk_pool.Post([self = shared_from_this()] {
      self->next_message_ = self->MakeNextMessage();
      self->WriteIfReady();
    });
  }

 private:
  // Called when the read and the write complete; proceeds on the second call.
  void WriteIfReady() {
    if (--pending_operation_count_ > 0) return;
    if (!next_message_.ok()) return call_->Finish(next_message_.status());
    if (offset_ == end_offset_) return call_->WriteAndFinish(*next_message_);
    pending_operation_count_ = 2;
    call_->Write(*next_message_, [self = shared_from_this()](bool ok) {
      if (ok) self->WriteIfReady();
    });
    ReadNextChunk();
  }

  absl::Status OpenReader(v1::WeightInfo& info) {
    const v1::WeightRef& weight = request_.weight();
    GEMMD_ASSIGN_OR_RETURN(
        const WeightFile file,
        context_.weights.FindFile(weight.name(), weight.version()));
    GEMMD_ASSIGN_OR_RETURN(end_offset_, ComputeRangeEnd(request_, file.info));
    GEMMD_ASSIGN_OR_RETURN(reader_,
                           request_.skip_check()
                               ? WeightReader::Open(file)
                               : context_.weights.OpenVerifiedReader(file));
    WriteWeightInfo(file.info, info);
    return absl::OkStatus();
  }

  absl::StatusOr<grpc::ByteBuffer> MakeNextMessage() {
    GEMMD_RETURN_IF_ERROR(ReauthorizeCall(context_, *call_));
    v1::wire::GetWeightResponse response;
    if (!reader_) GEMMD_RETURN_IF_ERROR(OpenReader(*response.mutable_weight()));
    const int64_t size = std::min(kChunkBytes, end_offset_ - offset_);
    const std::shared_ptr<char[]> chunk(new char[size]);
    GEMMD_RETURN_IF_ERROR(reader_->Read(offset_, chunk.get(), size));
    offset_ += size;
    Encoder encoder;
    encoder.AttachPayload(MakeSharedSlice(chunk.get(), size, chunk),
                          *response.mutable_data());
    return encoder.Encode(response);
  }

  const TransferContext context_;
  const ServerCallPtr call_;
  const v1::GetWeightRequest request_;
  std::optional<WeightReader> reader_;
  int64_t offset_ = request_.offset();
  int64_t end_offset_ = 0;
  absl::StatusOr<grpc::ByteBuffer> next_message_;
  std::atomic<int> pending_operation_count_ = 1;
};

}  // namespace

void StartPut(const TransferContext& context, ServerCallPtr call) {
  std::make_shared<PutHandler>(context, std::move(call))->ReadNextChunk();
}

void StartGet(const TransferContext& context, ServerCallPtr call,
              const v1::GetWeightRequest& request) {
  std::make_shared<GetHandler>(context, std::move(call), request)
      ->ReadNextChunk();
}

void WriteWeightInfo(const WeightInfo& weight, v1::WeightInfo& message) {
  message.set_name(weight.name);
  message.set_version(weight.version);
  WriteSpec(weight.spec, message);
}

}  // namespace gemmd
