#include "server/device/stream_pool.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"

namespace gemmd {

absl::StatusOr<std::vector<KernelTime>> StreamContext::RunBatch(
    const DeviceBatch& batch) {
  const absl::Status enqueue_status = EnqueueBatch(batch);
  absl::StatusOr<std::vector<KernelTime>> kernel_times = stream_->Synchronize();
  if (!kernel_times.ok() || enqueue_status.ok()) return kernel_times;
  if (absl::IsResourceExhausted(enqueue_status) &&
      workspace_bytes_ < kDefaultWorkspaceBytes) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%s; the daemon reduced each workspace from %d to %d bytes to fit the "
        "free device memory, so split k across calls, or restart the daemon "
        "with more free memory or fewer --lanes",
        enqueue_status.message(), kDefaultWorkspaceBytes, workspace_bytes_));
  }
  return enqueue_status;
}

absl::Status StreamContext::EnqueueBatch(const DeviceBatch& batch) {
  for (const Transfer& copy : batch.copies_in) {
    GEMMD_RETURN_IF_ERROR(stream_->CopyMemory(copy));
  }
  if (!batch.problems.empty()) {
    GEMMD_RETURN_IF_ERROR(
        stream_->LaunchGemm({.accumulation_order = batch.accumulation_order,
                             .n = batch.n,
                             .problems = batch.problems}));
  }
  for (const Transfer& copy : batch.copies_out) {
    GEMMD_RETURN_IF_ERROR(stream_->CopyMemory(copy));
  }
  return absl::OkStatus();
}

absl::StatusOr<StreamPool> StreamPool::Create(Backend& backend,
                                              int stream_count,
                                              int64_t workspace_bytes) {
  StreamPool pool;
  for (int index = 0; index < stream_count; ++index) {
    const bool is_high_priority = index == 1;
    GEMMD_ASSIGN_OR_RETURN(
        std::unique_ptr<Stream> stream,
        is_high_priority ? backend.CreateHighPriorityStream(workspace_bytes)
                         : backend.CreateStream(workspace_bytes));
    pool.contexts_.emplace_back(
        std::move(stream),
        is_high_priority ? StreamPriority::kHigh : StreamPriority::kNormal,
        workspace_bytes);
  }
  return pool;
}

StreamContext* StreamPool::FindIdleStream(StreamPriority priority) {
  for (StreamContext& context : contexts_) {
    if (context.priority_ == priority && !context.is_busy_) {
      return &context;
    }
  }
  return nullptr;
}

void StreamPool::Acquire(StreamContext& context) {
  context.is_busy_ = true;
  ++busy_count_;
}

void StreamPool::Release(StreamContext& context) {
  context.is_busy_ = false;
  --busy_count_;
}

}  // namespace gemmd
