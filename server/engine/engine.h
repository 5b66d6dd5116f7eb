// The components that execute requests. The engine does not depend on gRPC.

#ifndef GEMMD_SERVER_ENGINE_ENGINE_H_
#define GEMMD_SERVER_ENGINE_ENGINE_H_

#include <cstdint>

#include "server/memory/admission_controller.h"
#include "server/scheduler/scheduler.h"
#include "server/telemetry/metrics.h"
#include "server/weights/weight_manager.h"

namespace gemmd {

struct RequestLimits {
  int64_t max_result_bytes = 0;
  int64_t max_operation_count = 0;  // Of 2 * m * n * k.
  BatchLimits batch;
};

// Outlives every request. Requests enter through a RequestPipeline.
struct Engine {
  WeightManager& weights;
  AdmissionController& admission;
  Scheduler& scheduler;
  Metrics& metrics;
  RequestLimits limits;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_ENGINE_ENGINE_H_
