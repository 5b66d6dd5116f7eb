// The plaintext HTTP server for /metrics, /livez and /readyz.

#ifndef GEMMD_SERVER_TELEMETRY_METRICS_HTTP_SERVER_H_
#define GEMMD_SERVER_TELEMETRY_METRICS_HTTP_SERVER_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/telemetry/metrics.h"

namespace gemmd {

enum class Health : uint8_t { kStarting, kServing, kDraining, kFailed };

// /readyz succeeds only in kServing, and /livez in every state but kFailed.
inline std::atomic<Health> process_health = Health::kStarting;

// A value that is collected at scrape time. It is a counter if `name` ends in
// "_total", and otherwise a gauge.
struct MetricSample {
  std::string name;
  std::string help;
  double value = 0;
  std::map<std::string, std::string> labels;
};

class MetricsHttpServer {
 public:
  using Collector = std::function<std::vector<MetricSample>()>;

  // Listens on HOST:PORT.
  static absl::StatusOr<MetricsHttpServer> Create(const std::string& listen,
                                                  const Metrics& metrics);

  int port() const;

  // Each scrape calls `collector` until the returned handle is destroyed. At
  // most one collector may be registered.
  [[nodiscard]] std::shared_ptr<void> RegisterCollector(Collector collector);

 private:
  struct Server;
  std::shared_ptr<Server> server_;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_TELEMETRY_METRICS_HTTP_SERVER_H_
