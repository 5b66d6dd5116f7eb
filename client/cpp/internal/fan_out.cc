#include "client/cpp/internal/fan_out.h"

#include <algorithm>
#include <optional>
#include <stop_token>

#include "absl/synchronization/mutex.h"

namespace gemmd::client {
namespace {

// Enough to overlap sending, computing and receiving.
constexpr int64_t kMaxInFlightCallsPerStream = 4;

class FanOut {
 public:
  FanOut(const IndexedCalls& calls, const CallContext& call_context)
      : calls_(calls), call_context_(call_context) {
    call_context_.stop_token = abort_source_.get_token();
  }

  absl::Status Run(const Streams& streams, const std::stop_token& stop_token) {
    const std::stop_callback on_stop(stop_token,
                                     [&] { abort_source_.request_stop(); });
    const int64_t stream_count = std::ssize(streams);
    const int64_t initial_call_count =
        std::min(calls_.count, kMaxInFlightCallsPerStream * stream_count);
    {
      const absl::MutexLock lock(&mutex_);
      next_index_ = in_flight_count_ = initial_call_count;
    }
    for (int64_t i = 0; i < std::min(initial_call_count, stream_count); ++i) {
      StartInitialCalls(*streams[i], i, stream_count, initial_call_count);
    }
    for (int64_t reported_count = 0; WaitForProgress(reported_count);) {
      calls_.progress(reported_count);
    }
    const absl::MutexLock lock(&mutex_);
    return status_;
  }

 private:
  // Starts one call per event loop iteration, so that each is transmitted while
  // the next is copied.
  void StartInitialCalls(MultiplexedStream& stream, int64_t index,
                         int64_t stream_count, int64_t end_index) {
    stream.loop().Post([this, &stream, index, stream_count, end_index] {
      if (index + stream_count < end_index) {
        StartInitialCalls(stream, index + stream_count, stream_count,
                          end_index);
      }
      StartCall(stream, index);
    });
  }

  void StartCall(MultiplexedStream& stream, int64_t index) {
    stream.StartCall(
        std::bind_front(std::cref(calls_.write), index), call_context_,
        [this, &stream, index](const absl::StatusOr<ReplyView>& reply) {
          OnCallDone(stream,
                     reply.ok() ? calls_.read(index, *reply) : reply.status());
        });
  }

  void OnCallDone(MultiplexedStream& stream, const absl::Status& status) {
    std::optional<int64_t> next_index;
    {
      const absl::MutexLock lock(&mutex_);
      status_.Update(status);
      if (status_.ok() && next_index_ < calls_.count) {
        next_index = next_index_++;
      }
    }
    if (next_index) return StartCall(stream, *next_index);
    if (!status.ok()) abort_source_.request_stop();
    const absl::MutexLock lock(&mutex_);
    --in_flight_count_;  // Run() may now return and destroy this object.
  }

  // Blocks until no call is in flight, and returns false, or until more than
  // `reported_count` calls have completed, and updates it.
  bool WaitForProgress(int64_t& reported_count) {
    const auto is_done_or_has_progress = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      return in_flight_count_ == 0 ||
             (calls_.progress &&
              next_index_ - in_flight_count_ > reported_count);
    };
    const absl::MutexLock lock(&mutex_,
                               absl::Condition(&is_done_or_has_progress));
    reported_count = next_index_ - in_flight_count_;
    return in_flight_count_ > 0;
  }

  const IndexedCalls& calls_;
  CallContext call_context_;
  std::stop_source abort_source_;
  absl::Mutex mutex_;
  int64_t next_index_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t in_flight_count_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::Status FanOutCalls(const IndexedCalls& calls, const Streams& streams,
                         const CallContext& call_context) {
  return FanOut(calls, call_context).Run(streams, call_context.stop_token);
}

}  // namespace gemmd::client
