// The options of a matmul, which computes
//   D = activation(alpha * op(A) * op(B) + beta * C + bias).

#ifndef GEMMD_COMMON_TENSOR_OPTIONS_H_
#define GEMMD_COMMON_TENSOR_OPTIONS_H_

#include <cstdint>
#include <optional>

#include "common/tensor/dtype.h"

namespace gemmd {

enum class Activation : uint8_t { kNone, kRelu, kGelu, kGeluTanh, kSilu };

// The multiplication precision for f32 inputs.
enum class Precision : uint8_t { kFull, kTF32 };

inline constexpr int64_t kMaxDimension = (int64_t{1} << 31) - 1;  // m and n.
inline constexpr int64_t kMaxK = int64_t{1} << 24;
inline constexpr int kMaxSplitK = 1024;
inline constexpr int kMaxTopK = 1024;

struct MatmulOptions {
  bool trans_a = false;
  bool trans_b = false;
  double alpha = 1;
  std::optional<double> beta;  // Required if C is present.
  Activation activation = Activation::kNone;
  std::optional<DType> out_dtype;
  Precision precision = Precision::kFull;
  int split_k = 0;           // Split-K partition count; 0 is automatic.
  bool round_a = false;      // Round an f32 A to B's type on the server.
  std::optional<int> top_k;  // Return only each row's largest values.
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_TENSOR_OPTIONS_H_
