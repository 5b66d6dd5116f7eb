#include "kernels/cuda/runtime/device_probe.h"

#include <cuda.h>

#include <cstdlib>
#include <iostream>

#include "gmock/gmock.h"
#include "kernels/cuda/backend.h"

// In fake_driver.cc, which the CUDA runtime loads as libcuda.so.1.
extern "C" void ConfigureFakeDriver(int version, CUresult result);

namespace gemmd::cuda {
namespace {

using enum absl::StatusCode;

TEST(ValidateDeviceProbe, DistinguishesAbsentGpuFromUnusableDriver) {
  const struct {
    DeviceProbe probe;
    int ordinal;
    absl::StatusCode expected_code;
    const char* expected_message;
  } kTestCases[] = {
      {{cudaSuccess, 2, 13000}, 1, kOk, ""},
      {{cudaSuccess, 2, 13000}, 2, kNotFound, "no GPU has index 2"},
      {{cudaSuccess, 2, 13000}, -1, kNotFound, "no GPU has index -1"},
      {{cudaErrorNoDevice, 0, 13000}, 0, kNotFound, "CUDA_VISIBLE_DEVICES"},
      {{cudaErrorStubLibrary}, 0, kNotFound, "stub library"},
      {{cudaErrorInsufficientDriver}, 0, kNotFound, "no NVIDIA driver"},
      {{cudaErrorInsufficientDriver, 0, 12040, 13010},
       0,
       kFailedPrecondition,
       "CUDA 12\\.4 .* CUDA 13\\.1: .* driver that supports CUDA 13\\.0"},
      {{cudaErrorSystemDriverMismatch, 0, 13000},
       0,
       kFailedPrecondition,
       "must match the kernel module"},
      {{cudaErrorCompatNotSupportedOnDevice, 0, 13000},
       0,
       kFailedPrecondition,
       "cuda-compat"},
      {{cudaErrorUnknown, 0, 13000}, 0, kFailedPrecondition, "nvidia-smi"},
  };
  for (const auto& test_case : kTestCases) {
    const absl::Status status =
        ValidateDeviceProbe(test_case.probe, test_case.ordinal);
    EXPECT_EQ(status.code(), test_case.expected_code) << status;
    EXPECT_THAT(status.ToString(),
                testing::ContainsRegex(test_case.expected_message));
  }
}

// The runtime initializes once per process, so each case runs in a child.
TEST(OpenBackendDeathTest, ClassifiesTheDriverThatTheRuntimeLoads) {
  const struct {
    int driver_version;
    CUresult init_result;
    const char* expected_status;
  } kTestCases[] = {
      {11040, CUDA_SUCCESS, "FAILED_PRECONDITION: .* supports CUDA 11\\.4"},
      {11040, CUDA_ERROR_NO_DEVICE, "NOT_FOUND: .*CUDA_VISIBLE_DEVICES"},
      {0, CUDA_ERROR_STUB_LIBRARY, "NOT_FOUND: .*stub library"},
  };
  for (const auto& test_case : kTestCases) {
    ConfigureFakeDriver(test_case.driver_version, test_case.init_result);
    EXPECT_EXIT((std::cerr << OpenBackend(0).status(), std::_Exit(0)),
                testing::ExitedWithCode(0), test_case.expected_status);
  }
}

}  // namespace
}  // namespace gemmd::cuda
