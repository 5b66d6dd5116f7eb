// The methods of gemmd.v1 that put, get, describe, list, delete and prune
// weights.

#ifndef GEMMD_SERVER_SERVICES_GEMM_WEIGHT_ROUTES_H_
#define GEMMD_SERVER_SERVICES_GEMM_WEIGHT_ROUTES_H_

#include "server/auth/access_controller.h"
#include "server/transport/route.h"
#include "server/weights/weight_manager.h"

namespace gemmd {

// The routes own their disk I/O threads, so they must outlive their calls.
// `weights` and `access_controller` must outlive the routes.
void AddWeightRoutes(Routes& routes, WeightManager& weights,
                     const AccessController& access_controller);

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_GEMM_WEIGHT_ROUTES_H_
