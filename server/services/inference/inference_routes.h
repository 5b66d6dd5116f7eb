// The methods of the Open Inference Protocol (KServe v2).

#ifndef GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_ROUTES_H_
#define GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_ROUTES_H_

#include "server/services/service_context.h"
#include "server/transport/route.h"

namespace gemmd {

// `context` outlives the routes.
void AddInferenceRoutes(Routes& routes, const ServiceContext& context);

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_ROUTES_H_
