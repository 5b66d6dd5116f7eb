// The daemon's Prometheus metrics. No label value comes from a client.

#ifndef GEMMD_SERVER_TELEMETRY_METRICS_H_
#define GEMMD_SERVER_TELEMETRY_METRICS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "kernels/backend.h"

namespace prometheus {
class Collectable;
}

namespace gemmd {

struct BatchRecord {
  DType dtype = DType::kF32;
  double flops = 0;
  absl::Duration duration;                  // On the stream, with copies.
  std::vector<absl::Duration> queue_times;  // One for each job.
};

// One matmul call, of any service.
struct CallRecord {
  absl::StatusCode code = absl::StatusCode::kOk;
  absl::Duration duration;
  int64_t received_bytes = 0;
  int64_t sent_bytes = 0;
};

// Thread-safe. Calls are recorded in groups to amortize locking.
class Metrics {
 public:
  using RpcRecorder = std::function<void(absl::StatusCode, absl::Duration)>;

  Metrics();
  ~Metrics();

  void RecordBatch(const BatchRecord& batch,
                   absl::Span<const KernelTime> kernels);
  void RecordKernels(absl::Span<const KernelTime> kernels);
  void RecordCalls(absl::Span<const CallRecord> calls);
  void RecordChunk(int64_t bytes);  // Of an inline operand.

  // Returns the recorder for RPCs of `method`, which must not outlive this
  // object.
  RpcRecorder AddMethod(absl::string_view method);

  std::shared_ptr<prometheus::Collectable> collectable() const;

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_TELEMETRY_METRICS_H_
