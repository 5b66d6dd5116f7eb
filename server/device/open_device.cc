#include "server/device/open_device.h"

#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"
#include "spdlog/spdlog.h"

namespace gemmd {

absl::StatusOr<std::unique_ptr<Backend>> SelectDevice(absl::string_view name,
                                                      GpuFactory open_gpu) {
  if (name == "cpu") return cpu::OpenBackend();
  const bool is_auto = name == "auto";
  int ordinal = 0;
  if (absl::string_view suffix = name;
      !is_auto && !(absl::ConsumePrefix(&suffix, "cuda:") &&
                    absl::SimpleAtoi(suffix, &ordinal))) {
    return absl::InvalidArgumentError(
        absl::StrCat("--device is \"", name, "\"; use auto, cpu or cuda:N"));
  }
  absl::StatusOr<std::unique_ptr<Backend>> gpu = open_gpu(ordinal);
  if (gpu.ok()) return gpu;
  if (is_auto && absl::IsNotFound(gpu.status())) {
    spdlog::info("no GPU found: {}", std::string(gpu.status().message()));
    return cpu::OpenBackend();
  }
  return absl::Status(
      gpu.status().code(),
      absl::StrCat("--device ", name, ": ", gpu.status().message(),
                   "; to serve from the CPU instead, pass --device cpu"));
}

absl::StatusOr<std::unique_ptr<Backend>> OpenNamedDevice(
    absl::string_view name) {
  return SelectDevice(name,
                      [](int ordinal) { return cuda::OpenBackend(ordinal); });
}

}  // namespace gemmd
