#include "server/daemon.h"

#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <string>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/cgroup.h"
#include "common/base/core_count.h"
#include "common/base/status_macros.h"
#include "server/auth/unix_socket.h"
#include "server/device/device_watchdog.h"
#include "server/memory/staging_buffer.h"
#include "server/options.h"
#include "server/server_config.h"
#include "server/services/gemm/matmul_routes.h"
#include "server/services/gemm/weight_routes.h"
#include "server/services/inference/inference_routes.h"
#include "server/services/standard/standard_routes.h"
#include "server/status_service.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace gemmd {
namespace {

sigset_t GetStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

// Each connection needs a file descriptor. Shells and systemd set a soft limit
// of 1024, and gRPC 1.51 permanently stops accepting after EMFILE.
void RaiseFileDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Returns `drain_delay` after a stop signal, or at a second signal. Exits
// immediately during startup, which a large --load prolongs, since no call is
// in flight.
void WaitForStopSignal(absl::Duration drain_delay) {
  const sigset_t signals = GetStopSignals();
  int signal = 0;
  sigwait(&signals, &signal);
  if (process_health.exchange(Health::kDraining) == Health::kStarting) {
    std::_Exit(EXIT_SUCCESS);
  }
  spdlog::info("stopping: unready, and accepting calls for another {} s",
               absl::ToDoubleSeconds(drain_delay));
  const timespec delay = absl::ToTimespec(drain_delay);
  sigtimedwait(&signals, nullptr, &delay);
}

std::future<void> StartSignalThread(absl::Duration drain_delay) {
  std::packaged_task<void(absl::Duration)> wait_task(WaitForStopSignal);
  std::future<void> stop_request = wait_task.get_future();
  std::thread(std::move(wait_task), drain_delay).detach();
  return stop_request;
}

// Ends the process after a device failure. Thread-safe.
class DeviceFailureHandler {
 public:
  // Blocks forever once HandleFailure() has started, so that `server` cannot be
  // destroyed while it finishes its calls.
  void SetServer(RpcServer* server) {
    const absl::MutexLock lock(&mutex_);
    server_ = server;
  }

  // Runs no destructor, since destructors wait for the device.
  [[noreturn]] void HandleFailure(const absl::Status& failure) {
    const absl::MutexLock lock(&mutex_);
    process_health = Health::kFailed;
    spdlog::critical("{}", std::string(failure.message()));
    if (server_ != nullptr) server_->FinishAllCalls(failure);
    std::_Exit(EXIT_FAILURE);
  }

