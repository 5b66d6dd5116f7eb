#include "server/options.h"

#include <climits>

#include "CLI/CLI.hpp"

namespace gemmd {
namespace {

// Accepts a unit suffix, as in 4GiB.
CLI::Option* AddBytesFlag(CLI::App& app, const char* flag, int64_t& bytes,
                          const char* help) {
  return app.add_option(flag, bytes, help)
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("BYTES");
}

CLI::Option* AddSecondsFlag(CLI::App& app, const char* flag, double& seconds,
                            const char* help) {
  return app.add_option(flag, seconds, help)
      ->check(CLI::Range(0.0, 2e6).description(""))
      ->type_name("SECONDS");
}

CLI::Validator MakePositiveValidator() {
  return CLI::Range(0.001, 2e6).description("");
}

CLI::Validator MakeRangeValidator(int64_t min_value, int64_t max_value) {
  return CLI::Range(min_value, max_value).description("");
}

void AddWeightFlags(CLI::App& app, WeightOptions& options) {
  app.add_option(
      "--weights-dir", options.directory,
      "Directory of the weight store; by default under the XDG data directory");
  app.add_option("--load", options.load,
                 "A safetensors checkpoint to serve, read-only; repeatable")
      ->type_name("[PREFIX=]PATH")
      ->default_str("");
  AddBytesFlag(app, "--weight-cache-bytes", options.cache_bytes,
               "Device memory for the weight cache; 0 selects up to 3/4 of a "
               "GPU's free memory, or 1/2 of host memory on a CPU")
      ->check(MakeRangeValidator(0, int64_t{1} << 50));
  AddBytesFlag(app, "--max-weights-bytes", options.max_disk_bytes,
               "Maximum total size of the weights on disk; 0 sets no limit");
  app.add_option("--max-weights", options.max_count,
                 "Maximum number of weights in the store")
      ->check(MakeRangeValidator(0, INT_MAX));
  AddSecondsFlag(app, "--weights-grace", options.grace_seconds,
                 "Grace period during which a replaced or deleted version "
                 "remains available");
}

void AddSecurityFlags(CLI::App& app, SecurityOptions& options) {
  app.add_option("--tls-cert", options.tls_cert,
                 "Server certificate chain, in PEM format");
  app.add_option("--tls-key", options.tls_key,
                 "Unencrypted private key of --tls-cert, in PEM format");
  app.add_option("--tls-client-ca", options.tls_client_ca,
                 "CA bundle for mutual TLS; requires a client certificate from "
                 "one of these CAs");
  app.add_option("--token-file", options.token_file,
                 "File of NAME ROLE TOKEN lines; requires one of these bearer "
                 "tokens in each call");
  app.add_flag(
      "--insecure", options.insecure,
      "Permit a non-loopback --listen address without TLS and authentication");
}

void AddLimitFlags(CLI::App& app, DaemonOptions& options) {
  AddBytesFlag(app, "--memory-bytes", options.memory_bytes,
               "Pinned staging memory for requests, plus the same amount of "
               "GPU memory; by default up to 4 GiB, 1/8 of free device memory "
               "and 1/3 of host memory")
      ->check(MakeRangeValidator(1 << 20, int64_t{1} << 44) |
              MakeRangeValidator(0, 0))
      ->default_str("");
  AddBytesFlag(app, "--max-message-bytes", options.max_message_bytes,
               "Maximum size of a request message and of a result; by default "
               "up to 512 MiB and 1/8 of host memory")
      ->check(MakeRangeValidator(kMinMessageBytes, 2'000'000'000))
      ->default_str("");
  app.add_option("--max-operations", options.max_operations,
                 "Maximum arithmetic operations in one call: 2 * m * n * k")
      ->check(MakeRangeValidator(1, INT64_MAX));
  AddSecondsFlag(app, "--io-timeout", options.io_timeout_seconds,
                 "Timeout for receiving a request or sending a response")
      ->check(MakePositiveValidator());
  AddSecondsFlag(app, "--device-timeout", options.device_timeout_seconds,
                 "Timeout for a blocking call on a GPU stream, after which the "
                 "daemon exits")
      ->check(MakePositiveValidator());
  AddSecondsFlag(
      app, "--max-connection-age", options.connection_age_seconds,
      "Connection age at which clients reconnect and discover new replicas")
      ->check(MakePositiveValidator());
}

void AddTuningFlags(CLI::App& app, DaemonOptions& options) {
  app.add_option(
         "--lanes", options.stream_count,
         "Number of device streams, each with a split-K workspace; one is "
         "reserved for small batches; 0 selects 5 on a GPU and 3 on a CPU")
      ->check(MakeRangeValidator(0, 64));
  app.add_option("--rpc-threads", options.rpc_thread_count,
                 "Number of gRPC completion queue threads; 0 selects the "
                 "usable core count, from 2 to 16")
      ->check(MakeRangeValidator(0, 1024));
}

}  // namespace

std::variant<DaemonOptions, int> ParseFlags(int argc, const char* const* argv) {
  DaemonOptions options;
  CLI::App app("Multiplies matrices for gRPC clients.", "gemmd");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", "gemmd " GEMMD_VERSION);
  app.add_option("--listen", options.listen,
                 "gRPC address; port 0 selects a free port")
      ->type_name("HOST:PORT|unix:PATH");
  app.add_option("--metrics-listen", options.metrics_listen,
                 "HTTP address of /metrics, /livez and /readyz")
      ->type_name("HOST:PORT");
  app.add_option(
         "--device", options.device,
         "auto selects GPU 0 if a GPU is present, and otherwise the CPU")
      ->type_name("auto|cpu|cuda:N");
  AddSecondsFlag(app, "--drain-delay", options.drain_delay_seconds,
                 "Time after SIGTERM during which the daemon is unready but "
                 "still accepts calls");
  AddSecondsFlag(app, "--drain-timeout", options.drain_timeout_seconds,
                 "Timeout for calls in flight after --drain-delay");
  app.option_defaults()->group("Weights");
  AddWeightFlags(app, options.weights);
  app.option_defaults()->group("Security");
  AddSecurityFlags(app, options.security);
  app.option_defaults()->group("Limits");
  AddLimitFlags(app, options);
  app.option_defaults()->group("Tuning");
  AddTuningFlags(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return options;
}

}  // namespace gemmd
