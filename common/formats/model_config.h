// The fields of a Hugging Face config.json that affect which weights a
// checkpoint defines.

#ifndef GEMMD_COMMON_FORMATS_MODEL_CONFIG_H_
#define GEMMD_COMMON_FORMATS_MODEL_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gemmd {

struct ModelConfig {
  // The top-level "model_type", then that of a nested language model.
  std::vector<std::string> model_types;
  std::vector<std::string> architectures;

  // True if it is true at the top level or in the nested language model;
  // nullopt if neither specifies it.
  std::optional<bool> tie_word_embeddings;
  std::optional<int64_t> vocab_size;  // The nested language model's, if any.

  // "transformers_weights": the file or index that replaces the default ones.
  std::string weights_file_name;

  // The key, at any depth, that declares quantization, and its "quant_method".
  // Both are empty if there is none.
  std::string quantization_key;
  std::string quantization_method;
};

// Fields of an unexpected JSON type are treated as absent.
//
// InvalidArgument: `text` is not JSON, or "transformers_weights" is not a file
//                  name.
absl::StatusOr<ModelConfig> ParseModelConfig(absl::string_view text);

}  // namespace gemmd

#endif  // GEMMD_COMMON_FORMATS_MODEL_CONFIG_H_
