// Converts between TimePoint and gRPC deadlines. Both directions use gRPC's
// monotonic clock, so a step of the system time does not move a deadline.

#ifndef GEMMD_COMMON_RPC_DEADLINE_H_
#define GEMMD_COMMON_RPC_DEADLINE_H_

#include "common/base/clock.h"
#include "grpc/support/time.h"

namespace gemmd {

// Returns a GPR_CLOCK_MONOTONIC time that is not earlier than `deadline`.
// TimePoint::Max() maps to an infinite deadline. Reads no clock after the first
// conversion in the process.
gpr_timespec ToGrpcDeadline(TimePoint deadline);

// The inverse of ToGrpcDeadline().
TimePoint FromGrpcDeadline(gpr_timespec deadline);

}  // namespace gemmd

#endif  // GEMMD_COMMON_RPC_DEADLINE_H_
