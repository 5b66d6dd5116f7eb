// The delay after which a rejected call may succeed, as a payload of its
// status.

#ifndef GEMMD_COMMON_BASE_RETRY_DELAY_H_
#define GEMMD_COMMON_BASE_RETRY_DELAY_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace gemmd {

// Returns `failure` with `delay` attached.
absl::Status AttachRetryDelay(absl::Status failure, absl::Duration delay);

std::optional<absl::Duration> GetRetryDelay(const absl::Status& status);

}  // namespace gemmd

#endif  // GEMMD_COMMON_BASE_RETRY_DELAY_H_
