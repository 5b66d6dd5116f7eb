// The CUDA backend.

#ifndef GEMMD_KERNELS_CUDA_BACKEND_H_
#define GEMMD_KERNELS_CUDA_BACKEND_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace gemmd::cuda {

enum class Mainloop : uint8_t {
  kFastest,   // The sm90 kernel on a Hopper GPU, otherwise the sm80 kernel.
  kPortable,  // The sm80 kernel, which runs on sm_80 and later.
};

// Opens the GPU with the CUDA device index `ordinal`.
//
// NotFound:           there is no driver, no such GPU is visible, or this build
//                     has no CUDA.
// FailedPrecondition: the GPU is present but unusable: it is too old, or its
//                     driver is too old or fails to initialize. The message
//                     gives the cause and the fix.
absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(
    int ordinal, Mainloop mainloop = Mainloop::kFastest);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_BACKEND_H_
