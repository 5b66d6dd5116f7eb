#include "client/cpp/internal/multiplexed_stream.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/rpc/arena_message.h"
#include "common/rpc/status.h"

namespace gemmd::client {
namespace {

// The limit on a response's non-payload fields. The daemon is trusted.
constexpr int64_t kMaxReplyFieldBytes = 64 << 20;

constexpr int64_t kMaxCallBytes = 2'000'000'000;

constexpr size_t kHttp2InitialWindowBytes = 65535;

// Timers cannot be cancelled, so this bounds the number of stale ones.
constexpr absl::Duration kMaxTimerDelay = absl::Seconds(1);

}  // namespace

MultiplexedStream::MultiplexedStream(EventLoop& loop, Options options)
    : options_(std::move(options)),
      loop_(loop),
      rpc_(grpc::GenericStub(options_.channel)
               .PrepareCall(options_.context.get(),
                            "/gemmd.v1.Gemm/MatmulStream", loop.queue())),
      on_shutdown_(options_.shutdown_token,
                   [this] { options_.context->TryCancel(); }) {}

std::shared_ptr<MultiplexedStream> MultiplexedStream::Open(EventLoop& loop,
                                                           Options options) {
  const std::shared_ptr<MultiplexedStream> stream(
      new MultiplexedStream(loop, std::move(options)));
  loop.Post([stream] {
    stream->rpc_->StartCall(
        stream->BindTag(stream->write_tag_, &MultiplexedStream::OnWritten));
    stream->StartRead();
  });
  return {stream.get(), [owner = stream](MultiplexedStream*) mutable {
            std::exchange(owner, nullptr)->CloseWhenIdle();
          }};
}

void* MultiplexedStream::BindTag(CompletionTag& tag,
                                 void (MultiplexedStream::*method)(bool)) {
  return tag.SetCallback(std::bind_front(method, shared_from_this()));
}

void MultiplexedStream::StartCall(CallWriter write,
                                  const CallContext& call_context,
                                  ReplyHandler handler) {
  const uint64_t id = ++last_id_;
  ArenaMessage<v1::wire::MatmulStreamRequest> request;
  v1::wire::StreamCall& fields = *request->add_calls();
  Encoder encoder;
  write(fields, encoder);
  if (encoder.attached_bytes() > kMaxCallBytes) {
    return loop_.Post(std::bind_front(
        std::move(handler),
        absl::InvalidArgumentError(absl::StrCat(
            "the request has ", encoder.attached_bytes(),
            " payload bytes that cannot be split, and the message limit is ",
            kMaxCallBytes, " bytes; split the matmul into smaller calls"))));
  }
  fields.set_id(id);
  const TimePoint now = GetSteadyTime();
  fields.set_timeout_micros(std::max<int64_t>(
      1, absl::ToInt64Microseconds(call_context.deadline - now)));

  PendingCall call = {encoder.EncodeToSlices(*request), call_context,
                      std::move(handler)};
  if (call_context.stop_token.stop_possible()) {
    call.on_stop =
        std::make_unique<StopCallback>(call_context.stop_token, [this] {
          const absl::MutexLock lock(&mutex_);
          ScheduleExpiryCheck(TimePoint::Min());
        });
  }
  {
    const absl::MutexLock lock(&mutex_);
    pending_calls_.emplace(id, std::move(call));
    const bool is_failed =
        !failure_.ok() || !call_context.CheckCancelledOrExpired(now).ok();
    if (!is_failed) unwritten_ids_.push_back(id);
    ScheduleExpiryCheck(
        is_failed ? TimePoint::Min()
                  : std::min(call_context.deadline, now + kMaxTimerDelay));
    if (is_writing_ || is_dispatching_ || is_flush_posted_) return;
    // The only pending call is written inline, which saves a thread handoff.
    // With other calls pending, more are likely to follow, so the event loop
    // writes and this thread is free to encode them.
    if (pending_calls_.size() > 1 && !loop_.IsLoopThread()) {
      is_flush_posted_ = true;
      return loop_.Post(
          std::bind_front(&MultiplexedStream::FlushWrites, shared_from_this()));
    }
  }
  FlushWrites();
}

void MultiplexedStream::CloseWhenIdle() {
  {
    const absl::MutexLock lock(&mutex_);
    is_close_requested_ = true;
  }
  FlushWrites();
}

void MultiplexedStream::FlushWrites() {
  std::vector<grpc::Slice> message;
  {
    const absl::MutexLock lock(&mutex_);
    is_flush_posted_ = false;
    if (is_writing_ || is_dispatching_ || !is_writable_) return;
    message = TakeNextMessage();
    if (message.empty() && !(is_close_requested_ && pending_calls_.empty())) {
      return;
    }
    is_writing_ = true;
    is_writable_ = !message.empty();
  }
  if (message.empty()) {
    return rpc_->WritesDone(BindTag(write_tag_, &MultiplexedStream::OnWritten));
  }
  rpc_->Write(grpc::ByteBuffer(message.data(), message.size()),
              BindTag(write_tag_, &MultiplexedStream::OnWritten));
}

// Protobuf parses concatenated messages of one type as their merge.
std::vector<grpc::Slice> MultiplexedStream::TakeNextMessage() {
  std::vector<grpc::Slice> message;
  for (size_t bytes = 0;
       bytes < kCoalescedMessageBytes && !unwritten_ids_.empty();) {
    const auto call = pending_calls_.find(unwritten_ids_.front());
    unwritten_ids_.pop_front();
    if (call == pending_calls_.end()) continue;
    for (grpc::Slice& slice : std::exchange(call->second.message, {})) {
      bytes += slice.size();
      message.push_back(std::move(slice));
    }
  }
  if (unwritten_cancellations_.cancel_ids_size() > 0) {
    message.emplace_back(unwritten_cancellations_.SerializeAsString());
    unwritten_cancellations_.Clear();
  }
  return message;
}

void MultiplexedStream::ScheduleExpiryCheck(TimePoint due_time) {
  if (due_time >= expiry_check_time_) return;
  expiry_check_time_ = due_time;
  // Until the RPC ends, its pending read keeps the stream alive. After that,
  // the timer must own it.
  loop_.PostAt(due_time,
               [due_time, weak_stream = weak_from_this(),
                owner = failure_.ok() ? nullptr : shared_from_this()] {
                 if (const auto stream = weak_stream.lock()) {
                   stream->OnTimer(due_time);
                 }
               });
}

void MultiplexedStream::OnTimer(TimePoint due_time) {
  {
    const absl::MutexLock lock(&mutex_);
    if (due_time != expiry_check_time_) return;  // The timer is stale.
  }
  FailExpiredCalls();
}

// Fails the cancelled and expired calls, or all calls if the RPC has ended.
void MultiplexedStream::FailExpiredCalls() {
  std::vector<std::pair<PendingCall, absl::Status>> failed_calls;
  {
    const absl::MutexLock lock(&mutex_);
    const TimePoint now = GetSteadyTime();
    TimePoint earliest_deadline = TimePoint::Max();
    for (auto it = pending_calls_.begin(); it != pending_calls_.end();) {
      auto& [id, call] = *it;
      absl::Status status = call.call_context.CheckCancelledOrExpired(now);
      status.Update(failure_);
      if (status.ok()) {
        earliest_deadline =
            std::min(earliest_deadline, call.call_context.deadline);
        ++it;
        continue;
      }
      if (call.message.empty()) unwritten_cancellations_.add_cancel_ids(id);
      failed_calls.emplace_back(std::move(call), std::move(status));
      pending_calls_.erase(it++);
    }
    // Each check visits every call, so deadlines within 1 ms share one check.
    expiry_check_time_ = TimePoint::Max();
    if (!pending_calls_.empty()) {
      ScheduleExpiryCheck(std::clamp(earliest_deadline,
                                     now + absl::Milliseconds(1),
                                     now + kMaxTimerDelay));
    }
  }
  FlushWrites();
  for (auto& [call, status] : failed_calls) call.handler(std::move(status));
}

void MultiplexedStream::OnWritten(bool ok) {
  {
    const absl::MutexLock lock(&mutex_);
    is_writing_ = false;
    is_writable_ &= ok;
  }
  FlushWrites();
}

void MultiplexedStream::StartRead() {
  rpc_->Read(&read_buffer_, BindTag(read_tag_, &MultiplexedStream::OnRead));
}

void MultiplexedStream::OnRead(bool ok) {
  if (!ok) {
    is_usable_ = false;
    return rpc_->Finish(&finish_status_,
                        BindTag(read_tag_, &MultiplexedStream::OnFinished));
  }
  ArenaMessage<v1::wire::MatmulStreamResponse> response;
  const auto slice_buffer =
      DecodeMessage(read_buffer_, *response, kMaxReplyFieldBytes);
  // Starting a read sends a window update. The daemon can be blocked on it only
  // after a large message, so a small message's handlers run first.
  const bool is_large = read_buffer_.Length() >= kHttp2InitialWindowBytes;
  read_buffer_.Clear();
  if (is_large) StartRead();
  if (slice_buffer.ok()) {
    DispatchReplies(*response, *slice_buffer);
  } else {
    options_.context->TryCancel();
    const absl::MutexLock lock(&mutex_);
    failure_ = absl::InternalError(slice_buffer.status().message());
  }
  if (!is_large) StartRead();
}

void MultiplexedStream::DispatchReplies(
    const v1::wire::MatmulStreamResponse& response,
    const SliceBuffer& slice_buffer) {
  if (response.goodbye()) is_usable_ = false;
  std::vector<std::pair<PendingCall, const v1::wire::StreamReply*>>
      completed_calls;
  completed_calls.reserve(response.replies_size());
  {
    const absl::MutexLock lock(&mutex_);
    is_dispatching_ = true;  // Coalesces the calls that the handlers start.
    for (const v1::wire::StreamReply& reply : response.replies()) {
      if (auto call = pending_calls_.extract(reply.id())) {
        completed_calls.emplace_back(std::move(call.mapped()), &reply);
      }
    }
  }
  for (auto& [call, reply] : completed_calls) {
    if (reply->code() == grpc::UNAVAILABLE) is_usable_ = false;
    if (reply->code() == grpc::OK) {
      call.handler(ReplyView{reply, &slice_buffer});
    } else {
      call.handler(ReadStatus(*reply));
    }
  }
  {
    const absl::MutexLock lock(&mutex_);
    is_dispatching_ = false;
  }
  FlushWrites();
}

void MultiplexedStream::OnFinished(bool /*ok*/) {
  absl::Status status = FromGrpc(finish_status_);
  if (options_.shutdown_token.stop_requested()) {
    status = absl::CancelledError("the client is closed");
  } else if (status.ok() || absl::IsCancelled(status)) {
    status = absl::UnavailableError("the daemon closed the stream");
  }
  {
    const absl::MutexLock lock(&mutex_);
    failure_.Update(status);
    is_writable_ = false;
  }
  FailExpiredCalls();
}

}  // namespace gemmd::client
