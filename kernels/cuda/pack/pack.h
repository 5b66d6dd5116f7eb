// The pack kernel converts an operand to the layout that the mainloops read:
// aligned and K-major, in device memory. It transposes, gathers the rows of a
// grouped GEMM, reads pinned host memory, and splits f32 into bf16x3.

#ifndef GEMMD_KERNELS_CUDA_PACK_PACK_H_
#define GEMMD_KERNELS_CUDA_PACK_PACK_H_

#include <cstddef>
#include <cstdint>

#include "common/base/integer_math.h"
#include "kernels/cuda/planner/pack_layout.h"
#include "kernels/cuda/primitives/device_operand.h"
#include "kernels/cuda/primitives/kernel_timer.h"
#include "kernels/host_device.h"

namespace gemmd::cuda {

inline constexpr int kPackThreadCount = 256;

// A thread writes one 16-byte vector, or one per term for kBf16x3. For
// kTranspose, `mn_index` is in units of the number of elements in a vector.
struct PackThreadMap {
  unsigned vector_count;  // Per packed row.
  // Consecutive threads cover this many MN indices before they advance along K,
  // so that their loads coalesce: 1 for a K-major operand, more for an MN-major
  // one.
  unsigned mn_group_size;

  constexpr int64_t GetThreadCount(int mn_extent) const {
    return RoundUp(int64_t{mn_extent}, mn_group_size) * vector_count;
  }

  struct VectorCoord {
    unsigned mn_index;
    unsigned vector_index;
  };

  GEMMD_HOST_DEVICE VectorCoord GetVectorCoord(unsigned thread_index) const {
    const unsigned group_index = thread_index / mn_group_size;
    return {group_index / vector_count * mn_group_size +
                thread_index % mn_group_size,
            group_index % vector_count};
  }
};

struct PackParams {
  // The input is `source`, unless `grouped_a` or `grouped_b` is set.
  Operand source;
  GroupedProblemTable grouped_a;
  const Operand* grouped_b;
  int matrix_mn_extent;  // Of each matrix of `source` or `grouped_b`.
  int mn_extent;
  int k;
  PackThreadMap thread_map;
  std::byte* destination;
  int64_t stride_bytes;
  KernelTimestamps* timestamps;
};

const void* GetPackKernel(DType dtype, PackMode pack_mode);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PACK_PACK_H_
