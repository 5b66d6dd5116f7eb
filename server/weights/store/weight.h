// The identity of a weight, and the operand roles that it can have.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_H_
#define GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_H_

#include <cstdint>
#include <string>

#include "common/tensor/tensor.h"

namespace gemmd {

struct WeightInfo {
  std::string name;
  std::string version;  // Hexadecimal hash of the spec and the elements.
  TensorSpec spec;      // As given to the put.
};

// The operand role of a weight in a call, which determines its device layout. A
// vector used as B has n = 1, whether or not it is transposed.
enum class WeightUse : uint8_t {
  kB,                // [..., k, n], packed.
  kTransposedB,      // [..., n, k], packed.
  kEpilogueOperand,  // A bias or scales, not packed.
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_H_
