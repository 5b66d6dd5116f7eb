// Orders, coalesces and accounts for the pending responses of one stream.

#ifndef GEMMD_SERVER_TRANSPORT_RESPONSE_QUEUE_H_
#define GEMMD_SERVER_TRANSPORT_RESPONSE_QUEUE_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/transport/server_call.h"

namespace gemmd {

// Thread-safe.
class ResponseQueue {
 public:
  struct Response {
    // `reserved_bytes` is the result of ReserveBytes(), or 0 to let Push() make
    // the reservation.
    explicit Response(const grpc::ByteBuffer& message,
                      int64_t reserved_bytes = 0);

    std::vector<grpc::Slice> slices;
    int64_t length;
    int64_t reserved_bytes;
    uint64_t id = 0;  // Used only if Options::is_ordered.
  };

  struct Options {
    // Responses that are queued during a write are concatenated into one
    // message of up to this size, which protobuf parses as their merge. 0
    // disables coalescing.
    int64_t max_coalesced_bytes = 0;
    // Writes responses in id order. Ids must be consecutive and start at 0.
    bool is_ordered = false;
  };

  ResponseQueue(ServerCallPtr call, Options options)
      : call_(std::move(call)), options_(options) {}

  const Options& options() const { return options_; }

  // Accounts for a future response of `bytes`. Returns its `reserved_bytes`,
  // which is never 0.
  int64_t ReserveBytes(int64_t bytes);

  // Queues `responses` for writing. `on_written` runs after each write, and
  // must keep this queue alive.
  void Push(std::vector<Response> responses,
            const std::function<void()>& on_written);

  // Returns the bytes reserved for future and unwritten responses, which is 0
  // only if there are none.
  int64_t bytes() const { return reserved_bytes_.load(); }

 private:
  void WriteNextMessage(const std::function<void()>& on_written);

  const ServerCallPtr call_;
  const Options options_;
  std::atomic<int64_t> reserved_bytes_ = 0;

  absl::Mutex mutex_;
  std::deque<Response> ready_responses_ ABSL_GUARDED_BY(mutex_);
  std::map<uint64_t, Response> out_of_order_responses_ ABSL_GUARDED_BY(mutex_);
  uint64_t next_id_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_writing_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_TRANSPORT_RESPONSE_QUEUE_H_
