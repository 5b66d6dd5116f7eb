// bench_service: benchmarks gemmd, a baseline gRPC server and two echo servers
// sequentially, each in a separate process on loopback.

#include <sys/resource.h>

#include <cerrno>
#include <cstdlib>
#include <deque>

#include "CLI/CLI.hpp"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "benchmarks/service/background_load.h"
#include "benchmarks/service/cpu_placement.h"
#include "benchmarks/service/idle_connections.h"
#include "benchmarks/service/servers.h"
#include "benchmarks/service/tcp_echo.h"
#include "benchmarks/service/workloads.h"
#include "common/base/status_macros.h"
#include "common/rpc/process_tuning.h"
#include "tests/support/process.h"
#include "tests/support/temporary_directory.h"

namespace gemmd::bench {
namespace {

struct Flags {
  std::vector<std::string> workloads = GetWorkloadNames();
  double seconds = 0.4;
  int64_t size = 4096;
  int connection_count = 0;
  int repeat_count = 1;
  bool shares_cores = false;
  std::vector<int64_t> sweep_row_counts = {1,   2,   4,   8,    16,   32,  64,
                                           128, 256, 512, 1024, 2048, 4096};
  int idle_connection_count = 10'000;
  TlsFiles tls;
  std::vector<std::string> daemon_flags;

  // Internal flags for the benchmark's child processes.
  std::string role;
  BackgroundLoadSpec background_load;
};

void AddFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->always_capture_default();
  app.add_option("--workloads", flags.workloads,
                 "Comma-separated workload names")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(GetWorkloadNames()).description(""));
  app.add_option("--seconds", flags.seconds, "Duration of each measurement");
  app.add_option("--size", flags.size,
                 "n and k of the weight; other dimensions scale with it")
      ->check(CLI::Range(64, 8192));
  app.add_option("--connections", flags.connection_count,
                 "Connection count of the gemmd client");
  app.add_option("--repeats", flags.repeat_count,
                 "Interleaved repeats. Above 1, each row is the median, and "
                 "rows NAME_min and NAME_max follow it")
      ->check(CLI::Range(1, 1000));
  app.add_flag("--shared-cores", flags.shares_cores,
               "Run clients and servers on all cores, not on disjoint halves");
  app.add_option("--sweep-rows", flags.sweep_row_counts,
                 "Comma-separated row counts of the sweep workload")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, 4096));
  app.add_option("--idle-connections", flags.idle_connection_count,
                 "Connection count of the idle_connections workload")
      ->check(CLI::Range(1, 25'000));
  app.add_option("--tls-cert", flags.tls.cert_file,
                 "Use TLS, with this self-signed certificate for 127.0.0.1")
      ->needs(app.add_option("--tls-key", flags.tls.key_file,
                             "Private key of --tls-cert"));
  app.add_option("daemon_flags", flags.daemon_flags,
                 "Flags for gemmd, after --");
  app.option_defaults()->group("");
  app.add_option("--role", flags.role);
  app.add_option("--server", flags.background_load.server.server);
  app.add_option("--ca-file", flags.background_load.server.ca_file);
  app.add_option("--side", flags.background_load.matrix_size);
  app.add_option("--period", flags.background_load.period_seconds);
}

class ServerProcesses {
 public:
  explicit ServerProcesses(const Flags& flags) : flags_(flags) {}

  // The server prints "`protocol`=ADDRESS" when it is ready.
  absl::StatusOr<ServerEndpoint> StartServer(
      std::vector<std::string> command, absl::string_view protocol = "grpc") {
    if (!flags_.tls.cert_file.empty()) {
      command.insert(command.end(), {"--tls-cert", flags_.tls.cert_file,
                                     "--tls-key", flags_.tls.key_file});
    }
    e2e::Process& process = processes_.emplace_back(command);
    const std::string ready_line = process.ReadLine().value_or("");
    absl::FPrintF(stderr, "%s\n", ready_line);
    const std::vector<std::string> parts =
        absl::StrSplit(ready_line, absl::StrCat(" ", protocol, "="));
    if (parts.size() != 2) {
      return absl::InternalError(
          absl::StrCat(command[0], " did not print its listen address"));
    }
    return ServerEndpoint{{.server = parts[1].substr(0, parts[1].find(' ')),
                           .ca_file = flags_.tls.cert_file,
                           .timeout = absl::Seconds(60),
                           .connections = flags_.connection_count},
                          process.pid()};
  }

  void PrintLogs() const {
    for (const e2e::Process& process : processes_) {
      const std::string log = process.ReadStderr();
      absl::FPrintF(
          stderr, "%s",
          log.substr(log.size() - std::min<size_t>(log.size(), 2000)));
    }
  }

 private:
  const Flags& flags_;
  std::deque<e2e::Process> processes_;
};

// Debian's OpenBLAS falls back to an old kernel on an unrecognized CPU model.
void SelectOpenBlasKernel() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    setenv("OPENBLAS_CORETYPE",
           __builtin_cpu_supports("avx512vl") ? "SkylakeX" : "Haswell", 0);
  }
