// The daemon's state, as Prometheus samples and as the GetStatus response.

#ifndef GEMMD_SERVER_STATUS_SERVICE_H_
#define GEMMD_SERVER_STATUS_SERVICE_H_

#include <vector>

#include "kernels/backend.h"
#include "server/services/service_context.h"
#include "server/telemetry/metrics_http_server.h"
#include "server/transport/route.h"
#include "server/transport/rpc_server.h"

namespace gemmd {

std::vector<MetricSample> CollectSamples(const ServiceContext& context,
                                         const RpcServer& server);

// The arguments must outlive the route.
Route MakeStatusRoute(const Engine& engine, const DeviceInfo& device,
                      const RpcServer::Options& rpc);

}  // namespace gemmd

#endif  // GEMMD_SERVER_STATUS_SERVICE_H_
