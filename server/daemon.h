// The daemon's lifecycle: construct the components, serve and drain.

#ifndef GEMMD_SERVER_DAEMON_H_
#define GEMMD_SERVER_DAEMON_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/backend.h"

namespace gemmd {

// Opens the backend for a value of --device.
using BackendFactory =
    absl::StatusOr<std::unique_ptr<Backend>> (*)(absl::string_view name);

// Serves until SIGTERM or SIGINT, and returns the exit status. Call it before
// the process has other threads. Exits the process if the device fails.
int RunDaemon(int argc, const char* const* argv, BackendFactory open_device);

}  // namespace gemmd

#endif  // GEMMD_SERVER_DAEMON_H_
