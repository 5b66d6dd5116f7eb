#include "common/tensor/dtype.h"

namespace gemmd {

absl::string_view GetDTypeName(DType dtype) {
  switch (dtype) {
    case DType::kBF16:
      return "bf16";
    case DType::kF16:
      return "f16";
    case DType::kF32:
      return "f32";
    case DType::kF64:
      return "f64";
    case DType::kF8E4M3:
      return "fp8";
    case DType::kI8:
      return "int8";
    case DType::kI32:
      return "int32";
  }
  return {};
}

std::optional<DType> ParseDType(absl::string_view name) {
  for (const DType dtype : kDTypes) {
    if (GetDTypeName(dtype) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace gemmd
