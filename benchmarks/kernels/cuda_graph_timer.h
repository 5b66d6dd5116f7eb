// Times GEMMs by replaying CUDA graphs, which excludes the host's launch
// overhead for both gemmd and the baseline.

#ifndef GEMMD_BENCHMARKS_KERNELS_CUDA_GRAPH_TIMER_H_
#define GEMMD_BENCHMARKS_KERNELS_CUDA_GRAPH_TIMER_H_

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "benchmarks/kernels/benchmark_operands.h"
#include "kernels/cuda/gpu_stream.h"

namespace gemmd::bench {

// Consecutive GEMMs that cycle through the copies of B.
struct CapturedGraph {
  std::unique_ptr<CUgraphExec_st, cudaError_t (*)(cudaGraphExec_t)> executable{
      nullptr, cudaGraphExecDestroy};
  int gemm_count = 0;
};

class CudaGraphTimer {
 public:
  // If `planner` is null, kernel configurations are selected as in the daemon.
  static absl::StatusOr<CudaGraphTimer> Create(cuda::Mainloop mainloop,
                                               cuda::Planner planner = nullptr);

  const cuda::Gpu& gpu() const { return gpu_; }
  cuda::GpuStream& stream() const { return *stream_; }

  absl::StatusOr<BenchmarkOperands> CreateOperands(const Shape& shape) const;

  // Returns the lower bound on the time from the GPU's peak memory bandwidth
  // and tensor core throughput.
  double GetRooflineMicroseconds(const Shape& shape) const;

  // `launch_gemm(copy_index)` enqueues one GEMM. Replays the graph once and
  // verifies its output; see BenchmarkOperands::VerifyOutput().
  absl::StatusOr<CapturedGraph> CaptureAndVerifyGraph(
      const BenchmarkOperands& operands,
      const std::optional<AccumulationOrder>& accumulation_order,
      const std::function<absl::Status(int)>& launch_gemm) const;

  // Returns the GPU time of the work that `launch` enqueues.
  absl::StatusOr<double> MeasureMicroseconds(
      absl::FunctionRef<absl::Status()> launch) const;

  // Replays `graph`, and returns the mean microseconds per GEMM.
  absl::StatusOr<double> TimeGraphReplay(const CapturedGraph& graph) const;

 private:
  using Event = std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>;

  int GetDeviceAttribute(cudaDeviceAttr attribute) const;

  // Captures `launch(i)` for each i below `gemm_count`.
  absl::StatusOr<CapturedGraph> CaptureGraph(
      int gemm_count, const std::function<absl::Status(int)>& launch) const;

  cuda::Gpu gpu_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<cuda::GpuStream> stream_;
  Event start_event_{nullptr, cudaEventDestroy};
  Event end_event_{nullptr, cudaEventDestroy};
};

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_KERNELS_CUDA_GRAPH_TIMER_H_
