// The GEMM of the baseline server: cuBLAS in a build with CUDA, and OpenBLAS
// otherwise. An error terminates the process.

#ifndef GEMMD_BENCHMARKS_SERVICE_BLAS_H_
#define GEMMD_BENCHMARKS_SERVICE_BLAS_H_

#include <memory>

#include "common/tensor/tensor.h"

namespace gemmd::bench {

// Returns a copy of the bf16 or f32 `matrix`, for use as the `resident_matrix`
// of RunBlasGemm().
std::shared_ptr<const void> MakeResidentMatrix(const TensorView& matrix);

// Writes A * B^T to `d`. Reads B from `resident_matrix`, or from `b` if that is
// null. Thread-safe.
void RunBlasGemm(const TensorView& a, const TensorView& b,
                 const void* resident_matrix, void* d);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_BLAS_H_
