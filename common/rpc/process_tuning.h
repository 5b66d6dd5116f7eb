// Process-wide performance settings for programs that use gRPC.

#ifndef GEMMD_COMMON_RPC_PROCESS_TUNING_H_
#define GEMMD_COMMON_RPC_PROCESS_TUNING_H_

#include <cstdlib>

#include "absl/synchronization/mutex.h"

namespace gemmd {

// Debian builds Abseil with deadlock detection enabled, so every Lock() and
// Unlock() in the process, including gRPC's, takes one global spin lock. Debug
// builds keep the detection.
inline void DisableDeadlockDetection() {
#ifdef NDEBUG
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
#endif
}

// glibc trims a heap once its free memory exceeds twice the largest mmapped
// block freed so far. A connection frees more than two messages at once, so
// each message would incur new page faults. Freeing one 16 MiB block raises
// that dynamic threshold, and has no effect if the process has set its own.
inline void RaiseMallocTrimThreshold() {
  void* volatile block = std::malloc(16 << 20);
  std::free(block);
}

}  // namespace gemmd

#endif  // GEMMD_COMMON_RPC_PROCESS_TUNING_H_
