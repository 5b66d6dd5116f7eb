// Selects the pack kernel's thread map and launches it.

#ifndef GEMMD_KERNELS_CUDA_PACK_LAUNCH_H_
#define GEMMD_KERNELS_CUDA_PACK_LAUNCH_H_

#include "absl/status/status.h"
#include "kernels/cuda/pack/pack.h"
#include "kernels/cuda/runtime/launch_queue.h"

namespace gemmd::cuda {

// Sets `params.k` and `params.thread_map`. `pack_mode` is kBf16x3 or kCopy;
// kCopy is replaced by kTranspose where the operand allows it.
absl::Status LaunchPack(const AccumulationOrder& accumulation_order,
                        PackMode pack_mode, PackParams params,
                        LaunchQueue& queue);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PACK_LAUNCH_H_
