#include "common/formats/quantization_detection.h"

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace gemmd {
namespace {

// Components of a dotted tensor name that only quantizers write.
constexpr absl::string_view kQuantizationComponents[] = {
    // GPTQ, AWQ and EXL2.
    "qweight", "qzeros", "q_weight",
    // fp8, compressed-tensors and ModelOpt.
    "weight_scale", "weight_scale_inv", "weight_packed", "weight_zero_point",
    // bitsandbytes.
    "SCB", "absmax", "quant_map", "quant_state",
    // HQQ, torchao, Mistral and ComfyUI.
    "W_q", "_weight_qdata", "qscale_weight", "scaled_fp8", "comfy_quant"};

// The suffixes of a tensor of quantized values and of its scales, after a
// common stem. Ordinary models use these scale names too, so the pair is
// required.
constexpr struct {
  absl::string_view values_suffix;
  absl::string_view scales_suffix;
} kSuffixPairs[] = {
    {"weight", "scale"},         // DeepSeek's native format.
    {"weight", "scales"},        // MLX.
    {"weight", "scale_weight"},  // ComfyUI.
    {"blocks", "scales"},        // MXFP4.
    {"_data", "_scale"},         // Quanto.
    {"", "_scale"},              // Fused experts, such as gate_up_proj_scale.
    {"", "_scales"},
    {"", "_scale_inv"},
};

bool HasQuantizationComponent(absl::string_view name) {
  return absl::c_any_of(absl::StrSplit(name, '.'), [](absl::string_view part) {
    return absl::c_linear_search(kQuantizationComponents, part);
  });
}

// The unsupported dtypes include U8, U32 and the other 8-bit and 4-bit floats.
bool CanHoldQuantizedValues(const StoredTensor& tensor) {
  const DType dtype = tensor.spec.dtype;
  return !tensor.unsupported_dtype.empty() || dtype == DType::kF8E4M3 ||
         dtype == DType::kI8 || dtype == DType::kI32;
}

bool IsEightBitMatrix(const StoredTensor& tensor) {
  if (tensor.spec.dims.size() < 2) return false;
  if (!tensor.unsupported_dtype.empty()) {
    return absl::StartsWith(tensor.unsupported_dtype, "F8");
  }
  return GetElementSize(tensor.spec.dtype) == 1;
}

// Returns the name up to and including its last dot.
absl::string_view GetModulePath(absl::string_view name) {
  return name.substr(0, name.rfind('.') + 1);
}

// A vector without a module path, such as "w_scale" beside "w", is loaded too,
// and the caller passes it as scale_b. A scalar is not loaded.
bool IsScaleOperand(const StoredTensor& tensor) {
  return GetModulePath(tensor.name).empty() && !tensor.spec.dims.empty() &&
         !absl::StrContains(tensor.name, "inv");
}

}  // namespace

std::optional<std::string> FindQuantizationTensor(
    absl::Span<const StoredTensor> tensors, ScaleOperands scale_operands) {
  // A single tensor has no companion; it may be a scale_b operand.
  if (tensors.size() < 2) return std::nullopt;
  absl::flat_hash_set<absl::string_view> scale_names;
  // By their module path, which may be the name of the tensor that they scale.
  absl::flat_hash_map<absl::string_view, absl::string_view> module_scales;
  for (const StoredTensor& tensor : tensors) {
    const absl::string_view name = tensor.name;
    if (HasQuantizationComponent(name)) return tensor.name;
    const absl::string_view module_path = GetModulePath(name);
    if (!absl::StrContains(name.substr(module_path.size()), "scale") ||
        (scale_operands == ScaleOperands::kAllow && IsScaleOperand(tensor))) {
      continue;
    }
    scale_names.insert(name);
    module_scales.emplace(module_path, name);
  }
  for (const StoredTensor& tensor : tensors) {
    if (!CanHoldQuantizedValues(tensor)) continue;
    for (const auto& [values_suffix, scales_suffix] : kSuffixPairs) {
      absl::string_view stem = tensor.name;
      if (!absl::ConsumeSuffix(&stem, values_suffix)) continue;
      std::string scales_name = absl::StrCat(stem, scales_suffix);
      if (scale_names.contains(scales_name)) return scales_name;
    }
    if (!IsEightBitMatrix(tensor)) continue;
    for (const std::string& module_path :
         {std::string(GetModulePath(tensor.name)), tensor.name + "."}) {
      const auto scale = module_scales.find(module_path);
      if (scale != module_scales.end() && scale->second != tensor.name) {
        return std::string(scale->second);
      }
    }
  }
  return std::nullopt;
}

std::optional<std::string> FindQuantizationMetadataKey(
    const Metadata& metadata) {
  for (const char* key : {"quantization_config", "_quantization_metadata",
                          "quantization_map_base64"}) {
    if (metadata.contains(key)) return key;
  }
  return std::nullopt;
}

}  // namespace gemmd
