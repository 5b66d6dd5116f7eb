// Benchmarks gemmd against a baseline library on one device.

#ifndef GEMMD_BENCHMARKS_KERNELS_BASELINE_COMPARISON_H_
#define GEMMD_BENCHMARKS_KERNELS_BASELINE_COMPARISON_H_

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "benchmarks/kernels/shape.h"
#include "kernels/cuda/backend.h"

namespace gemmd::bench {

// Microseconds per GEMM.
struct GemmTiming {
  double gemmd_us;
  double baseline_us;
  std::optional<double> roofline_us;  // From the device's peak rates, if known.
};

class BaselineComparison {
 public:
  virtual ~BaselineComparison() = default;

  // Fails if the output of gemmd or of the baseline is wrong.
  virtual absl::StatusOr<GemmTiming> MeasureShape(const Shape& shape) = 0;
};

std::unique_ptr<BaselineComparison> CreateOpenBlasComparison();
absl::StatusOr<std::unique_ptr<BaselineComparison>> CreateCublasLtComparison(
    cuda::Mainloop mainloop);

// Runs several GEMMs, and returns the mean microseconds per GEMM.
using TimedRun = std::function<absl::StatusOr<double>()>;

// Returns the median time of each. The order alternates between rounds, since
// the second of two runs finds the device warmed up.
absl::StatusOr<GemmTiming> MeasureInterleaved(const TimedRun& time_gemmd,
                                              const TimedRun& time_baseline);

inline AccumulationOrder GetAccumulationOrder(const Shape& shape,
                                              int split_k = 0) {
  return SelectAccumulationOrder(
      {shape.dtype, shape.precision, shape.n, shape.k, split_k});
}

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_KERNELS_BASELINE_COMPARISON_H_
