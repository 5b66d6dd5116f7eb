// The components that all RPC handlers share.

#ifndef GEMMD_SERVER_SERVICES_SERVICE_CONTEXT_H_
#define GEMMD_SERVER_SERVICES_SERVICE_CONTEXT_H_

#include "server/auth/access_controller.h"
#include "server/engine/engine.h"

namespace gemmd {

// Outlives every RPC.
struct ServiceContext {
  const Engine& engine;
  const AccessController& access_controller;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_SERVICE_CONTEXT_H_
