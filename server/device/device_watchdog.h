// Detects a failed or hung device, whichever stream it occurs on.

#ifndef GEMMD_SERVER_DEVICE_DEVICE_WATCHDOG_H_
#define GEMMD_SERVER_DEVICE_DEVICE_WATCHDOG_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kernels/backend.h"

namespace gemmd {

struct WatchdogOptions {
  // The longest that one call on a stream may block.
  absl::Duration hang_timeout = absl::InfiniteDuration();

  // Runs once, on the watchdog's thread, with an Unavailable status.
  std::function<void(const absl::Status&)> on_failure;
};

// Returns a backend that forwards to `backend` and monitors every stream that
// it creates. The device has failed once a call on a stream returns Unavailable
// or exceeds `hang_timeout`. From then on, no stream starts new work, and every
// call on a stream returns Unavailable.
std::unique_ptr<Backend> AttachWatchdog(std::unique_ptr<Backend> backend,
                                        WatchdogOptions options);

}  // namespace gemmd

#endif  // GEMMD_SERVER_DEVICE_DEVICE_WATCHDOG_H_
