// The state of one matmul, and the steps that a RequestPipeline applies to it.

#ifndef GEMMD_SERVER_ENGINE_MATMUL_TASK_H_
#define GEMMD_SERVER_ENGINE_MATMUL_TASK_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "common/tensor/operation.h"
#include "server/engine/engine.h"
#include "server/engine/matmul_request.h"
#include "server/engine/resolved_weights.h"
#include "server/scheduler/job_descriptor.h"

namespace gemmd {

// Call Validate(), StageInputs() and TakeResult() in that order. One thread at
// a time.
class MatmulTask {
 public:
  MatmulTask(const Engine& engine, MatmulRequest request);

  const MatmulRequest& request() const { return request_; }

  // The total size of the inline inputs, as received.
  int64_t GetPayloadBytes() const;

  void set_weights(ResolvedWeights weights) { weights_ = std::move(weights); }

  // Validates the operation and the limits, and sets staging_bytes().
  absl::Status Validate();

  // The staging memory for the inputs, D and the indices, in that order.
  int64_t staging_bytes() const { return staging_bytes_; }
  int64_t input_bytes() const { return input_bytes_; }
  int64_t GetResultBytes() const;

  // Copies the inline inputs to `reservation` at `offset`, releases their
  // buffers, and returns the device work.
  //
  // InvalidArgument: with `round_a`, a finite element of A overflows B's dtype.
  absl::StatusOr<JobDescriptor> StageInputs(ReservationPtr reservation,
                                            int64_t offset);

  // Passes the staging memory to the result of `job`, or releases it if `job`
  // has failed.
  absl::StatusOr<MatmulResult> TakeResult(const Job& job);

 private:
  absl::Status CheckLimits() const;
  int64_t GetStagedBytes(OperandId id) const;
  int64_t GetIndexBytes() const;
  TensorBinding BindWeight(OperandId id);
  absl::Status CopyInlineInput(OperandId id, const HostDeviceRange& range);
  absl::StatusOr<OutputBuffer> ExportOutputs(ReservationPtr reservation,
                                             ConnectionId connection) const;

  const Engine& engine_;
  MatmulRequest request_;
  ResolvedWeights weights_;

  // Set only with `b_matrices`: B restricted to that range.
  TensorSpec b_range_spec_;
  Operand b_range_operand_;

  Operation operation_;
  int64_t input_bytes_ = 0;
  int64_t staging_bytes_ = 0;
  ReservationPtr reservation_;
  HostDeviceRange outputs_;  // D, then the indices.
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_ENGINE_MATMUL_TASK_H_
