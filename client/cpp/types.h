// The request and result types of Client. gemmd.proto documents the fields.

#ifndef GEMMD_CLIENT_CPP_TYPES_H_
#define GEMMD_CLIENT_CPP_TYPES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/time/time.h"
#include "common/tensor/options.h"
#include "common/tensor/tensor.h"

namespace gemmd::client {

struct WeightRef {
  std::string name;
  std::string version;  // A pinned version, or empty for the current one.
};

// Absent, an inline tensor, or a stored weight.
using Operand = std::variant<std::monostate, TensorView, WeightRef>;

// A caller-owned output buffer.
struct OutputView {
  TensorSpec spec;
  void* data = nullptr;
};

// D = activation(alpha * op(A) * op(B) + beta * C + bias). Referenced memory
// must stay valid until the call completes, and is not accessed after that.
struct MatmulRequest {
  TensorView a;
  Operand b;
  std::optional<TensorView> c;
  Operand bias;
  Operand scale_a;
  Operand scale_b;
  MatmulOptions options;

  // Receives D, and must have D's spec. It may alias C, but must not overlap
  // any other input. A failed call may have partially written it.
  std::optional<OutputView> out;
};

// Empty for an operand that was not a weight.
struct WeightVersions {
  std::string b;
  std::string bias;
  std::string scale_a;
  std::string scale_b;
};

struct MatmulResult {
  Tensor d;        // The scores with top_k. Empty if `out` is set.
  Tensor indices;  // With top_k.
  WeightVersions versions;

  // For a call that was split into chunks, the maximum over the chunks.
  absl::Duration queue_time;
  absl::Duration device_time;
  int batch_size = 0;
};

struct WeightInfo {
  std::string name;
  std::string version;
  TensorSpec spec;
};

struct Weight {
  WeightInfo info;
  Tensor tensor;
};

// What a put does if its name already has a different version.
enum class IfExists : uint8_t { kReplace, kFail };

enum class PruneMode : uint8_t { kDryRun, kRemove };

struct UnreferencedFile {
  std::string path;  // Relative to the weights directory.
  int64_t size_bytes = 0;
};

struct PruneResult {
  std::vector<UnreferencedFile> files;  // The first 30,000, sorted by path.
  int64_t file_count = 0;
  int64_t total_bytes = 0;
};

struct MemoryUse {
  int64_t used_bytes = 0;
  int64_t budget_bytes = 0;
};

struct DaemonStatus {
  std::string version;
  std::string device;
  std::map<std::string, std::string> libraries;
  std::map<std::string, int64_t> limits;
  std::map<std::string, MemoryUse> memory;
};

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_TYPES_H_
