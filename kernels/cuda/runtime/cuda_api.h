// Wrappers of the CUDA runtime that follow the conventions of
// kernels/backend.h.

#ifndef GEMMD_KERNELS_CUDA_RUNTIME_CUDA_API_H_
#define GEMMD_KERNELS_CUDA_RUNTIME_CUDA_API_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/backend.h"

namespace gemmd::cuda {

// Converts `error` to a status with the message "cannot <action>: ...". Any
// error that is not known to leave the context usable maps to Unavailable.
absl::Status CheckCudaError(cudaError_t error, absl::string_view action);

// Allocates on the current device, or pinned host memory for kHost.
absl::StatusOr<Buffer> AllocateBuffer(MemorySpace memory, int64_t bytes);

// Loads `kernel` on the current device, and allows it `smem_bytes` of dynamic
// shared memory.
absl::Status LoadKernel(const void* kernel, int smem_bytes);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_RUNTIME_CUDA_API_H_
