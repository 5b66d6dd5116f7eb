// The operands and the grouped problems as the kernels address them.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_DEVICE_OPERAND_H_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_DEVICE_OPERAND_H_

#include <cstddef>
#include <cstdint>

#include "kernels/problem.h"

namespace gemmd::cuda {

// One problem of a grouped GEMM.
struct GroupedProblem {
  Epilogue epilogue;
  Operand a;
  int first_row;
  int b_batch_index;
};

// The problems of a grouped GEMM, in device memory. Null for any other GEMM.
struct GroupedProblemTable {
  const GroupedProblem* problems = nullptr;
  const int* problem_indices = nullptr;  // Index in `problems` of each row.
};

// A or B as a mainloop reads it. For the tensor core kernels, the address and
// the strides are multiples of 16 bytes.
struct DeviceOperand {
  const std::byte* data = nullptr;
  int64_t stride_bytes = 0;
  int64_t batch_stride_bytes = 0;  // 0 broadcasts one matrix.
  int mn_extent = 0;               // Per matrix: m for A, n for B.
  int batch_count = 1;
  Layout layout = Layout::kKMajor;
  bool is_resident = false;
};

// Whether `data` and both strides are multiples of 16 bytes.
inline bool IsAligned(const void* data, int64_t stride_bytes,
                      int64_t other_stride_bytes) {
  return (reinterpret_cast<intptr_t>(data) | stride_bytes |
          other_stride_bytes) %
             16 ==
         0;
}

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_DEVICE_OPERAND_H_
