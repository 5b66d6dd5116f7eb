// The standard gRPC health checking and server reflection services.

#ifndef GEMMD_SERVER_SERVICES_STANDARD_STANDARD_ROUTES_H_
#define GEMMD_SERVER_SERVICES_STANDARD_STANDARD_ROUTES_H_

#include "server/transport/route.h"

namespace gemmd {

// Call last: both services report only the services already in `routes`.
void AddStandardRoutes(Routes& routes);

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_STANDARD_STANDARD_ROUTES_H_
