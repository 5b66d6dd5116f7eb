// The input operands of
//   D = activation(alpha * scale_a * scale_b * op(A) * op(B) + beta * C +
//   bias).
// Every layer indexes its per-operand state by this one list.

#ifndef GEMMD_COMMON_TENSOR_OPERANDS_H_
#define GEMMD_COMMON_TENSOR_OPERANDS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace gemmd {

enum class OperandId : uint8_t {
  kA,
  kB,
  kC,       // Has the shape of the product.
  kBias,    // One value for each column.
  kScaleA,  // A scalar, or one value for each row of D.
  kScaleB,  // A scalar, or one value for each column.
};

inline constexpr size_t kOperandCount =
    std::to_underlying(OperandId::kScaleB) + 1;

// One T for each operand, in the order of OperandId.
template <typename T>
struct OperandArray {
  constexpr T& operator[](OperandId id) {
    return elements[std::to_underlying(id)];
  }
  constexpr const T& operator[](OperandId id) const {
    return elements[std::to_underlying(id)];
  }

  T elements[kOperandCount] = {};
};

inline constexpr auto kOperandIds = [] {
  std::array<OperandId, kOperandCount> ids = {};
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<OperandId>(i);
  return ids;
}();

// Returns the operand's field name in the API and in error messages.
constexpr const char* GetOperandName(OperandId id) {
  constexpr OperandArray<const char*> kNames = {"a",    "b",       "c",
                                                "bias", "scale_a", "scale_b"};
  return kNames[id];
}

}  // namespace gemmd

#endif  // GEMMD_COMMON_TENSOR_OPERANDS_H_
