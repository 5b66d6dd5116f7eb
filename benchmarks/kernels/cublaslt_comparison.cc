#include <limits>
#include <utility>

#include "absl/strings/str_format.h"
#include "benchmarks/kernels/baseline_comparison.h"
#include "benchmarks/kernels/cublaslt_gemm.h"
#include "benchmarks/kernels/cuda_graph_timer.h"
#include "common/base/status_macros.h"

namespace gemmd::bench {
namespace {

class CublasLtComparison final : public BaselineComparison {
 public:
  explicit CublasLtComparison(CudaGraphTimer timer)
      : timer_(std::move(timer)) {}

  absl::StatusOr<GemmTiming> MeasureShape(const Shape& shape) override {
    GEMMD_ASSIGN_OR_RETURN(const BenchmarkOperands operands,
                           timer_.CreateOperands(shape));
    GEMMD_ASSIGN_OR_RETURN(const CublasLtGemm cublas_gemm,
                           CublasLtGemm::Create(shape));
    GEMMD_ASSIGN_OR_RETURN(const CapturedGraph baseline_graph,
                           CaptureFastestAlgorithm(operands, cublas_gemm));
    const AccumulationOrder accumulation_order = GetAccumulationOrder(shape);
    GEMMD_ASSIGN_OR_RETURN(
        const CapturedGraph gemmd_graph,
        timer_.CaptureAndVerifyGraph(
            operands, accumulation_order, [&](int copy_index) {
              return operands.LaunchGemm(accumulation_order, copy_index);
            }));
    GEMMD_ASSIGN_OR_RETURN(
        GemmTiming timing,
        MeasureInterleaved(
            [&] { return timer_.TimeGraphReplay(gemmd_graph); },
            [&] { return timer_.TimeGraphReplay(baseline_graph); }));
    timing.roofline_us = timer_.GetRooflineMicroseconds(shape);
    return timing;
  }

 private:
  // Returns the graph of the fastest algorithm. Logs and skips any that fails.
  absl::StatusOr<CapturedGraph> CaptureFastestAlgorithm(
      const BenchmarkOperands& operands,
      const CublasLtGemm& cublas_gemm) const {
    absl::StatusOr<CapturedGraph> best_graph =
        absl::NotFoundError("cuBLASLt has no algorithm");
    double best_us = std::numeric_limits<double>::infinity();
    for (const cublasLtMatmulAlgo_t& algorithm : cublas_gemm.algorithms()) {
      absl::StatusOr<CapturedGraph> graph = timer_.CaptureAndVerifyGraph(
          operands, std::nullopt, [&](int copy_index) {
            return cublas_gemm.LaunchGemm(
                algorithm, {operands.a(), operands.b(copy_index), operands.d()},
                timer_.stream().handle());
          });
      if (!graph.ok()) {
        absl::FPrintF(stderr, "%s: skipped a cuBLASLt algorithm: %s\n",
                      operands.shape().csv_row, graph.status().message());
        continue;
      }
      GEMMD_ASSIGN_OR_RETURN(const double first_us,
                             timer_.TimeGraphReplay(*graph));
      GEMMD_ASSIGN_OR_RETURN(const double second_us,
                             timer_.TimeGraphReplay(*graph));
      if (const double duration_us = std::min(first_us, second_us);
          duration_us < best_us) {
        best_us = duration_us;
        best_graph = std::move(graph);
      }
    }
    return best_graph;
  }

  CudaGraphTimer timer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BaselineComparison>> CreateCublasLtComparison(
    cuda::Mainloop mainloop) {
  GEMMD_ASSIGN_OR_RETURN(CudaGraphTimer timer,
                         CudaGraphTimer::Create(mainloop));
  absl::FPrintF(stderr, "baseline: cuBLASLt %d on %s\n", cublasLtGetVersion(),
                timer.gpu().info.name);
  return std::make_unique<CublasLtComparison>(std::move(timer));
}

}  // namespace gemmd::bench
