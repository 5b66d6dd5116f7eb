// The streaming RPCs PutWeight and GetWeight, which transfer a weight in
// chunks.

#ifndef GEMMD_SERVER_SERVICES_GEMM_WEIGHT_TRANSFER_H_
#define GEMMD_SERVER_SERVICES_GEMM_WEIGHT_TRANSFER_H_

#include "common/base/blocking_task_pool.h"
#include "common/rpc/messages.h"
#include "server/auth/access_controller.h"
#include "server/transport/server_call.h"
#include "server/weights/weight_manager.h"

namespace gemmd {

// The referenced objects must outlive the transfers.
struct TransferContext {
  WeightManager& weights;
  const AccessController& access_controller;
  BlockingTaskPool& disk_pool;
};

// These return immediately, and finish `call` asynchronously.
void StartPut(const TransferContext& context, ServerCallPtr call);
void StartGet(const TransferContext& context, ServerCallPtr call,
              const v1::GetWeightRequest& request);

void WriteWeightInfo(const WeightInfo& weight, v1::WeightInfo& message);

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_GEMM_WEIGHT_TRANSFER_H_
