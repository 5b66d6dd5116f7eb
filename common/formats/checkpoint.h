// The checkpoint reader of `gemmd --load` and `gemmctl weights put`.

#ifndef GEMMD_COMMON_FORMATS_CHECKPOINT_H_
#define GEMMD_COMMON_FORMATS_CHECKPOINT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/stored_tensor.h"
#include "common/formats/tied_weights.h"

namespace gemmd {

// A scalar, or a tensor of an unsupported dtype.
struct SkippedTensor {
  std::string name;
  std::string reason;
};

// Names are unique across `tensors`, `tied_weights` and `skipped_tensors`.
struct Checkpoint {
  std::vector<StoredTensor> tensors;     // Sorted by file, then by offset.
  std::vector<TiedWeight> tied_weights;  // Each source is in `tensors`.
  std::vector<SkippedTensor> skipped_tensors;
  std::vector<std::string> warnings;  // For the user; names are escaped.
};

// Reads the headers of a .npy or .safetensors file, of the shards of an index,
// or of a directory, and the config.json beside them. Reads no tensor data.
//
// A directory resolves as in Transformers: to config.json's
// "transformers_weights", model.safetensors, or model.safetensors.index.json,
// in that order. Failing those, it resolves to its only index, or to all of its
// .safetensors files.
//
// InvalidArgument: a file is malformed, or an index contradicts its shards.
// Unimplemented:   the checkpoint is quantized; the message names the evidence.
absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& path);

}  // namespace gemmd

#endif  // GEMMD_COMMON_FORMATS_CHECKPOINT_H_
