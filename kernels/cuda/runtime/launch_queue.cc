#include "kernels/cuda/runtime/launch_queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/base/integer_math.h"
#include "common/base/status_macros.h"
#include "kernels/cuda/runtime/cuda_api.h"

namespace gemmd::cuda {

absl::StatusOr<LaunchQueue> LaunchQueue::Create(Options options) {
  GEMMD_ASSIGN_OR_RETURN(
      Buffer pinned, AllocateBuffer(MemorySpace::kHost, sizeof(PinnedMemory)));
  GEMMD_ASSIGN_OR_RETURN(Buffer tables,
                         AllocateBuffer(MemorySpace::kDevice, kTableBytes));
  cudaStream_t stream = nullptr;
  GEMMD_RETURN_IF_ERROR(CheckCudaError(
      cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                   options.is_high_priority ? -1 : 0),
      "create a stream"));
  return LaunchQueue(options, {stream, cudaStreamDestroy}, std::move(pinned),
                     std::move(tables));
}

LaunchQueue::LaunchQueue(Options options, OwnedStream stream, Buffer pinned,
                         Buffer tables)
    : options_(options),
      stream_(std::move(stream)),
      pinned_(std::move(pinned)),
      device_tables_(std::move(tables)) {}

absl::Status LaunchQueue::ReserveTableBytes(int64_t bytes) {
  if (table_bytes_ + bytes <= kTableBytes) return absl::OkStatus();
  GEMMD_RETURN_IF_ERROR(WaitUntilIdle());
  table_bytes_ = copied_bytes_ = 0;
  return absl::OkStatus();
}

const void* LaunchQueue::AppendTable(const void* table, size_t bytes) {
  const int64_t offset = RoundUp(table_bytes_, int64_t{alignof(void*)});
  std::memcpy(pinned().tables + offset, table, bytes);
  table_bytes_ = offset + static_cast<int64_t>(bytes);
  return device_tables_.get() + offset;
}

absl::Status LaunchQueue::CopyTablesToDevice() {
  const int64_t offset = std::exchange(copied_bytes_, table_bytes_);
  if (offset == table_bytes_) return absl::OkStatus();
  return CheckCudaError(
      cudaMemcpyAsync(device_tables_.get() + offset, pinned().tables + offset,
                      table_bytes_ - offset, cudaMemcpyHostToDevice, stream()),
      "copy the parameter tables to the GPU");
}

absl::Status LaunchQueue::LaunchKernel(const LaunchConfig& config, void* params,
                                       KernelTimestamps*& timestamps) {
  GEMMD_RETURN_IF_ERROR(CopyTablesToDevice());
  if (pending_count_ == kMaxPendingCount) {
    GEMMD_RETURN_IF_ERROR(WaitUntilIdle());
  }
  timestamps = nullptr;
  if (options_.times_kernels) {
    timestamps = &pinned().timestamps[pending_count_++];
    *timestamps = {};
    kernel_times_.push_back(config.label);
  }

  cudaLaunchAttribute attributes[2] = {
      {.id = cudaLaunchAttributeProgrammaticStreamSerialization},
      {.id = cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {static_cast<unsigned>(config.cluster_size), 1,
                                  1};
  const cudaLaunchConfig_t cuda_config = {
      .gridDim = static_cast<unsigned>(config.block_count),
      .blockDim = static_cast<unsigned>(config.thread_count),
      .dynamicSmemBytes = static_cast<size_t>(config.smem_bytes),
      .stream = stream(),
      .attrs = attributes,
      .numAttrs = config.cluster_size > 1 ? 2U
                  : options_.enable_pdl   ? 1U
                                          : 0U};
  return CheckCudaError(
      cudaLaunchKernelExC(&cuda_config, config.kernel, &params),
      "launch a kernel");
}

absl::Status LaunchQueue::WaitUntilIdle() {
  const size_t pending_count = std::exchange(pending_count_, 0);
  GEMMD_RETURN_IF_ERROR(CheckCudaError(cudaStreamSynchronize(stream()),
                                       "synchronize the CUDA stream"));
  for (size_t i = 0; i < pending_count; ++i) {
    const KernelTimestamps timestamps = pinned().timestamps[i];
    kernel_times_[kernel_times_.size() - pending_count + i].duration =
        absl::Nanoseconds(std::max(timestamps.end, timestamps.start) -
                          timestamps.start);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<KernelTime>> LaunchQueue::Synchronize() {
  GEMMD_RETURN_IF_ERROR(WaitUntilIdle());
  table_bytes_ = copied_bytes_ = 0;
  return std::exchange(kernel_times_, {});
}

}  // namespace gemmd::cuda
