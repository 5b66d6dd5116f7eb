#include "kernels/cuda/runtime/device_probe.h"

#include <cuda.h>
#include <dlfcn.h>

#include <string>

#include "absl/strings/str_format.h"

namespace gemmd::cuda {
namespace {

std::string FormatVersion(int version) {
  return absl::StrFormat("%d.%d", version / 1000, version % 1000 / 10);
}

// The runtime rejects an old driver before it enumerates the GPUs, so only the
// driver itself can report that there is none. The library stays loaded,
// because cuInit() starts threads in it.
bool DriverReportsNoDevice() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) return false;
  const auto initialize =
      reinterpret_cast<decltype(&cuInit)>(dlsym(library, "cuInit"));
  return initialize != nullptr && initialize(0) == CUDA_ERROR_NO_DEVICE;
}

absl::Status MakeDriverError(const DeviceProbe& probe, const std::string& fix) {
  return absl::FailedPreconditionError(absl::StrFormat(
      "the NVIDIA driver supports CUDA %s and this gemmd was built with CUDA "
      "%s: %s (%s); %s",
      FormatVersion(probe.driver_version), FormatVersion(probe.runtime_version),
      cudaGetErrorString(probe.error), cudaGetErrorName(probe.error), fix));
}

}  // namespace

DeviceProbe ProbeDevices() {
  DeviceProbe probe;
  probe.error = cudaGetDeviceCount(&probe.device_count);
  if (cudaDriverGetVersion(&probe.driver_version) != cudaSuccess) {
    probe.driver_version = 0;
  }
  if (probe.error == cudaErrorInsufficientDriver && DriverReportsNoDevice()) {
    probe.error = cudaErrorNoDevice;
  }
  return probe;
}

absl::Status ValidateDeviceProbe(const DeviceProbe& probe, int ordinal) {
  switch (probe.error) {
    case cudaSuccess:
      if (ordinal >= 0 && ordinal < probe.device_count) return absl::OkStatus();
      return absl::NotFoundError(
          absl::StrFormat("no GPU has index %d; the visible GPU count is %d",
                          ordinal, probe.device_count));
    case cudaErrorNoDevice:
      return absl::NotFoundError(
          "no GPU is present, or CUDA_VISIBLE_DEVICES hides every GPU");
    case cudaErrorStubLibrary:
      return absl::NotFoundError(
          "no NVIDIA driver is loaded: libcuda.so.1 is the CUDA Toolkit's stub "
          "library");
    case cudaErrorInsufficientDriver:
      if (probe.driver_version == 0) {
        return absl::NotFoundError("no NVIDIA driver is installed");
      }
      return MakeDriverError(
          probe, absl::StrFormat("install a driver that supports CUDA %d.0",
                                 probe.runtime_version / 1000));
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
      return MakeDriverError(
          probe,
          "libcuda.so.1 must match the kernel module: reboot after a driver "
          "upgrade, or remove the cuda-compat package");
    default:
      return MakeDriverError(probe, "check the driver with nvidia-smi");
  }
}

}  // namespace gemmd::cuda
