#include "server/telemetry/metrics_http_server.h"

#include <microhttpd.h>
#include <netdb.h>

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "prometheus/collectable.h"
#include "prometheus/metric_family.h"
#include "prometheus/text_serializer.h"

namespace gemmd {
namespace {

constexpr unsigned kIdleTimeoutSeconds = 5;

struct HttpResponse {
  unsigned status;
  std::string text;
};

HttpResponse MakeProbeResponse(bool is_healthy) {
  return is_healthy
             ? HttpResponse{MHD_HTTP_OK, "ok\n"}
             : HttpResponse{MHD_HTTP_SERVICE_UNAVAILABLE, "not serving\n"};
}

void AppendSamples(const std::vector<MetricSample>& samples,
                   std::vector<prometheus::MetricFamily>& families) {
  std::map<std::string, prometheus::MetricFamily> families_by_name;
  for (const MetricSample& sample : samples) {
    prometheus::MetricFamily& family = families_by_name[sample.name];
    family.name = sample.name;
    family.help = sample.help;
    family.type = absl::EndsWith(sample.name, "_total")
                      ? prometheus::MetricType::Counter
                      : prometheus::MetricType::Gauge;
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    metric.counter.value = metric.gauge.value = sample.value;
    for (const auto& [name, value] : sample.labels) {
      metric.label.push_back({name, value});
    }
  }
  for (auto& [name, family] : families_by_name) {
    families.push_back(std::move(family));
  }
}

// Returns null unless `address` is HOST:PORT or [HOST]:PORT.
std::unique_ptr<addrinfo, void (*)(addrinfo*)> ResolveAddress(
    const std::string& address) {
  const size_t colon_offset = address.rfind(':');
  const std::string host(absl::StripSuffix(
      absl::StripPrefix(absl::string_view(address).substr(0, colon_offset),
                        "["),
      "]"));
  const std::string port = address.substr(colon_offset + 1);
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* result = nullptr;
  uint32_t port_number = 0;
  if (colon_offset == std::string::npos ||
      !absl::SimpleAtoi(port, &port_number) || port_number > UINT16_MAX ||
      getaddrinfo(host.c_str(), port.c_str(), &hints, &result) != 0) {
    result = nullptr;
  }
  return {result, freeaddrinfo};
}

}  // namespace

// One thread polls every connection, so an idle peer delays no probe.
struct MetricsHttpServer::Server {
  static MHD_Result HandleRequest(void* server, MHD_Connection* connection,
                                  const char* path, const char* /*method*/,
                                  const char* /*version*/,
                                  const char* /*upload*/,
                                  size_t* /*upload_bytes*/, void** /*state*/) {
    HttpResponse http_response =
        static_cast<Server*>(server)->RenderResponse(path);
    MHD_Response* response = MHD_create_response_from_buffer(
        http_response.text.size(), http_response.text.data(),
        MHD_RESPMEM_MUST_COPY);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    const MHD_Result result =
        MHD_queue_response(connection, http_response.status, response);
    MHD_destroy_response(response);
    return result;
  }

  HttpResponse RenderResponse(absl::string_view path) {
    if (path == "/livez") {
      return MakeProbeResponse(process_health != Health::kFailed);
    }
    if (path == "/readyz") {
      return MakeProbeResponse(process_health == Health::kServing);
    }
    if (path != "/metrics") {
      return {MHD_HTTP_NOT_FOUND, "try /metrics, /livez or /readyz\n"};
    }
    std::vector<prometheus::MetricFamily> families = metrics->Collect();
    absl::MutexLock lock(&mutex);
    if (collector) AppendSamples(collector(), families);
    return {MHD_HTTP_OK, prometheus::TextSerializer().Serialize(families)};
  }

  // Blocks while a scrape is in progress.
  void SetCollector(Collector new_collector) {
    absl::MutexLock lock(&mutex);
    collector = std::move(new_collector);
  }

  std::shared_ptr<prometheus::Collectable> metrics;
  absl::Mutex mutex;
  Collector collector ABSL_GUARDED_BY(mutex);
  std::unique_ptr<MHD_Daemon, void (*)(MHD_Daemon*)> http{nullptr,
                                                          MHD_stop_daemon};
};

absl::StatusOr<MetricsHttpServer> MetricsHttpServer::Create(
    const std::string& listen, const Metrics& metrics) {
  MetricsHttpServer http_server;
  http_server.server_ = std::make_shared<Server>();
  Server& server = *http_server.server_;
  server.metrics = metrics.collectable();
  if (const auto address = ResolveAddress(listen)) {
    const unsigned family =
        address->ai_family == AF_INET6 ? MHD_USE_DUAL_STACK : MHD_NO_FLAG;
    server.http.reset(MHD_start_daemon(
        MHD_USE_AUTO_INTERNAL_THREAD | family, /*port=*/0, nullptr, nullptr,
        Server::HandleRequest, &server, MHD_OPTION_SOCK_ADDR, address->ai_addr,
        MHD_OPTION_CONNECTION_TIMEOUT, kIdleTimeoutSeconds, MHD_OPTION_END));
  }
  if (server.http != nullptr) return http_server;
  return absl::FailedPreconditionError(absl::StrCat(
      "--metrics-listen: cannot listen on ", listen,
      ": the port is in use, or the address is not a HOST:PORT of this "
      "machine"));
}

int MetricsHttpServer::port() const {
  return MHD_get_daemon_info(server_->http.get(), MHD_DAEMON_INFO_BIND_PORT)
      ->port;
}

std::shared_ptr<void> MetricsHttpServer::RegisterCollector(
    Collector collector) {
  server_->SetCollector(std::move(collector));
  return {nullptr,
          [server = server_](void*) { server->SetCollector(nullptr); }};
}

}  // namespace gemmd
