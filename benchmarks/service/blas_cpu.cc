#include <cblas.h>

#include <mutex>
#include <vector>

#include "benchmarks/service/blas.h"
#include "common/tensor/convert.h"

namespace gemmd::bench {
namespace {

std::vector<float> ConvertToF32(const TensorView& matrix) {
  std::vector<float> f32_values(GetElementCount(matrix.spec.dims));
  ConvertTensor(matrix, DType::kF32, f32_values.data());
  return f32_values;
}

}  // namespace

std::shared_ptr<const void> MakeResidentMatrix(const TensorView& matrix) {
  const auto f32_values =
      std::make_shared<std::vector<float>>(ConvertToF32(matrix));
  return {f32_values, f32_values->data()};
}

void RunBlasGemm(const TensorView& a, const TensorView& b,
                 const void* resident_matrix, void* d) {
  const auto m = static_cast<int>(a.spec.dims[0]);
  const auto n = static_cast<int>(b.spec.dims[0]);
  const auto k = static_cast<int>(b.spec.dims[1]);
  const auto inline_b =
      resident_matrix == nullptr ? MakeResidentMatrix(b) : nullptr;
  const auto* f32_b =
      static_cast<const float*>(inline_b ? inline_b.get() : resident_matrix);
  std::vector<float> f32_d(int64_t{m} * n);
  const std::vector<float> f32_a = ConvertToF32(a);
  // OpenBLAS parallelizes each GEMM internally, and crashes when hundreds of
  // threads call it concurrently.
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  if (m == 1) {
    cblas_sgemv(CblasRowMajor, CblasNoTrans, n, k, 1, f32_b, k, f32_a.data(), 1,
                0, f32_d.data(), 1);
  } else {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1,
                f32_a.data(), k, f32_b, k, 0, f32_d.data(), n);
  }
  lock.unlock();
  ConvertTensor({{DType::kF32, {m, n}}, f32_d.data()}, a.spec.dtype, d);
}

}  // namespace gemmd::bench
