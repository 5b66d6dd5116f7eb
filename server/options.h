// The daemon's command-line flags.

#ifndef GEMMD_SERVER_OPTIONS_H_
#define GEMMD_SERVER_OPTIONS_H_

#include <cstdint>
#include <string>
#include <variant>

#include "server/auth/options.h"
#include "server/weights/store/options.h"

namespace gemmd {

// The client library sends messages of up to this size.
inline constexpr int64_t kMinMessageBytes = 5 << 20;

// A size or count of 0 selects the default; see ResolveConfig(). `gemmd --help`
// describes each field.
struct DaemonOptions {
  std::string listen = "127.0.0.1:50051";
  std::string metrics_listen = "127.0.0.1:9464";
  std::string device = "auto";
  WeightOptions weights;
  SecurityOptions security;

  int64_t memory_bytes = 0;
  int64_t max_message_bytes = 0;
  int64_t max_operations = 1'000'000'000'000'000;
  int stream_count = 0;
  int rpc_thread_count = 0;

  double drain_delay_seconds = 0;
  double drain_timeout_seconds = 20;
  double io_timeout_seconds = 60;
  double device_timeout_seconds = 60;
  double connection_age_seconds = 300;
};

// Returns the options, or an exit status after printing the help, the version
// or a usage error.
std::variant<DaemonOptions, int> ParseFlags(int argc, const char* const* argv);

}  // namespace gemmd

#endif  // GEMMD_SERVER_OPTIONS_H_
