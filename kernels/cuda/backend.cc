#include "kernels/cuda/backend.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "kernels/cuda/gpu_stream.h"
#include "kernels/cuda/pack/pack.h"
#include "kernels/cuda/reduction/split_k_reduction.h"
#include "kernels/cuda/runtime/cuda_api.h"
#include "kernels/cuda/runtime/device_probe.h"
#include "kernels/cuda/simt/simt_gemm.h"
#include "kernels/cuda/sm80/launch.h"
#include "kernels/cuda/sm90/launch.h"
#include "kernels/cuda/top_k/top_k_select.h"

namespace gemmd::cuda {
namespace {

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(Gpu gpu) : gpu_(std::move(gpu)) {}

  const DeviceInfo& info() const override { return gpu_.info; }

  absl::StatusOr<Buffer> AllocateMemory(MemorySpace memory,
                                        int64_t bytes) override {
    GEMMD_RETURN_IF_ERROR(
        CheckCudaError(cudaSetDevice(gpu_.ordinal), "select the GPU"));
    return AllocateBuffer(memory, bytes);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      int64_t workspace_bytes) override {
    return GpuStream::Create(gpu_, {.workspace_bytes = workspace_bytes,
                                    .planner = MakeCachingPlanner(gpu_.spec)});
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateHighPriorityStream(
      int64_t workspace_bytes) override {
    return GpuStream::Create(gpu_, {.workspace_bytes = workspace_bytes,
                                    .planner = MakeCachingPlanner(gpu_.spec),
                                    .is_high_priority = true});
  }

  PackedLayout GetPackedLayout(const WeightShape& shape) const override {
    const int64_t stride_bytes =
        GetPackedStrideBytes(shape.dtype, shape.k, PackMode::kCopy);
    return {.layout = Layout::kKMajor,
            .stride = stride_bytes / GetElementSize(shape.dtype),
            .bytes = shape.n * stride_bytes};
  }

 private:
  Gpu gpu_;
};

// Loads every kernel on the current device, and sets the cluster occupancy in
// `device`.
absl::Status LoadKernels(DeviceSpec& device) {
  for (const DType dtype : kDTypes) {
    for (const void* kernel :
         {GetPackKernel(dtype, PackMode::kCopy),
          GetPackKernel(dtype, PackMode::kBf16x3),
          GetPackKernel(dtype, PackMode::kTranspose),
          GetReductionKernel(dtype, 1),
          GetReductionKernel(dtype, kReductionVectorSize),
          GetTopKSelectKernel(dtype), GetSimtGemmKernel()}) {
      GEMMD_RETURN_IF_ERROR(LoadKernel(kernel, 0));
    }
  }
  if (device.uses_sm90_kernel) GEMMD_RETURN_IF_ERROR(sm90::LoadKernels(device));
  return sm80::LoadKernels(device);
}

absl::StatusOr<Gpu> InitializeGpu(int ordinal, Mainloop mainloop) {
  cudaDeviceProp properties;
  GEMMD_RETURN_IF_ERROR(
      CheckCudaError(cudaGetDeviceProperties(&properties, ordinal),
                     "query the device properties"));
  if (properties.major < 8) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the %s has compute capability %d.%d, but gemmd needs 8.0 or later; "
        "use an A100 or a newer GPU",
        properties.name, properties.major, properties.minor));
  }
  GEMMD_RETURN_IF_ERROR(
      CheckCudaError(cudaSetDevice(ordinal), "create a CUDA context"));
  Gpu gpu = {.ordinal = ordinal,
             .info = {.id = absl::StrFormat("cuda:%d", ordinal),
                      .name = properties.name,
                      .is_discrete = true},
             .spec = {.uses_sm90_kernel = properties.major == 9 &&
                                          mainloop == Mainloop::kFastest,
                      .sm_count = properties.multiProcessorCount,
                      .max_smem_bytes_per_block =
                          static_cast<int>(properties.sharedMemPerBlockOptin)},
             .enable_pdl = properties.major >= 9};
  GEMMD_RETURN_IF_ERROR(LoadKernels(gpu.spec));
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  GEMMD_RETURN_IF_ERROR(CheckCudaError(
      cudaMemGetInfo(&free_bytes, &total_bytes), "query the free memory"));
  gpu.info.free_bytes = static_cast<int64_t>(free_bytes);
  return gpu;
}

}  // namespace

absl::StatusOr<Gpu> OpenGpu(int ordinal, Mainloop mainloop) {
  GEMMD_RETURN_IF_ERROR(ValidateDeviceProbe(ProbeDevices(), ordinal));
  absl::StatusOr<Gpu> gpu = InitializeGpu(ordinal, mainloop);
  if (gpu.ok()) return gpu;
  return absl::FailedPreconditionError(absl::StrFormat(
      "cuda:%d is not usable: %s", ordinal, gpu.status().message()));
}

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(int ordinal,
                                                     Mainloop mainloop) {
  GEMMD_ASSIGN_OR_RETURN(Gpu gpu, OpenGpu(ordinal, mainloop));
  return std::make_unique<GpuBackend>(std::move(gpu));
}

}  // namespace gemmd::cuda
