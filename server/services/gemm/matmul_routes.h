// The Matmul and MatmulStream methods of gemmd.v1.Gemm.

#ifndef GEMMD_SERVER_SERVICES_GEMM_MATMUL_ROUTES_H_
#define GEMMD_SERVER_SERVICES_GEMM_MATMUL_ROUTES_H_

#include "server/services/service_context.h"
#include "server/transport/route.h"

namespace gemmd {

// `context` outlives the routes.
void AddMatmulRoutes(Routes& routes, const ServiceContext& context);

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_GEMM_MATMUL_ROUTES_H_
