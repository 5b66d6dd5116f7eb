#include "server/transport/response_queue.h"

#include <iterator>

#include "absl/algorithm/container.h"

namespace gemmd {
namespace {

// The approximate size of the bookkeeping for one call.
constexpr int64_t kResponseOverheadBytes = 2048;

}  // namespace

int64_t ResponseQueue::ReserveBytes(int64_t bytes) {
  reserved_bytes_ += bytes + kResponseOverheadBytes;
  return bytes + kResponseOverheadBytes;
}

ResponseQueue::Response::Response(const grpc::ByteBuffer& message,
                                  int64_t reserved_bytes)
    : length(static_cast<int64_t>(message.Length())),
      reserved_bytes(reserved_bytes) {
  message.Dump(&slices);
}

void ResponseQueue::Push(std::vector<Response> responses,
                         const std::function<void()>& on_written) {
  {
    absl::MutexLock lock(&mutex_);
    for (Response& response : responses) {
      if (response.reserved_bytes == 0) {
        response.reserved_bytes = ReserveBytes(response.length);
      }
      if (options_.is_ordered) {
        out_of_order_responses_.emplace(response.id, std::move(response));
      } else {
        ready_responses_.push_back(std::move(response));
      }
    }
    for (; out_of_order_responses_.contains(next_id_); ++next_id_) {
      ready_responses_.push_back(
          std::move(out_of_order_responses_.extract(next_id_).mapped()));
    }
    if (std::exchange(is_writing_, true)) return;
  }
  WriteNextMessage(on_written);
}

// Continues after a failed write, which discards the remaining responses.
void ResponseQueue::WriteNextMessage(const std::function<void()>& on_written) {
  std::vector<grpc::Slice> slices;
  int64_t reserved_bytes = 0;
  {
    absl::MutexLock lock(&mutex_);
    is_writing_ = !ready_responses_.empty();
    if (!is_writing_) return;
    int64_t length = 0;
    do {
      Response& response = ready_responses_.front();
      absl::c_move(response.slices, std::back_inserter(slices));
      length += response.length;
      reserved_bytes += response.reserved_bytes;
      ready_responses_.pop_front();
    } while (!ready_responses_.empty() &&
             length + ready_responses_.front().length <
                 options_.max_coalesced_bytes);
  }
  call_->Write({slices.data(), slices.size()},
               [this, reserved_bytes, on_written](bool) {
                 reserved_bytes_ -= reserved_bytes;
                 WriteNextMessage(on_written);
                 on_written();
               });
}

}  // namespace gemmd
