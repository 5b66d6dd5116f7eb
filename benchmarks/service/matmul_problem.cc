#include "benchmarks/service/matmul_problem.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "common/base/status_macros.h"
#include "common/tensor/convert.h"

namespace gemmd::bench {
namespace {

// Prime, so that a row chunk at a wrong offset changes the result.
constexpr int64_t kDistinctRowCount = 7;

std::vector<int8_t> GenerateRandomElements(int64_t element_count,
                                           std::mt19937_64& generator) {
  std::vector<int8_t> elements(element_count + 7);
  for (int64_t i = 0; i < element_count; i += 8) {
    const uint64_t bits = generator();
    std::memcpy(&elements[i], &bits, sizeof(bits));
  }
  for (int8_t& x : elements) x = static_cast<int8_t>((x & 1) - (x >> 1 & 1));
  return elements;
}

// Returns `m` rows of `dtype` that repeat `source_rows` cyclically.
absl::StatusOr<Tensor> TileRows(const TensorView& source_rows, DType dtype,
                                int64_t m) {
  const int64_t column_count = source_rows.spec.dims[1];
  GEMMD_ASSIGN_OR_RETURN(const Tensor tile, ConvertTensor(source_rows, dtype));
  GEMMD_ASSIGN_OR_RETURN(Tensor result,
                         Tensor::Allocate({dtype, {m, column_count}}));
  const int64_t size_bytes = GetByteCount(result.spec());
  const int64_t tile_bytes = GetByteCount(tile.spec());
  for (int64_t offset = 0; offset < size_bytes; offset += tile_bytes) {
    std::copy_n(tile.data(), std::min(tile_bytes, size_bytes - offset),
                result.data() + offset);
  }
  return result;
}

}  // namespace

absl::StatusOr<MatmulProblem> MakeMatmulProblem(const MatmulShape& shape,
                                                int seed) {
  const auto [dtype, m, n, k] = shape;
  const int64_t row_count = std::min(m, kDistinctRowCount);
  std::mt19937_64 generator(seed);
  const std::vector<int8_t> b = GenerateRandomElements(n * k, generator);
  const std::vector<int8_t> a =
      GenerateRandomElements(row_count * k, generator);
  std::vector<int32_t> d(row_count * n);
  for (int64_t i = 0; i < row_count * n; ++i) {
    const int8_t* row = &a[i / n * k];
    d[i] = std::inner_product(row, row + k, &b[i % n * k], 0);
  }
  MatmulProblem problem;
  GEMMD_ASSIGN_OR_RETURN(
      problem.a, TileRows({{DType::kI8, {row_count, k}}, a.data()}, dtype, m));
  GEMMD_ASSIGN_OR_RETURN(
      problem.b, ConvertTensor({{DType::kI8, {n, k}}, b.data()}, dtype));
  GEMMD_ASSIGN_OR_RETURN(
      problem.d, TileRows({{DType::kI32, {row_count, n}}, d.data()}, dtype, m));
  return problem;
}

absl::StatusOr<MatmulProblem> CopyFirstRows(const MatmulProblem& problem,
                                            int64_t row_count) {
  const auto copy_rows = [row_count](const Tensor& source) {
    TensorView view = source.view();
    view.spec.dims[0] = row_count;
    return ConvertTensor(view, view.spec.dtype);
  };
  MatmulProblem result;
  GEMMD_ASSIGN_OR_RETURN(result.a, copy_rows(problem.a));
  GEMMD_ASSIGN_OR_RETURN(result.d, copy_rows(problem.d));
  return result;
}

absl::StatusOr<Tensor> ComputeTopKIndices(const Tensor& row, int top_k) {
  std::vector<float> values(GetElementCount(row.spec().dims));
  ConvertTensor(row.view(), DType::kF32, values.data());
  std::vector<int32_t> columns(values.size());
  std::iota(columns.begin(), columns.end(), 0);
  std::partial_sort(columns.begin(), columns.begin() + top_k, columns.end(),
                    [&](int32_t i, int32_t j) {
                      return std::pair(-values[i], i) <
                             std::pair(-values[j], j);
                    });
  return ConvertTensor({{DType::kI32, {1, top_k}}, columns.data()},
                       DType::kI32);
}

absl::Status VerifyResult(const void* actual, int64_t size_bytes,
                          const Tensor& expected) {
  if (size_bytes == GetByteCount(expected.spec()) &&
      std::memcmp(actual, expected.data(), size_bytes) == 0) {
    return absl::OkStatus();
  }
  return absl::DataLossError("the result differs from the expected tensor");
}

absl::Status VerifyAndInvalidateResult(std::span<std::byte> actual,
                                       const Tensor& expected) {
  GEMMD_RETURN_IF_ERROR(
      VerifyResult(actual.data(), std::ssize(actual), expected));
  for (size_t offset = 0; offset < actual.size(); offset += 4096) {
    actual[offset] ^= std::byte{1};
  }
  return absl::OkStatus();
}

}  // namespace gemmd::bench
