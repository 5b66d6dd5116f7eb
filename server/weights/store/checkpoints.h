// The read-only weights of --load, which are served from the checkpoint files.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_CHECKPOINTS_H_
#define GEMMD_SERVER_WEIGHTS_STORE_CHECKPOINTS_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/weights/store/weight_file.h"

namespace gemmd {

using LoadedWeights = absl::flat_hash_map<std::string, WeightFile>;  // By name.

// Reads each "[PREFIX=]PATH" of `sources` and hashes its tensors to compute the
// versions. Logs every skipped tensor and every tied weight. A tied weight has
// the file range and version of its source, and never replaces a stored tensor.
//
// InvalidArgument: a source is malformed or has no loadable tensor, or two
//                  tensors have the same weight name.
// Unimplemented:   a source is quantized.
absl::StatusOr<LoadedWeights> ReadCheckpoints(
    const std::vector<std::string>& sources);

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_CHECKPOINTS_H_
