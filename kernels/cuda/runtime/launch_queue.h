// A CUDA stream, with pinned host memory for uploading parameter tables and for
// receiving kernel timestamps.

#ifndef GEMMD_KERNELS_CUDA_RUNTIME_LAUNCH_QUEUE_H_
#define GEMMD_KERNELS_CUDA_RUNTIME_LAUNCH_QUEUE_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/primitives/kernel_timer.h"

namespace gemmd::cuda {

struct LaunchConfig {
  const void* kernel;
  int64_t block_count;
  int thread_count;
  int smem_bytes = 0;
  int cluster_size = 1;
  KernelTime label;  // The duration is ignored.
};

// Not thread-safe. The queue's device must be the calling thread's current
// device.
class LaunchQueue {
 public:
  // The maximum argument of ReserveTableBytes().
  static constexpr int64_t kTableBytes = int64_t{4} << 20;

  struct Options {
    bool enable_pdl;  // Programmatic dependent launch; requires sm_90.
    bool times_kernels;
    bool is_high_priority;  // Selects the CUDA stream priority.
  };

  static absl::StatusOr<LaunchQueue> Create(Options options);

  cudaStream_t stream() const { return stream_.get(); }

  // Ensures capacity for `bytes` of tables. Synchronizes the stream if the
  // table buffer is full.
  absl::Status ReserveTableBytes(int64_t bytes);

  // Returns the device address of a copy of `table`, valid for later launches.
  template <typename T>
  const T* UploadTable(const std::vector<T>& table) {
    return static_cast<const T*>(
        AppendTable(table.data(), table.size() * sizeof(T)));
  }

  // `params` is the kernel's only parameter. Sets `params.timestamps`.
  template <typename Params>
  absl::Status LaunchKernel(const LaunchConfig& config, Params& params) {
    return LaunchKernel(config, &params, params.timestamps);
  }

  // In pinned memory: set by the top-k kernel, and read after WaitUntilIdle().
  bool& overflow_flag() { return pinned().overflow_flag; }

  // Blocks until all queued work has completed.
  absl::Status WaitUntilIdle();

  // Calls WaitUntilIdle(), and returns the kernel times since the previous
  // call.
  absl::StatusOr<std::vector<KernelTime>> Synchronize();

 private:
  using OwnedStream =
      std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)>;

  static constexpr size_t kMaxPendingCount = 1024;

  struct PinnedMemory {
    std::byte tables[kTableBytes];
    KernelTimestamps timestamps[kMaxPendingCount];
    bool overflow_flag;
  };

  LaunchQueue(Options options, OwnedStream stream, Buffer pinned,
              Buffer tables);

  PinnedMemory& pinned() {
    return *reinterpret_cast<PinnedMemory*>(pinned_.get());
  }
  const void* AppendTable(const void* table, size_t bytes);
  absl::Status LaunchKernel(const LaunchConfig& config, void* params,
                            KernelTimestamps*& timestamps);
  absl::Status CopyTablesToDevice();

  Options options_;
  OwnedStream stream_;
  Buffer pinned_;
  Buffer device_tables_;
  int64_t table_bytes_ = 0;
  int64_t copied_bytes_ = 0;
  std::vector<KernelTime> kernel_times_;
  // The number of trailing `kernel_times_` whose kernels may still be
  // running.
  size_t pending_count_ = 0;
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_RUNTIME_LAUNCH_QUEUE_H_
