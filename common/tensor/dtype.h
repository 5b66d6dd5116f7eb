// The element types of tensors.

#ifndef GEMMD_COMMON_TENSOR_DTYPE_H_
#define GEMMD_COMMON_TENSOR_DTYPE_H_

#include <array>
#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace gemmd {

enum class DType : uint8_t { kBF16, kF16, kF32, kF64, kF8E4M3, kI8, kI32 };

inline constexpr std::array kDTypes = {
    DType::kBF16,   DType::kF16, DType::kF32, DType::kF64,
    DType::kF8E4M3, DType::kI8,  DType::kI32};

// Returns the size of one element in bytes.
constexpr int64_t GetElementSize(DType dtype) {
  switch (dtype) {
    case DType::kF8E4M3:
    case DType::kI8:
      return 1;
    case DType::kBF16:
    case DType::kF16:
      return 2;
    case DType::kF32:
    case DType::kI32:
      return 4;
    case DType::kF64:
      return 8;
  }
  return 0;
}

// Returns the name that flags, messages and metrics use, such as "bf16".
absl::string_view GetDTypeName(DType dtype);

// The inverse of GetDTypeName(). Returns nullopt for an unknown `name`.
std::optional<DType> ParseDType(absl::string_view name);

}  // namespace gemmd

#endif  // GEMMD_COMMON_TENSOR_DTYPE_H_
