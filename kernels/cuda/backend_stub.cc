// The implementation of backend.h for a build without CUDA.

#include "kernels/cuda/backend.h"

namespace gemmd::cuda {

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(int /*ordinal*/,
                                                     Mainloop /*mainloop*/) {
  return absl::NotFoundError(
      "this gemmd was built without CUDA; install the CUDA Toolkit, put nvcc "
      "on PATH and build again");
}

}  // namespace gemmd::cuda
