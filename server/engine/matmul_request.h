// A matmul and its result, independent of the protocol that carries them.

#ifndef GEMMD_SERVER_ENGINE_MATMUL_REQUEST_H_
#define GEMMD_SERVER_ENGINE_MATMUL_REQUEST_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>

#include "absl/time/time.h"
#include "common/base/clock.h"
#include "common/tensor/operands.h"
#include "common/tensor/options.h"
#include "common/tensor/tensor.h"
#include "kernels/subproblem.h"
#include "server/engine/buffers.h"
#include "server/engine/upload.h"

namespace gemmd {

// A tensor that the request carries. `buffer` has GetByteCount(spec) bytes.
struct InlineTensor {
  TensorSpec spec;
  InputBuffer buffer;
};

// The fields are those of WeightQuery.
struct WeightReference {
  std::string name;
  std::string version;
  std::string seen_version;
};

// Absent by default. Each input has its own dtype.
using Input =
    std::variant<std::monostate, InlineTensor, WeightReference, UploadPtr>;

struct MatmulRequest {
  // Returns null unless the input holds a `Kind`.
  template <typename Kind>
  const Kind* GetInput(OperandId id) const {
    return std::get_if<Kind>(&inputs[id]);
  }

  OperandArray<Input> inputs;  // A and C are inline.
  MatmulOptions options;
  std::optional<Range> b_matrices;  // A batch range of a B that is a weight.
  int64_t max_result_bytes = std::numeric_limits<int64_t>::max();
  TimePoint deadline = TimePoint::Max();
};

struct MatmulResult {
  TensorSpec spec;
  OutputBuffer d;
  std::optional<OutputBuffer> indices;  // With top_k: int32, with D's dims.

  // Null for an operand that is not a weight. Valid during SendResponses().
  OperandArray<const std::string*> weight_versions;

  absl::Duration queue_time;
  absl::Duration device_time;
  int batch_size = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_ENGINE_MATMUL_REQUEST_H_
