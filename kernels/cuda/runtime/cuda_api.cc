#include "kernels/cuda/runtime/cuda_api.h"

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"

namespace gemmd::cuda {
namespace {

absl::StatusCode GetStatusCode(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return absl::StatusCode::kResourceExhausted;
    case cudaErrorInvalidValue:
    case cudaErrorInvalidConfiguration:
    case cudaErrorInvalidPitchValue:
    case cudaErrorInvalidClusterSize:
    case cudaErrorLaunchOutOfResources:
      return absl::StatusCode::kInternal;
    default:
      return absl::StatusCode::kUnavailable;
  }
}

}  // namespace

absl::Status CheckCudaError(cudaError_t error, absl::string_view action) {
  if (error == cudaSuccess) return absl::OkStatus();
  return {GetStatusCode(error),
          absl::StrFormat("cannot %s: %s (%s)", action,
                          cudaGetErrorString(error), cudaGetErrorName(error))};
}

// The deleters ignore errors: freeing fails only on a lost device, which other
// calls report.
absl::StatusOr<Buffer> AllocateBuffer(MemorySpace memory, int64_t bytes) {
  void* data = nullptr;
  if (memory == MemorySpace::kHost) {
    GEMMD_RETURN_IF_ERROR(CheckCudaError(
        cudaMallocHost(&data, bytes), absl::StrFormat("pin %d bytes", bytes)));
    return Buffer(static_cast<std::byte*>(data),
                  [](std::byte* pinned) { cudaFreeHost(pinned); });
  }
  GEMMD_RETURN_IF_ERROR(
      CheckCudaError(cudaMalloc(&data, bytes),
                     absl::StrFormat("allocate %d bytes on the GPU", bytes)));
  return Buffer(static_cast<std::byte*>(data),
                [](std::byte* device) { cudaFree(device); });
}

// All kernels request the same shared memory carveout. An SM must be idle to
// change it, which would prevent consecutive kernels from overlapping.
absl::Status LoadKernel(const void* kernel, int smem_bytes) {
  GEMMD_RETURN_IF_ERROR(CheckCudaError(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                           smem_bytes),
      "load a kernel"));
  return CheckCudaError(
      cudaFuncSetAttribute(kernel,
                           cudaFuncAttributePreferredSharedMemoryCarveout,
                           cudaSharedmemCarveoutMaxShared),
      "load a kernel");
}

}  // namespace gemmd::cuda
