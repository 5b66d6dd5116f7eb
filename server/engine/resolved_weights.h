// The weights that one request refers to, pinned in the device cache.

#ifndef GEMMD_SERVER_ENGINE_RESOLVED_WEIGHTS_H_
#define GEMMD_SERVER_ENGINE_RESOLVED_WEIGHTS_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor/operation.h"
#include "server/engine/matmul_request.h"
#include "server/weights/weight_manager.h"

namespace gemmd {

// Null for each operand that is not a weight.
using ResolvedWeights = OperandArray<WeightHandle>;

// Returns the weights if all of them are resident. Does not block.
std::optional<ResolvedWeights> FindResidentWeights(const MatmulRequest& request,
                                                   WeightManager& weights);

// Loads the weights, unless their shapes make `request` invalid: a load can
// take seconds and evict other weights. Returns at once and does not retain
// `request` or its buffers. `callback` runs on another thread, and must not
// block.
void FetchWeights(
    const MatmulRequest& request, WeightManager& weights,
    std::function<void(absl::StatusOr<ResolvedWeights>)> callback);

// Returns the spec of the matrices in `range` of a batched B.
//
// InvalidArgument: `range` is empty or out of bounds.
absl::StatusOr<TensorSpec> GetBatchRangeSpec(const TensorSpec& b, Range range);

// Returns the specs of the inline and uploaded inputs, which `request` owns.
InputSpecs GetInputSpecs(const MatmulRequest& request);

}  // namespace gemmd

#endif  // GEMMD_SERVER_ENGINE_RESOLVED_WEIGHTS_H_
