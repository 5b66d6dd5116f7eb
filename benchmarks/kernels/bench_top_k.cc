// Benchmarks a query-by-table GEMM with and without top-k on the GPU.
// top_k_torch.py runs this program and appends PyTorch's times.

#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_format.h"
#include "benchmarks/kernels/baseline_comparison.h"
#include "benchmarks/kernels/cuda_graph_timer.h"
#include "common/base/status_macros.h"
#include "kernels/cuda/runtime/cuda_api.h"
#include "kernels/subproblem.h"
#include "tests/kernels/harness/reference.h"

namespace gemmd::bench {
namespace {

constexpr int64_t kEmbeddingDimension = 768;

// Verifies the last row's top-k output against a full sort of its scores.
absl::Status VerifyLastRow(Stream& stream,
                           const AccumulationOrder& accumulation_order,
                           const Problem& top_k_problem, int64_t n) {
  GEMMD_ASSIGN_OR_RETURN(const Buffer scores,
                         cuda::AllocateBuffer(MemorySpace::kHost,
                                              n * GetElementSize(DType::kF32)));
  const Problem last_row_problem = SliceRows(
      top_k_problem, accumulation_order.dtype, {top_k_problem.m - 1, 1});
  const Problem full_problem = {.m = 1,
                                .a = last_row_problem.a,
                                .b = last_row_problem.b,
                                .epilogue = {.d = {scores.get(), n}}};
  GEMMD_RETURN_IF_ERROR(
      stream.LaunchGemm({accumulation_order, n, {&full_problem, 1}}));
  GEMMD_RETURN_IF_ERROR(stream.Synchronize().status());
  return harness::VerifyTopKOutput(last_row_problem, n,
                                   full_problem.epilogue.d);
}

absl::Status BenchmarkTopK(const CudaGraphTimer& timer,
                           const BenchmarkOperands& operands, int top_k_count) {
  const Shape& shape = operands.shape();
  const AccumulationOrder accumulation_order = GetAccumulationOrder(shape);
  GEMMD_ASSIGN_OR_RETURN(const CapturedGraph gemm_graph,
                         timer.CaptureAndVerifyGraph(
                             operands, accumulation_order, [&](int copy_index) {
                               return operands.LaunchGemm(accumulation_order,
                                                          copy_index);
                             }));

  // The outputs are in pinned memory, as in the daemon.
  const int64_t output_bytes = shape.m * top_k_count * 4;
  GEMMD_ASSIGN_OR_RETURN(
      const Buffer results,
      cuda::AllocateBuffer(MemorySpace::kHost, 2 * output_bytes));
  Problem problem = operands.GetProblem(0);
  problem.epilogue.d = {results.get(), top_k_count, DType::kF32};
  problem.top_k = {top_k_count,
                   reinterpret_cast<int32_t*>(&results[output_bytes])};
  // Top-k may synchronize with the GPU, which graph capture does not allow, so
  // its time includes the host's launch overhead.
  const auto time_top_k = [&] {
    return timer.MeasureMicroseconds([&] {
      return timer.stream().LaunchGemm(
          {accumulation_order, shape.n, {&problem, 1}});
    });
  };
  GEMMD_ASSIGN_OR_RETURN(const GemmTiming timing,
                         MeasureInterleaved(time_top_k, [&] {
                           return timer.TimeGraphReplay(gemm_graph);
                         }));
  GEMMD_RETURN_IF_ERROR(
      VerifyLastRow(timer.stream(), accumulation_order, problem, shape.n));
  absl::PrintF("%d,%d,%d,%d,%.1f,%.1f\n", shape.m, shape.n, shape.k,
               top_k_count, timing.baseline_us, timing.gemmd_us);
  return absl::OkStatus();
}

absl::Status RunBenchmark(int64_t table_row_count) {
  GEMMD_ASSIGN_OR_RETURN(const CudaGraphTimer timer,
                         CudaGraphTimer::Create(cuda::Mainloop::kFastest));
  absl::PrintF("queries,table_rows,dimensions,k,product_us,top_k_us\n");
  for (const int64_t query_count : {1, 64, 1024}) {
    GEMMD_ASSIGN_OR_RETURN(const BenchmarkOperands operands,
                           timer.CreateOperands({.m = query_count,
                                                 .n = table_row_count,
                                                 .k = kEmbeddingDimension,
                                                 .trans_b = true,
                                                 .is_resident = true}));
    for (const int top_k_count : {10, 100}) {
      GEMMD_RETURN_IF_ERROR(BenchmarkTopK(timer, operands, top_k_count));
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gemmd::bench

// NOLINTNEXTLINE(bugprone-exception-escape): only invalid options throw.
int main(int argc, char** argv) {
  int64_t table_row_count = 1'000'000;
  CLI::App app("Benchmarks a GEMM with and without top-k on the GPU.");
  app.add_option("--table-rows", table_row_count)
      ->check(CLI::Range(100, 1 << 30));
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = gemmd::bench::RunBenchmark(table_row_count);
  if (!status.ok()) {
    absl::FPrintF(stderr, "bench_top_k: %s\n", status.message());
  }
  return status.ok() ? 0 : 1;
}