 private:
  absl::Mutex mutex_;
  RpcServer* server_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

Routes MakeRoutes(const ServiceContext& context, const DeviceInfo& device,
                  const RpcServer::Options& rpc) {
  Routes routes = {MakeStatusRoute(context.engine, device, rpc)};
  AddMatmulRoutes(routes, context);
  AddWeightRoutes(routes, context.engine.weights, context.access_controller);
  AddInferenceRoutes(routes, context);
  AddStandardRoutes(routes);
  return routes;
}

void LogMemoryBudget(const ServerConfig& config) {
  const MemoryBudget& memory = config.memory;
  spdlog::info(
      "memory budget in MiB: staging={} weight_cache={} workspaces={}x{} "
      "max_message={} rpc_buffers={}",
      memory.staging_bytes >> 20, memory.cache_bytes >> 20, config.stream_count,
      memory.workspace_bytes >> 20, memory.max_message_bytes >> 20,
      memory.rpc_buffer_bytes >> 20);
}

// Substitutes the bound `port`, since `address` may specify port 0.
std::string FormatBoundAddress(absl::string_view address, int port) {
  if (ParseUnixSocketAddress(address)) return std::string(address);
  return absl::StrFormat("%s:%d", address.substr(0, address.rfind(':')), port);
}

absl::Status ServeUntilStopped(const DaemonOptions& options,
                               BackendFactory open_device) {
  const std::future<void> stop_request =
      StartSignalThread(absl::Seconds(options.drain_delay_seconds));
  Metrics metrics;
  GEMMD_ASSIGN_OR_RETURN(
      const auto access_controller,
      AccessController::Create(options.security, options.listen));
  GEMMD_ASSIGN_OR_RETURN(const auto socket_lock,
                         LockUnixSocket(options.listen));
  GEMMD_ASSIGN_OR_RETURN(
      MetricsHttpServer metrics_server,
      MetricsHttpServer::Create(options.metrics_listen, metrics));
  GEMMD_ASSIGN_OR_RETURN(auto opened_backend, open_device(options.device));
  const DeviceInfo& device = opened_backend->info();
  spdlog::info("computing on {} ({})", device.id, device.name);
  GEMMD_ASSIGN_OR_RETURN(
      const ServerConfig config,
      ResolveConfig(options, device,
                    {GetUsableMemoryBytes(), GetUsableCoreCount()}));
  LogMemoryBudget(config);

  DeviceFailureHandler failure_handler;
  const std::unique_ptr<Backend> backend =
      AttachWatchdog(std::move(opened_backend),
                     {config.hang_timeout, [&](const absl::Status& failure) {
                        failure_handler.HandleFailure(failure);
                      }});
  GEMMD_ASSIGN_OR_RETURN(
      const StagingBuffer staging,
      StagingBuffer::Create(*backend, config.memory.staging_bytes));
  GEMMD_ASSIGN_OR_RETURN(StreamPool stream_pool,
                         StreamPool::Create(*backend, config.stream_count,
                                            config.memory.workspace_bytes));
  GEMMD_ASSIGN_OR_RETURN(
      const auto weights,
      WeightManager::Create(*backend, config.weights, [&](auto kernel_times) {
        metrics.RecordKernels(kernel_times);
      }));
  AdmissionController admission(staging.range());
  // Outlives the scheduler, whose remaining jobs complete their RPCs.
  RpcServer server(config.rpc, *access_controller, metrics);
  failure_handler.SetServer(&server);
  const absl::Cleanup clear_server = [&] {
    failure_handler.SetServer(nullptr);
  };
  Scheduler scheduler(std::move(stream_pool), metrics,
                      config.scheduler_worker_count);
  const Engine engine = {*weights, admission, scheduler, metrics,
                         config.limits};
  const ServiceContext context = {engine, *access_controller};
  const auto collector_registration = metrics_server.RegisterCollector(
      [&] { return CollectSamples(context, server); });

  GEMMD_ASSIGN_OR_RETURN(const int port,
                         server.Start(MakeRoutes(context, device, config.rpc)));
  process_health = Health::kServing;
  absl::PrintF(
      "gemmd ready grpc=%s metrics=%s device=%s\n",
      FormatBoundAddress(options.listen, port),
      FormatBoundAddress(options.metrics_listen, metrics_server.port()),
      device.id);
  std::fflush(stdout);
  stop_request.wait();
  server.Drain();
  return absl::OkStatus();
}

}  // namespace

int RunDaemon(int argc, const char* const* argv, BackendFactory open_device) {
  const std::variant<DaemonOptions, int> options = ParseFlags(argc, argv);
  if (const int* exit_status = std::get_if<int>(&options)) return *exit_status;

  // Every thread inherits the mask. The kernel delivers a blocked signal even
  // to PID 1, which otherwise ignores signals without a handler.
  const sigset_t signals = GetStopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // write() then fails with EPIPE or EFBIG instead.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  RaiseFileDescriptorLimit();
  RpcServer::PrepareProcess();
  spdlog::set_default_logger(spdlog::stderr_logger_mt("gemmd"));

  const absl::Status status =
      ServeUntilStopped(std::get<DaemonOptions>(options), open_device);
  if (!status.ok()) spdlog::error("{}", std::string(status.message()));
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace gemmd
