// Distinguishes an absent GPU from one whose driver is unusable.

#ifndef GEMMD_KERNELS_CUDA_RUNTIME_DEVICE_PROBE_H_
#define GEMMD_KERNELS_CUDA_RUNTIME_DEVICE_PROBE_H_

#include <cuda_runtime_api.h>

#include "absl/status/status.h"

namespace gemmd::cuda {

// The result of enumerating the GPUs. A version is 1000 * major + 10 * minor.
struct DeviceProbe {
  cudaError_t error = cudaSuccess;
  int device_count = 0;
  int driver_version = 0;  // 0 if no driver is installed.
  int runtime_version = CUDART_VERSION;
};

// Initializes the driver and counts the visible GPUs. Creates no context.
DeviceProbe ProbeDevices();

// Returns OK if `probe` shows a usable driver and a GPU with index `ordinal`.
//
// NotFound:           there is no driver, or no such GPU is visible.
// FailedPrecondition: the driver is too old, or fails to initialize.
absl::Status ValidateDeviceProbe(const DeviceProbe& probe, int ordinal);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_RUNTIME_DEVICE_PROBE_H_
