#include "common/base/retry_delay.h"

#include <string>

#include "absl/strings/cord.h"

namespace gemmd {
namespace {

constexpr char kPayloadKey[] = "gemmd/retry_delay";

}  // namespace

absl::Status AttachRetryDelay(absl::Status failure, absl::Duration delay) {
  // Not moved: clang and GCC mangle Cord's rvalue constructor differently, so
  // the fuzzers could not link it.
  const std::string text = absl::FormatDuration(delay);
  failure.SetPayload(kPayloadKey, absl::Cord(text));
  return failure;
}

std::optional<absl::Duration> GetRetryDelay(const absl::Status& status) {
  const auto payload = status.GetPayload(kPayloadKey);
  absl::Duration delay;
  if (!payload || !absl::ParseDuration(std::string(*payload), &delay)) {
    return std::nullopt;
  }
  return delay;
}

}  // namespace gemmd
