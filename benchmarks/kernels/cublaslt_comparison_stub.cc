// Replaces cublaslt_comparison.cc in a build without CUDA.

#include "benchmarks/kernels/baseline_comparison.h"

namespace gemmd::bench {

absl::StatusOr<std::unique_ptr<BaselineComparison>> CreateCublasLtComparison(
    cuda::Mainloop mainloop) {
  return cuda::OpenBackend(0, mainloop).status();
}

}  // namespace gemmd::bench
