// The input is a config.json, followed by one tensor name per line.

#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"
#include "common/formats/model_config.h"
#include "common/formats/names.h"
#include "common/formats/quantization_detection.h"
#include "common/formats/tied_weights.h"
#include "tests/fuzz/require.h"

namespace gemmd {

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::vector<std::string> lines =
      absl::StrSplit(absl::string_view(data, size), '\n');
  const absl::StatusOr<ModelConfig> config = ParseModelConfig(lines.at(0));
  if (!config.ok()) return 0;
  Require(config->weights_file_name.empty() ||
              IsFileName(config->weights_file_name),
          "transformers_weights is in the checkpoint's directory");

  std::vector<StoredTensor> tensors;
  for (size_t i = 1; i < lines.size(); ++i) {
    tensors.push_back({.name = lines[i], .spec = {DType::kF8E4M3, {8, 8}}});
  }
  const auto is_stored = [&](const std::string& name) {
    return absl::c_any_of(tensors, [&](const StoredTensor& tensor) {
      return tensor.name == name;
    });
  };
  const auto quantization_tensor =
      FindQuantizationTensor(tensors, ScaleOperands::kAllow);
  Require(!quantization_tensor || is_stored(*quantization_tensor),
          "the evidence of quantization is a stored tensor");
  std::vector<std::string> warnings;
  for (const TiedWeight& tie : FindConfigTies(*config, tensors, warnings)) {
    Require(!is_stored(tie.name) && is_stored(tie.source.name),
            "a tie maps an omitted name to a stored tensor");
  }
  return 0;
}

}  // namespace gemmd
