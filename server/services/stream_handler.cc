#include "server/services/stream_handler.h"

#include <utility>

namespace gemmd {
namespace {

// A fetch continues after its request has failed, so the window does not bound
// the number of fetches.
constexpr int kMaxFetchCount = 32768;

}  // namespace

StreamHandler::StreamHandler(const ServiceContext& context,
                             const ServerCallPtr& call,
                             ResponseQueue::Options options)
    : RpcPipeline(context.engine, call, OverloadPolicy::kWait,
                  DispatchMode::kAllowInline),
      access_controller_(context.access_controller),
      response_queue_(call, options) {}

void StreamHandler::Start() {
  PropagateCancellation();
  call_->SetTickCallback([this, self = shared_from_this()] { OnTick(); });
  ProcessEvent([] {});
}

void StreamHandler::BeginShutdown(absl::Status status) {
  ProcessEvent([&] { shutdown_status_ = std::move(status); });
}

bool StreamHandler::HasResponseCapacity() {
  return !call_->is_done() && AreResponseBytesBelow(window_bytes());
}

// If it returns false, the next completed write triggers an event.
bool StreamHandler::AreResponseBytesBelow(int64_t limit) {
  if (response_queue_.bytes() < limit) return true;
  is_waiting_for_write_ = true;
  // That write may have just completed.
  return response_queue_.bytes() < limit;
}

bool StreamHandler::PullInput() {
  // With ordered responses, later ones could fill the window while an earlier
  // request waits for its weights, and so block it forever.
  const int64_t max_resolving_bytes =
      response_queue_.options().is_ordered ? 1 : window_bytes();
  if (resolving_bytes() >= max_resolving_bytes ||
      fetch_count() >= kMaxFetchCount) {
    return false;
  }
  if (read_state_ == ReadState::kInMessage) {
    if (!ProcessNextEntry()) read_state_ = ReadState::kIdle;
    return true;
  }
  if (read_state_ == ReadState::kHalfClosed || !shutdown_status_.ok()) {
    if (resolving_bytes() == 0 && AreResponseBytesBelow(1)) {
      call_->Finish(shutdown_status_);
    }
  } else if (read_state_ == ReadState::kIdle) {
    read_state_ = ReadState::kReading;
    is_read_requested_ = true;
  }
  return false;
}

// The read starts after the jobs are submitted, because gRPC sends a window
// update for each read before it returns.
void StreamHandler::OnEventProcessed() {
  if (!is_read_requested_.exchange(false)) return;
  call_->Read(
      [this, self = shared_from_this()](const grpc::ByteBuffer* message) {
        ProcessEvent([&] { OnMessageRead(message); });
      });
}

void StreamHandler::OnMessageRead(const grpc::ByteBuffer* message) {
  read_state_ = ReadState::kHalfClosed;
  if (message == nullptr) return;
  absl::Status status =
      access_controller_.Authorize(call_->context(), Role::kCompute);
  if (status.ok()) status = ReceiveMessage(*message);
  if (!status.ok()) return call_->Finish(status);
  read_state_ = ReadState::kInMessage;
}

void StreamHandler::OnTick() {
  if (call_->is_drain_requested() && !is_drain_notice_sent_) {
    is_drain_notice_sent_ = SendDrainNotice();
  }
  ExpireWaitingRequests();
}

void StreamHandler::SendResponses(absl::Span<Completion> completions) {
  std::vector<ResponseQueue::Response> responses;
  responses.reserve(completions.size());
  for (auto& [request_id, reserved_bytes, result] : completions) {
    responses.emplace_back(EncodeResponse(request_id, std::move(result)),
                           reserved_bytes);
    responses.back().id = request_id;
  }
  EnqueueResponses(std::move(responses));
}

void StreamHandler::SendMessage(const grpc::ByteBuffer& message,
                                int64_t reserved_bytes) {
  EnqueueResponses({ResponseQueue::Response(message, reserved_bytes)});
}

void StreamHandler::EnqueueResponses(
    std::vector<ResponseQueue::Response> responses) {
  response_queue_.Push(std::move(responses), [this, self = shared_from_this()] {
    if (is_waiting_for_write_.exchange(false)) ProcessEvent([] {});
  });
}

}  // namespace gemmd
