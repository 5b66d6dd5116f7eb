// The CUDA implementation of Stream. The daemon uses it only through
// kernels/backend.h; tests and benchmarks also supply its planner and capture
// its launches.

#ifndef GEMMD_KERNELS_CUDA_GPU_STREAM_H_
#define GEMMD_KERNELS_CUDA_GPU_STREAM_H_

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/dispatch/gemm_dispatch.h"
#include "kernels/cuda/runtime/launch_queue.h"

namespace gemmd::cuda {

struct Gpu {
  int ordinal = 0;
  DeviceInfo info;
  DeviceSpec spec;
  bool enable_pdl = false;
};

// Initializes the GPU and loads the kernels. Errors are those of OpenBackend().
absl::StatusOr<Gpu> OpenGpu(int ordinal, Mainloop mainloop);

// Returns a memoizing wrapper of SelectKernelConfig(). Not thread-safe.
Planner MakeCachingPlanner(const DeviceSpec& device);

class GpuStream final : public Stream {
 public:
  struct Options {
    int64_t workspace_bytes = kDefaultWorkspaceBytes;
    Planner planner;
    bool times_kernels = true;
    bool is_high_priority = false;
  };

  static absl::StatusOr<std::unique_ptr<GpuStream>> Create(const Gpu& gpu,
                                                           Options options);

  cudaStream_t handle() const { return queue_.stream(); }

  absl::Status CopyMemory(const Transfer& transfer) override;
  absl::Status PackWeight(const WeightShape& shape, const Operand& b,
                          void* destination) override;
  absl::Status LaunchGemm(const ProblemGroup& group) override;
  absl::StatusOr<std::vector<KernelTime>> Synchronize() override;

 private:
  GpuStream(Gpu gpu, Options options, LaunchQueue queue, Buffer workspace);

  absl::Status SetCurrentDevice() const;

  Gpu gpu_;
  Options options_;
  Buffer workspace_;
  LaunchQueue queue_;
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_GPU_STREAM_H_
