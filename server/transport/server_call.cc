#include "server/transport/server_call.h"

#include <string>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/rpc/deadline.h"
#include "common/rpc/status.h"
#include "grpcpp/alarm.h"
#include "server/transport/completion_queue_runner.h"

namespace gemmd {

void ServerCall::RequestCall(grpc::AsyncGenericService& service,
                             const QueueHandle& queue, const Hooks& hooks) {
  const auto call = std::make_shared<ServerCall>(queue);
  call->context_.AsyncNotifyWhenDone(call->done_tag_.SetCallback(
      [call, &hooks](bool) { call->OnStartOrDoneEvent(hooks); }));
  service.RequestCall(&call->context_, &call->stream_, queue.get(), queue.get(),
                      call->read_tag_.SetCallback([call, &hooks](bool ok) {
                        if (ok) return call->OnStart(hooks);
                        // gRPC delivers the done tag only for a call that has
                        // started.
                        call->done_tag_.SetCallback(nullptr);
                      }));
}

void ServerCall::OnStart(const Hooks& hooks) {
  arrival_time_ = GetSteadyTime();
  connection_ = absl::Hash<std::string>()(context_.peer());
  hooks.on_start(shared_from_this());
  OnStartOrDoneEvent(hooks);
}

void ServerCall::OnStartOrDoneEvent(const Hooks& hooks) {
  if (--pending_event_count_ > 0) return;
  std::function<void()> end_callback;
  std::function<void()> tick_callback;
  {
    absl::MutexLock lock(&mutex_);
    is_done_ = true;
    end_callback.swap(end_callback_);
    tick_callback.swap(tick_callback_);
  }
  if (end_callback) end_callback();
  hooks.on_done(*this);
}

TimePoint ServerCall::deadline() const {
  return FromGrpcDeadline(context_.raw_deadline());
}

void ServerCall::Read(ReadCallback on_read) {
  stream_.Read(
      &read_buffer_,
      read_tag_.SetCallback(
          [self = shared_from_this(), on_read = std::move(on_read)](bool ok) {
            grpc::ByteBuffer message;  // The callback may start the next read.
            message.Swap(&self->read_buffer_);
            CompletionQueueRunner::NotifyBlockingCopy(
                static_cast<int64_t>(message.Length()));
            on_read(ok ? &message : nullptr);
          }));
}

void ServerCall::Write(const grpc::ByteBuffer& message,
                       std::function<void(bool)> on_written) {
  {
    absl::MutexLock lock(&mutex_);
    if (status_) {
      return Post([on_written = std::move(on_written)] { on_written(false); });
    }
    write_start_time_ = GetSteadyTime();
  }
  auto on_complete = [self = shared_from_this(),
                      on_written = std::move(on_written)](bool ok) {
    std::optional<absl::Status> deferred_status;
    {
      absl::MutexLock lock(&self->mutex_);
      deferred_status = self->status_;
      if (!deferred_status) self->write_start_time_.reset();
    }
    if (deferred_status) self->SendStatus(*deferred_status);
    on_written(ok);
  };
  stream_.Write(message, write_tag_.SetCallback(std::move(on_complete)));
}

void ServerCall::WriteAndFinish(const grpc::ByteBuffer& message) {
  {
    absl::MutexLock lock(&mutex_);
    if (status_) return;
    status_ = absl::OkStatus();
    write_start_time_ = GetSteadyTime();
  }
  stream_.WriteAndFinish(message, {}, grpc::Status::OK, PrepareFinishTag());
}

void ServerCall::Finish(const absl::Status& status) {
  {
    absl::MutexLock lock(&mutex_);
    if (status_) return;
    status_ = status;
    if (write_start_time_) return;
    write_start_time_ = GetSteadyTime();
  }
  SendStatus(status);
}

void ServerCall::SendStatus(const absl::Status& status) {
  if (const std::optional<absl::Duration> delay = GetRetryDelay(status)) {
    context_.AddTrailingMetadata(
        kRetryDelayKey, absl::StrCat(absl::ToInt64Milliseconds(*delay)));
  }
  stream_.Finish(ToGrpc(status), PrepareFinishTag());
}

void* ServerCall::PrepareFinishTag() {
  return finish_tag_.SetCallback([self = shared_from_this()](bool) {});
}

void ServerCall::Post(std::function<void()> task) {
  const auto alarm_and_tag =
      std::make_shared<std::pair<grpc::Alarm, CompletionTag>>();
  // `self` holds a QueueHandle, so the queue cannot shut down before the alarm.
  alarm_and_tag->first.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC),
                           alarm_and_tag->second.SetCallback(
                               [alarm_and_tag, self = shared_from_this(),
                                task = std::move(task)](bool) { task(); }));
}

void ServerCall::SetEndCallback(std::function<void()> task) {
  absl::MutexLock lock(&mutex_);
  if (is_done()) return Post(std::move(task));
  end_callback_ = std::move(task);
}

void ServerCall::SetTickCallback(std::function<void()> task) {
  absl::MutexLock lock(&mutex_);
  if (!is_done()) tick_callback_ = std::move(task);
}

void ServerCall::OnTick(const TimeoutCutoffs& cutoffs) {
  if (arrival_time_ < cutoffs.age_cutoff) is_drain_requested_ = true;
  std::function<void()> tick_callback;
  bool is_write_timed_out = false;
  {
    absl::MutexLock lock(&mutex_);
    tick_callback = tick_callback_;
    is_write_timed_out =
        write_start_time_ && *write_start_time_ < cutoffs.write_cutoff;
  }
  if (is_write_timed_out) context_.TryCancel();
  if (tick_callback) tick_callback();
}

absl::StatusCode ServerCall::GetStatusCode() {
  absl::MutexLock lock(&mutex_);
  if (status_ && (!status_->ok() || !context_.IsCancelled())) {
    return status_->code();
  }
  return deadline() <= GetSteadyTime() ? absl::StatusCode::kDeadlineExceeded
                                       : absl::StatusCode::kCancelled;
}

}  // namespace gemmd
