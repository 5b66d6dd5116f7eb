// Device streams with their workspaces, each running one batch at a time.

#ifndef GEMMD_SERVER_DEVICE_STREAM_POOL_H_
#define GEMMD_SERVER_DEVICE_STREAM_POOL_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/backend.h"

namespace gemmd {

// The operations of one batch, in execution order.
struct DeviceBatch {
  std::vector<Transfer> copies_in;
  AccumulationOrder accumulation_order;
  int64_t n = 0;
  std::vector<Problem> problems;
  std::vector<Transfer> copies_out;
};

enum class StreamPriority : uint8_t {
  kNormal,
  kHigh,  // Reserved for small batches. The device schedules its kernels first.
};

class StreamContext {
 public:
  // `stream` was created with `workspace_bytes`.
  StreamContext(std::unique_ptr<Stream> stream, StreamPriority priority,
                int64_t workspace_bytes = kDefaultWorkspaceBytes)
      : stream_(std::move(stream)),
        priority_(priority),
        workspace_bytes_(workspace_bytes) {}

  StreamPriority priority() const { return priority_; }

  // Blocks until the device no longer accesses the batch's memory, also on
  // failure.
  absl::StatusOr<std::vector<KernelTime>> RunBatch(const DeviceBatch& batch);

 private:
  friend class StreamPool;

  absl::Status EnqueueBatch(const DeviceBatch& batch);

  std::unique_ptr<Stream> stream_;
  StreamPriority priority_;
  int64_t workspace_bytes_;
  bool is_busy_ = false;
};

// Jobs accumulate into larger batches while every stream is busy. Not
// thread-safe.
class StreamPool {
 public:
  // If `stream_count` exceeds 1, one stream has StreamPriority::kHigh.
  static absl::StatusOr<StreamPool> Create(
      Backend& backend, int stream_count,
      int64_t workspace_bytes = kDefaultWorkspaceBytes);

  int size() const { return static_cast<int>(contexts_.size()); }
  int busy_count() const { return busy_count_; }
  bool has_high_priority_stream() const { return size() > 1; }

  // Returns null, or the idle stream of `priority` with the lowest index, whose
  // workspace and kernel configurations are the most likely to be cached.
  StreamContext* FindIdleStream(StreamPriority priority);
  void Acquire(StreamContext& context);
  void Release(StreamContext& context);

 private:
  std::deque<StreamContext> contexts_;
  int busy_count_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_DEVICE_STREAM_POOL_H_