#endif
}

// The servers inherit this limit. Each idle connection needs a descriptor.
absl::Status RaiseOpenFileLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &limit) == 0) return absl::OkStatus();
  }
  return absl::ErrnoToStatus(errno, "cannot raise RLIMIT_NOFILE");
}

absl::StatusOr<BenchmarkConfig> StartServers(
    const Flags& flags, const TemporaryDirectory& weights_directory,
    ServerProcesses& servers) {
  std::vector<std::string> daemon_command = {
      e2e::GetBinaryPath("gemmd"), "--listen=127.0.0.1:0",
      "--metrics-listen=127.0.0.1:0", "--weights-dir",
      weights_directory.root()};
  daemon_command.insert(daemon_command.end(), flags.daemon_flags.begin(),
                        flags.daemon_flags.end());
  SelectOpenBlasKernel();
  const std::string executable_path = e2e::GetBinaryPath("bench_service");
  BenchmarkConfig config = {
      .duration = absl::Seconds(flags.seconds),
      .size = flags.size,
      .repeat_count = flags.repeat_count,
      .sweep_row_counts = flags.sweep_row_counts,
      .idle_connection_count = flags.idle_connection_count};
  GEMMD_ASSIGN_OR_RETURN(config.gemmd_server,
                         servers.StartServer(daemon_command));
  GEMMD_ASSIGN_OR_RETURN(
      config.baseline_server,
      servers.StartServer({executable_path, "--role=plain"}));
  GEMMD_ASSIGN_OR_RETURN(config.echo_server,
                         servers.StartServer({executable_path, "--role=echo"}));
  GEMMD_ASSIGN_OR_RETURN(
      config.tcp_server,
      servers.StartServer({executable_path, "--role=tcp"}, "tcp"));
  return config;
}

absl::Status RunWorkloads(const Flags& flags,
                          const TemporaryDirectory& weights_directory,
                          ServerProcesses& servers) {
  GEMMD_RETURN_IF_ERROR(RaiseOpenFileLimit());
  GEMMD_ASSIGN_OR_RETURN(const auto cpus, GetUsableCpus());
  const CpuPlacement placement =
      flags.shares_cores ? ShareCpus(cpus) : PartitionCpus(cpus);
  absl::FPrintF(stderr, "client CPUs: %s; server CPUs: %s\n",
                absl::StrJoin(placement.client_cpus, ","),
                absl::StrJoin(placement.server_cpus, ","));
  // Thread counts derive from the affinity mask, so each mask is set before the
  // servers, or this process's threads, start.
  GEMMD_RETURN_IF_ERROR(SetThreadAffinity(placement.server_cpus));
  GEMMD_ASSIGN_OR_RETURN(const BenchmarkConfig config,
                         StartServers(flags, weights_directory, servers));
  GEMMD_RETURN_IF_ERROR(SetThreadAffinity(placement.client_cpus));

  absl::PrintF("%s\n", kCsvHeader);
  absl::Status first_error;
  for (const std::string& name : flags.workloads) {
    const absl::StatusOr<CsvRows> rows = MeasureWorkload(name, config);
    if (!rows.ok()) {
      absl::FPrintF(stderr, "%s: %s\n", name, rows.status().ToString());
      first_error.Update(rows.status());
      continue;
    }
    for (const CsvRow& row : *rows) absl::PrintF("%s\n", FormatCsvRow(row));
    std::fflush(stdout);
  }
  return first_error;
}

absl::Status RunBenchmark(const Flags& flags) {
  DisableDeadlockDetection();  // Also in the baseline and echo servers.
  if (flags.role == "plain") return RunBaselineServer(flags.tls);
  if (flags.role == "echo") return RunEchoServer(flags.tls);
  if (flags.role == "tcp") return RunTcpEchoServer();
  if (!flags.role.empty()) {
    BackgroundLoadSpec background_load = flags.background_load;
    background_load.server.connections = flags.connection_count;
    if (flags.role == "idle-connections") {
      return HoldIdleConnections(background_load.server);
    }
    background_load.measurement_seconds = flags.seconds;
    background_load.uses_library = flags.role == "heavy-library";
    return RunBackgroundLoad(background_load);
  }
  const TemporaryDirectory weights_directory;
  ServerProcesses servers(flags);
  absl::Status status = RunWorkloads(flags, weights_directory, servers);
  if (!status.ok()) servers.PrintLogs();
  return status;
}

}  // namespace
}  // namespace gemmd::bench

// NOLINTNEXTLINE(bugprone-exception-escape): only invalid flag setup throws.
int main(int argc, char** argv) {
  CLI::App app("Prints CSV. A ratio above 1 means that gemmd is faster.");
  gemmd::bench::Flags flags;
  gemmd::bench::AddFlags(app, flags);
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = gemmd::bench::RunBenchmark(flags);
  if (status.ok()) return 0;
  absl::FPrintF(stderr, "bench_service: %s\n", status.ToString());
  return 1;
}
