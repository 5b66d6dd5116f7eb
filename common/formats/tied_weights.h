// Recovers the names that a checkpoint omits because they share their values
// with a stored tensor.

#ifndef GEMMD_COMMON_FORMATS_TIED_WEIGHTS_H_
#define GEMMD_COMMON_FORMATS_TIED_WEIGHTS_H_

#include <string>
#include <vector>

#include "absl/types/span.h"
#include "common/formats/model_config.h"
#include "common/formats/safetensors.h"
#include "common/formats/stored_tensor.h"

namespace gemmd {

struct TiedWeight {
  std::string name;      // No stored tensor has this name.
  StoredTensor source;   // The tensor that has its values.
  std::string evidence;  // The declaration of the tie, for the log.
};

// Returns the aliases that safetensors.torch.save_model() records in a file's
// `metadata`: entries that map an omitted name to one of the file's `tensors`.
std::vector<TiedWeight> FindMetadataTies(
    const Metadata& metadata, absl::Span<const StoredTensor> tensors);

// Returns the token embeddings and language model heads that save_pretrained()
// omits. `tensors` must be the complete checkpoint. Appends to `warnings` if
// `config` declares a tie whose source is missing or ambiguous.
std::vector<TiedWeight> FindConfigTies(const ModelConfig& config,
                                       absl::Span<const StoredTensor> tensors,
                                       std::vector<std::string>& warnings);

}  // namespace gemmd

#endif  // GEMMD_COMMON_FORMATS_TIED_WEIGHTS_H_
