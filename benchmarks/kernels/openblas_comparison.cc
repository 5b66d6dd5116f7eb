#include <cblas.h>

#include <chrono>
#include <thread>

#include "absl/strings/str_format.h"
#include "benchmarks/kernels/baseline_comparison.h"
#include "benchmarks/kernels/benchmark_operands.h"
#include "common/base/status_macros.h"
#include "kernels/cpu/backend.h"

namespace gemmd::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kCacheBytes = int64_t{128} << 20;
constexpr std::chrono::milliseconds kMeasurementDuration(60);

// OpenBLAS's threads spin after a call, and would compete with gemmd's threads
// for the cores until this delay has passed.
constexpr std::chrono::milliseconds kCooldownDuration(150);

// Uses gemv for m = 1, where it is faster than gemm.
template <typename T>
void RunOpenBlasGemm(const BenchmarkOperands& operands, int copy_index,
                     auto gemm, auto gemv) {
  const Shape& shape = operands.shape();
  const auto m = static_cast<int>(shape.m);
  const auto n = static_cast<int>(shape.n);
  const auto k = static_cast<int>(shape.k);
  const int ldb = shape.trans_b ? k : n;
  for (int64_t i = 0; i < shape.batch_count; ++i) {
    const T* a = reinterpret_cast<const T*>(operands.a()) + i * m * k;
    const T* b = reinterpret_cast<const T*>(operands.b(copy_index)) + i * n * k;
    T* d = reinterpret_cast<T*>(operands.d()) + i * m * n;
    if (m == 1) {
      gemv(CblasRowMajor, shape.trans_b ? CblasNoTrans : CblasTrans,
           shape.trans_b ? n : k, ldb, 1, b, ldb, a, 1, 0, d, 1);
    } else {
      gemm(CblasRowMajor, shape.trans_a ? CblasTrans : CblasNoTrans,
           shape.trans_b ? CblasTrans : CblasNoTrans, m, n, k, 1, a,
           shape.trans_a ? m : k, b, ldb, 0, d, n);
    }
  }
}

// Returns the mean microseconds per call of `run_gemm(copy_index)`, after one
// warm-up call that wakes the threads.
absl::StatusOr<double> MeasureGemm(
    const BenchmarkOperands& operands,
    const std::optional<AccumulationOrder>& accumulation_order,
    const std::function<absl::Status(int)>& run_gemm) {
  std::this_thread::sleep_for(kCooldownDuration);
  GEMMD_RETURN_IF_ERROR(run_gemm(0));
  GEMMD_RETURN_IF_ERROR(operands.ClearSampledOutput());
  const Clock::time_point start_time = Clock::now();
  std::chrono::duration<double, std::micro> elapsed{};
  int call_count = 0;
  for (; elapsed < kMeasurementDuration; elapsed = Clock::now() - start_time) {
    GEMMD_RETURN_IF_ERROR(run_gemm(++call_count % operands.copy_count()));
  }
  GEMMD_RETURN_IF_ERROR(operands.VerifyOutput(
      accumulation_order, call_count % operands.copy_count()));
  return elapsed.count() / call_count;
}

class OpenBlasComparison final : public BaselineComparison {
 public:
  absl::StatusOr<GemmTiming> MeasureShape(const Shape& shape) override {
    if (GetElementSize(shape.dtype) < 4 ||
        shape.precision != Precision::kFull) {
      return absl::UnimplementedError(
          "OpenBLAS supports only the dtypes f32 and f64");
    }
    GEMMD_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream,
                           backend_->CreateStream(kDefaultWorkspaceBytes));
    GEMMD_ASSIGN_OR_RETURN(
        const BenchmarkOperands operands,
        BenchmarkOperands::Create(shape, *backend_, *stream, kCacheBytes));
    const AccumulationOrder accumulation_order = GetAccumulationOrder(shape);
    const auto run_gemmd = [&](int copy_index) {
      GEMMD_RETURN_IF_ERROR(
          operands.LaunchGemm(accumulation_order, copy_index));
      return stream->Synchronize().status();
    };
    const auto run_baseline = [&](int copy_index) {
      if (shape.dtype == DType::kF32) {
        RunOpenBlasGemm<float>(operands, copy_index, cblas_sgemm, cblas_sgemv);
      } else {
        RunOpenBlasGemm<double>(operands, copy_index, cblas_dgemm, cblas_dgemv);
      }
      return absl::OkStatus();
    };
    return MeasureInterleaved(
        [&] { return MeasureGemm(operands, accumulation_order, run_gemmd); },
        [&] { return MeasureGemm(operands, std::nullopt, run_baseline); });
  }

 private:
  std::unique_ptr<Backend> backend_ = cpu::OpenBackend();
};

}  // namespace

std::unique_ptr<BaselineComparison> CreateOpenBlasComparison() {
  absl::FPrintF(stderr, "baseline: OpenBLAS, %s kernel, %d threads\n",
                openblas_get_corename(), openblas_get_num_threads());
  return std::make_unique<OpenBlasComparison>();
}

}  // namespace gemmd::bench
