// The safetensors format: a length, a JSON header, and the tensors' bytes.

#ifndef GEMMD_COMMON_FORMATS_SAFETENSORS_H_
#define GEMMD_COMMON_FORMATS_SAFETENSORS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/formats/stored_tensor.h"

namespace gemmd {

// The format's limit on the size of the JSON header.
inline constexpr int64_t kMaxJsonBytes = 100'000'000;

using Metadata = std::map<std::string, std::string>;

struct Safetensors {
  std::vector<StoredTensor> tensors;  // Sorted by offset.
  Metadata metadata;
};

// Returns whether `file_prefix` starts with a plausible safetensors header.
bool IsSafetensors(absl::string_view file_prefix);

// Parses the header of a file of `file_bytes` that starts with `file_prefix`.
//
// InvalidArgument: malformed or truncated.
absl::StatusOr<Safetensors> ParseSafetensors(absl::string_view file_prefix,
                                             int64_t file_bytes);

// Returns the bytes that precede the elements in a file of one tensor.
std::string MakeSafetensorsHeader(const std::string& name,
                                  const TensorSpec& spec,
                                  const Metadata& metadata = {});

// The "weight_map" of an index: a shard's file name by tensor name.
using ShardIndex = std::map<std::string, std::string>;

// Parses the text of a model.safetensors.index.json.
//
// InvalidArgument: malformed, or a shard is outside the index's directory.
absl::StatusOr<ShardIndex> ParseShardIndex(absl::string_view text);

}  // namespace gemmd

#endif  // GEMMD_COMMON_FORMATS_SAFETENSORS_H_
