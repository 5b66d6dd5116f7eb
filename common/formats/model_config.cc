#include "common/formats/model_config.h"

#include <utility>

#include "absl/strings/str_replace.h"
#include "common/formats/json.h"
#include "common/formats/names.h"

namespace gemmd {
namespace {

// The keys under which multimodal models nest their language model's config.
constexpr const char* kLanguageModelKeys[] = {"text_config", "llm_config",
                                              "language_config"};

// Python's json module writes non-finite floats as bare words, which JSON
// forbids: Mamba-2 has "time_step_limit": [0.0, Infinity].
Json ParsePythonJson(absl::string_view text) {
  Json json = ParseJson(text);
  if (!json.is_discarded()) return json;
  return ParseJson(absl::StrReplaceAll(
      text, {{"-Infinity", "null"}, {"Infinity", "null"}, {"NaN", "null"}}));
}

// "compression_config" is the earlier name in compressed-tensors, and
// "quantization" is MLX's.
bool DeclaresQuantization(const std::string& key, const Json& value) {
  if (value.empty()) return false;  // Also true for null.
  if (key == "quantization_config") return true;
  return value.is_object() &&
         (key == "compression_config" || key == "quantization");
}

// Uses an explicit stack, because the nesting depth of `root` is unbounded.
void FindQuantizationKey(const Json& root, ModelConfig& config) {
  std::vector<const Json*> pending_values = {&root};
  while (!pending_values.empty()) {
    const Json& container = *pending_values.back();
    pending_values.pop_back();
    for (const auto& item : container.items()) {
      if (DeclaresQuantization(item.key(), item.value())) {
        config.quantization_key = item.key();
        config.quantization_method =
            GetString(GetMember(item.value(), "quant_method"));
        return;
      }
      if (item.value().is_structured()) pending_values.push_back(&item.value());
    }
  }
}

// Transformers applies a nested `true` even under a top-level `false`
// (LlavaConfig), so `true` takes precedence.
void MergeEmbeddingFields(const Json& section, ModelConfig& config) {
  if (const Json& type = GetMember(section, "model_type"); type.is_string()) {
    config.model_types.push_back(GetString(type));
  }
  if (const Json& is_tied = GetMember(section, "tie_word_embeddings");
      is_tied.is_boolean()) {
    config.tie_word_embeddings =
        is_tied.get<bool>() || config.tie_word_embeddings.value_or(false);
  }
  if (const Json& size = GetMember(section, "vocab_size");
      size.is_number_integer()) {
    config.vocab_size = size.get<int64_t>();
  }
}

}  // namespace

absl::StatusOr<ModelConfig> ParseModelConfig(absl::string_view text) {
  const Json json = ParsePythonJson(text);
  if (json.is_discarded()) {
    return absl::InvalidArgumentError(
        "it is not valid JSON, so quantization cannot be ruled out; save or "
        "download it again");
  }
  ModelConfig config;
  config.weights_file_name = GetString(GetMember(json, "transformers_weights"));
  if (!config.weights_file_name.empty() &&
      !IsFileName(config.weights_file_name)) {
    return absl::InvalidArgumentError(
        "transformers_weights is " + QuoteName(config.weights_file_name) +
        ", expected a file name in the same directory");
  }
  for (const Json& architecture : GetMember(json, "architectures")) {
    config.architectures.push_back(GetString(architecture));
  }
  MergeEmbeddingFields(json, config);
  for (const char* key : kLanguageModelKeys) {
    MergeEmbeddingFields(GetMember(json, key), config);
  }
  FindQuantizationKey(json, config);
  return config;
}

}  // namespace gemmd
