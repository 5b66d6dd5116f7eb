// A libcuda.so.1 that implements only the version query and initialization.

#include <cuda.h>

namespace {

int driver_version = 0;
CUresult init_result = CUDA_SUCCESS;

}  // namespace

extern "C" void ConfigureFakeDriver(int version, CUresult result) {
  driver_version = version;
  init_result = result;
}

// The stub library returns its error from every function.
CUresult cuDriverGetVersion(int* version) {
  if (init_result == CUDA_ERROR_STUB_LIBRARY) return init_result;
  *version = driver_version;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned /*flags*/) { return init_result; }
