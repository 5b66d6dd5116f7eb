// The interface between the daemon and a compute device. The CUDA backend, the
// CPU backend and the tests' fault-injecting backend implement it.
//
// Status codes of every method:
//   ResourceExhausted: out of memory; only this call failed.
//   Unavailable:       the device is lost, and every later call will fail.

#ifndef GEMMD_KERNELS_BACKEND_H_
#define GEMMD_KERNELS_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "kernels/problem.h"

namespace gemmd {

// Uninitialized memory, aligned to 256 bytes. Must not outlive its Backend.
using Buffer = std::unique_ptr<std::byte[], void (*)(std::byte*)>;

enum class KernelStage : uint8_t { kPack, kGemm, kReduce, kTopK };

absl::string_view GetStageName(KernelStage stage);

// The duration of one kernel launch, measured on the device.
struct KernelTime {
  KernelStage stage;
  absl::string_view kernel;  // Low-cardinality name with static storage.
  DType dtype;
  absl::Duration duration;
};

// A copy between any two memory spaces.
struct Transfer {
  void* destination = nullptr;
  const void* source = nullptr;
  int64_t bytes = 0;
};

// The element type and extents of a B operand: op(B) is k x n.
struct WeightShape {
  DType dtype = DType::kF32;
  int64_t n = 0;
  int64_t k = 0;
};

// The layout of a prepacked B, which a backend reads without packing it again.
// Column j of op(B) starts at element j * stride when j is a multiple of
// kPanelWidth, so a weight can be packed in separate ranges of whole panels.
struct PackedLayout {
  Layout layout = Layout::kKMajor;
  int64_t stride = 0;  // Does not depend on n.
  int64_t bytes = 0;
};

// An in-order queue of device operations with a private workspace. Calls may be
// asynchronous: the buffers that they reference must stay valid until
// Synchronize() returns, but the argument structs need not. No call allocates
// device or pinned memory. Not thread-safe; different streams run concurrently.
class Stream {
 public:
  virtual ~Stream() = default;

  // Also accepts pageable host memory, at lower bandwidth.
  virtual absl::Status CopyMemory(const Transfer& transfer) = 0;

  // Writes the matrix `b` in its PackedLayout to the device address
  // `destination`.
  virtual absl::Status PackWeight(const WeightShape& shape, const Operand& b,
                                  void* destination) = 0;

  // Computes D for each problem of `group`. A group that exceeds the workspace
  // is split into subproblems. Every pointer, including D, may be a host or a
  // device address; large operands are faster in device memory.
  virtual absl::Status LaunchGemm(const ProblemGroup& group) = 0;

  // Blocks until all enqueued operations have completed. Returns the durations
  // of the kernels launched since the previous call.
  virtual absl::StatusOr<std::vector<KernelTime>> Synchronize() = 0;
};

struct DeviceInfo {
  std::string id;            // "cpu" or "cuda:0".
  std::string name;          // Such as "NVIDIA H100 80GB HBM3".
  int64_t free_bytes = 0;    // Free device memory when the backend was opened.
  bool is_discrete = false;  // Device memory is separate from host memory.
};

// Fits one row of op(A) and one column of op(B) at k = kMaxK, for any dtype.
inline constexpr int64_t kDefaultWorkspaceBytes = int64_t{320} << 20;

// One device. Thread-safe; must outlive its streams and buffers.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const DeviceInfo& info() const = 0;

  // Slow, and may stall every stream: do not call it on the request path.
  virtual absl::StatusOr<Buffer> AllocateMemory(MemorySpace memory_space,
                                                int64_t bytes) = 0;

  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      int64_t workspace_bytes) = 0;

  // Returns a stream whose kernels are scheduled before those of other streams,
  // if the device supports stream priorities.
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateHighPriorityStream(
      int64_t workspace_bytes) {
    return CreateStream(workspace_bytes);
  }

  virtual PackedLayout GetPackedLayout(const WeightShape& shape) const = 0;
};

}  // namespace gemmd

#endif  // GEMMD_KERNELS_BACKEND_H_
