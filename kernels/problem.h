// The input of a backend: a group of GEMM problems with equal n and k.

#ifndef GEMMD_KERNELS_PROBLEM_H_
#define GEMMD_KERNELS_PROBLEM_H_

#include <cstdint>

#include "absl/types/span.h"
#include "kernels/accumulation_order.h"
#include "kernels/epilogue.h"

namespace gemmd {

// The address space of a buffer. On the CPU backend, all are pageable memory.
enum class MemorySpace : uint8_t {
  kHost,      // Pinned memory. Kernels access it over PCIe, so read it once.
  kDevice,    // Device memory.
  kResident,  // Device memory that no enqueued operation writes.
};

// Maps (mn_index, k_index) to an element offset, where mn_index selects a row
// of op(A) or a column of op(B).
enum class Layout : uint8_t {
  kKMajor,   // mn_index * stride + k_index: A, or a transposed B.
  kMNMajor,  // k_index * stride + mn_index: a transposed A, or B.
  kPanels,  // Backend-specific, written by Stream::PackWeight(). The panel that
            // begins at mn_index starts at mn_index * stride.
};

// The number of op(B) columns in one panel.
inline constexpr int64_t kPanelWidth = 64;

// A or B. Requires only element alignment. Strides are in elements.
struct Operand {
  const void* data = nullptr;
  int64_t stride = 0;
  Layout layout = Layout::kKMajor;
  MemorySpace memory = MemorySpace::kDevice;
  int64_t batch_stride = 0;  // Between matrices of a batch; 0 broadcasts.

  bool operator==(const Operand&) const = default;
};

// Replaces each output row with its `count` largest values, in descending
// order. The values are written to the epilogue's D as f32 (f64 for f64
// inputs), and their column indices to `indices`, which has D's row stride.
// Ties resolve to the lower column index, and NaN ranks last.
struct TopKParams {
  int count = 0;  // At most n and kMaxTopK; 0 disables top-k.
  int32_t* indices = nullptr;
};

// One GEMM, or a strided batch of GEMMs. The epilogue addresses a batch as one
// matrix of batch_count * m rows.
struct Problem {
  int64_t m = 0;
  int64_t batch_count = 1;
  Operand a;
  Operand b;
  Epilogue epilogue;
  TopKParams top_k;
};

// Problems that are launched together (grouped GEMM). Adjacent problems with
// equal `b` are concatenated along M into one GEMM. Either all problems have
// top_k.count > 0, or none has.
struct ProblemGroup {
  AccumulationOrder accumulation_order;
  int64_t n = 0;
  absl::Span<const Problem> problems;
};

}  // namespace gemmd

#endif  // GEMMD_KERNELS_PROBLEM_H_
