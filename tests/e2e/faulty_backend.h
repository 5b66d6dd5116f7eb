// A backend with fault injection.

#ifndef GEMMD_TESTS_E2E_FAULTY_BACKEND_H_
#define GEMMD_TESTS_E2E_FAULTY_BACKEND_H_

#include <semaphore.h>

#include <memory>

#include "kernels/backend.h"

namespace gemmd {

// A problem injects a fault by setting its alpha to one of these values.

// The batch and every later one fail with Unavailable.
inline constexpr double kLoseDevice = 1001;
// The batch fails with ResourceExhausted.
inline constexpr double kOutOfMemory = 1002;
// The launch blocks in sem_wait() on `semaphore`.
inline constexpr double kBlockOnSemaphore = 1003;
// The problem writes D to a null pointer.
inline constexpr double kIllegalAddress = 1004;

// After packing a weight with this k, Synchronize() blocks on `semaphore`.
inline constexpr int64_t kBlockOnSemaphoreK = 1003;

// Forwards to `delegate`, but reports itself as a discrete device. Allocate()
// fails after the first GEMM. `semaphore` must outlive the result.
std::unique_ptr<Backend> OpenFaultyBackend(std::unique_ptr<Backend> delegate,
                                           sem_t& semaphore);

}  // namespace gemmd

#endif  // GEMMD_TESTS_E2E_FAULTY_BACKEND_H_
