// Opens the backend that --device selects.

#ifndef GEMMD_SERVER_DEVICE_OPEN_DEVICE_H_
#define GEMMD_SERVER_DEVICE_OPEN_DEVICE_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/backend.h"

namespace gemmd {

// Has the contract of cuda::OpenBackend().
using GpuFactory =
    absl::FunctionRef<absl::StatusOr<std::unique_ptr<Backend>>(int ordinal)>;

// `name` is "cpu", "cuda:N" or "auto". "auto" opens GPU 0, and falls back to
// the CPU only if `open_gpu` returns NotFound: a GPU that is present but
// unusable is an error.
absl::StatusOr<std::unique_ptr<Backend>> SelectDevice(absl::string_view name,
                                                      GpuFactory open_gpu);

// Calls SelectDevice() with cuda::OpenBackend().
absl::StatusOr<std::unique_ptr<Backend>> OpenNamedDevice(
    absl::string_view name);

}  // namespace gemmd

#endif  // GEMMD_SERVER_DEVICE_OPEN_DEVICE_H_
