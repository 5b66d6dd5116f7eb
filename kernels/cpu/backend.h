// The CPU backend.

#ifndef GEMMD_KERNELS_CPU_BACKEND_H_
#define GEMMD_KERNELS_CPU_BACKEND_H_

#include <memory>

#include "kernels/backend.h"

namespace gemmd::cpu {

// The backend's streams share `thread_count` threads; 0 selects
// GetUsableCoreCount(). Results are bitwise identical for any count. Stream
// methods are synchronous, and the calling thread is one of the workers.
std::unique_ptr<Backend> OpenBackend(int thread_count = 0);

}  // namespace gemmd::cpu

#endif  // GEMMD_KERNELS_CPU_BACKEND_H_
