// Detects quantized checkpoints, whose stored values differ from the weights by
// scales, zero points or bit packing.

#ifndef GEMMD_COMMON_FORMATS_QUANTIZATION_DETECTION_H_
#define GEMMD_COMMON_FORMATS_QUANTIZATION_DETECTION_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "common/formats/safetensors.h"
#include "common/formats/stored_tensor.h"

namespace gemmd {

// The files that GPTQ, AWQ, ModelOpt and Quanto write beside the shards.
inline constexpr const char* kQuantizationFileNames[] = {
    "quantize_config.json", "quant_config.json", "hf_quant_config.json",
    "quantization_config.json", "quantization_map.json"};

// Whether a top-level vector beside an 8-bit tensor may be its scale_b operand.
// That requires the 8-bit tensor to keep its dtype.
enum class ScaleOperands : uint8_t { kAllow, kReject };

// Returns the name of a tensor that shows that `tensors` are quantized, or
// nullopt. An fp8 or int8 tensor without a companion tensor is not quantized in
// this sense, and neither is an ordinary parameter called "scale".
std::optional<std::string> FindQuantizationTensor(
    absl::Span<const StoredTensor> tensors, ScaleOperands scale_operands);

// Returns the key of a safetensors header's metadata that declares
// quantization, or nullopt.
std::optional<std::string> FindQuantizationMetadataKey(
    const Metadata& metadata);

}  // namespace gemmd

#endif  // GEMMD_COMMON_FORMATS_QUANTIZATION_DETECTION_H_
