#include "server/services/gemm/matmul_routes.h"

#include <memory>
#include <optional>
#include <utility>

#include "common/base/status_macros.h"
#include "common/base/weak_map.h"
#include "common/rpc/arena_message.h"
#include "common/rpc/messages.h"
#include "common/rpc/status.h"
#include "server/services/gemm/matmul_messages.h"
#include "server/services/stream_handler.h"
#include "server/services/unary_handler.h"

namespace gemmd {
namespace {

// Coalescing responses beyond this size saves no more time, and delays the
// first ones.
constexpr int64_t kMaxCoalescedBytes = 256 << 10;

absl::StatusOr<MatmulRequest> DecodeUnaryRequest(
    const grpc::ByteBuffer& buffer) {
  ArenaMessage<v1::wire::MatmulRequest> message;
  GEMMD_ASSIGN_OR_RETURN(SliceBuffer payloads, DecodeMessage(buffer, *message));
  return ReadMatmulRequest(
      *message, std::make_shared<SliceBuffer>(std::move(payloads)), {});
}

grpc::ByteBuffer EncodeUnaryResponse(MatmulResult result) {
  Encoder encoder;
  ArenaMessage<v1::wire::MatmulResponse> response;
  WriteMatmulResponse(std::move(result), encoder, *response);
  return encoder.Encode(*response);
}

grpc::ByteBuffer EncodeStatus(uint64_t id, const absl::Status& status,
                              uint64_t instance_id = 0) {
  v1::wire::MatmulStreamResponse response;
  v1::wire::StreamReply& reply = *response.add_replies();
  reply.set_id(id);
  reply.set_instance(instance_id);
  WriteStatus(status, reply);
  return Encoder().Encode(response);
}

class MatmulStreamHandler : public StreamHandler {
 public:
  MatmulStreamHandler(const ServiceContext& context, const ServerCallPtr& call,
                      UploadRegistry& upload_registry)
      : StreamHandler(context, call, {kMaxCoalescedBytes}),
        upload_registry_(upload_registry) {}

 private:
  absl::Status ReceiveMessage(const grpc::ByteBuffer& buffer) override {
    GEMMD_ASSIGN_OR_RETURN(SliceBuffer payloads,
                           DecodeMessage(buffer, *message_.emplace()));
    payloads_ = std::make_shared<SliceBuffer>(std::move(payloads));
    arrival_time_ = GetSteadyTime();
    next_call_index_ = 0;
    // Also before the calls, since a waiting request may block them.
    CancelListedRequests();
    return absl::OkStatus();
  }

  void CancelListedRequests() {
    for (const uint64_t id : (*message_)->cancel_ids()) {
      if (const JobPtr job = open_requests_.Find(id)) job->cancelled = true;
    }
  }

  bool ProcessNextEntry() override {
    const v1::wire::MatmulStreamRequest& message = **message_;
    if (next_call_index_ < message.calls_size()) {
      const v1::wire::StreamCall& call = message.calls(next_call_index_++);
      if (const absl::Status status = StartCall(call); !status.ok()) {
        SendMessage(EncodeStatus(call.id(), status));
      }
      return true;
    }
    CancelListedRequests();
    for (const std::string& key : message.close_uploads()) uploads_.erase(key);
    payloads_.reset();
    message_.reset();
    return false;
  }

  absl::Status StartCall(const v1::wire::StreamCall& call) {
    if (call.has_open_upload()) {
      return OpenUpload(call.id(), call.open_upload());
    }
    if (call.has_upload_chunk()) {
      return WriteUploadChunk(call.id(), call.upload_chunk());
    }
    if (!call.has_matmul()) {
      return absl::InvalidArgumentError(
          "the call is empty; set matmul, open_upload or upload_chunk");
    }
    absl::StatusOr<MatmulRequest> request =
        ReadMatmulRequest(call.matmul(), payloads_, uploads_);
    if (request.ok() && call.timeout_micros() != 0) {
      request->deadline =
          arrival_time_ + absl::Microseconds(call.timeout_micros());
    }
    if (request.ok() && call.max_result_bytes() > 0) {
      request->max_result_bytes = call.max_result_bytes();
    }
    open_requests_.Set(call.id(), AddRequest(call.id(), std::move(request)));
    return absl::OkStatus();
  }

  absl::Status OpenUpload(uint64_t id, const v1::OpenUpload& open) {
    GEMMD_ASSIGN_OR_RETURN(const TensorSpec spec,
                           ReadSpec("open_upload", open));
    GEMMD_ASSIGN_OR_RETURN(uploads_[open.key()],
                           upload_registry_.OpenUpload(open.key(), spec));
    SendMessage(
        EncodeStatus(id, absl::OkStatus(), upload_registry_.instance_id()));
    return absl::OkStatus();
  }

  absl::Status WriteUploadChunk(uint64_t id,
                                const v1::wire::UploadChunk& chunk) {
    const auto entry = uploads_.find(chunk.key());
    if (entry == uploads_.end()) {
      return absl::InvalidArgumentError(
          "upload_chunk.key is not open on this stream; send open_upload "
          "first");
    }
    auto send_status =
        [this, self = shared_from_this(), id,
         reserved_bytes = ReserveResponseBytes(0)](const absl::Status& status) {
          SendMessage(EncodeStatus(id, status), reserved_bytes);
        };
    absl::StatusOr<JobPtr> job = entry->second->WriteChunk(
        chunk.index(), {payloads_, GetPayloadRange(chunk.data())}, send_status);
    if (job.ok()) {
      AddJob(*std::move(job));
    } else {
      send_status(job.status());
    }
    return absl::OkStatus();
  }

  grpc::ByteBuffer EncodeResponse(
      uint64_t request_id, absl::StatusOr<MatmulResult> result) override {
    if (!result.ok()) return EncodeStatus(request_id, result.status());
    Encoder encoder;
    ArenaMessage<v1::wire::MatmulStreamResponse> response;
    v1::wire::StreamReply& reply = *response->add_replies();
    reply.set_id(request_id);
    WriteMatmulResponse(*std::move(result), encoder, *reply.mutable_matmul());
    return encoder.Encode(*response);
  }

  bool SendDrainNotice() override {
    v1::wire::MatmulStreamResponse response;
    response.set_goodbye(true);
    SendMessage(Encoder().Encode(response));
    return true;
  }

  UploadRegistry& upload_registry_;
  OpenUploads uploads_;
  WeakMap<uint64_t, Job> open_requests_;

  // The message that ProcessNextEntry() iterates over.
  std::optional<ArenaMessage<v1::wire::MatmulStreamRequest>> message_;
  std::shared_ptr<const ByteSource> payloads_;
  TimePoint arrival_time_;
  int next_call_index_ = 0;
};

}  // namespace

void AddMatmulRoutes(Routes& routes, const ServiceContext& context) {
  routes.push_back({.path = "/gemmd.v1.Gemm/Matmul",
                    .role = Role::kCompute,
                    .on_request = [&context](const ServerCallPtr& call,
                                             const grpc::ByteBuffer& message) {
                      HandleUnaryRequest(context.engine, call,
                                         DecodeUnaryRequest(message),
                                         EncodeUnaryResponse);
                    }});
  const auto uploads =
      std::make_shared<UploadRegistry>(context.engine, kChunkBytes);
  routes.push_back(
      {.path = "/gemmd.v1.Gemm/MatmulStream",
       .role = Role::kCompute,
       .on_stream = [&context, uploads](const ServerCallPtr& call) {
         std::make_shared<MatmulStreamHandler>(context, call, *uploads)
             ->Start();
       }});
}

}  // namespace gemmd
