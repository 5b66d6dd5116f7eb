// Functions that the weight RPCs share with downloads and chunked matmuls.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_WEIGHT_CALLS_H_
#define GEMMD_CLIENT_CPP_INTERNAL_WEIGHT_CALLS_H_

#include "absl/status/statusor.h"
#include "client/cpp/internal/backoff.h"
#include "client/cpp/options.h"
#include "client/cpp/types.h"
#include "gemmd/v1/gemmd.pb.h"

namespace gemmd::client {

class ConnectionPool;

absl::StatusOr<WeightInfo> ReadWeightInfo(const v1::WeightInfo& info);

void ReportProgress(const CallOptions& options, int64_t transferred_bytes,
                    int64_t total_bytes);

// Blocks.
absl::StatusOr<WeightInfo> DescribeWeight(ConnectionPool& connection_pool,
                                          const WeightRef& weight,
                                          const CallContext& call_context);

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_WEIGHT_CALLS_H_
