// The random operands of one shape, which gemmd and the baseline both multiply.

#ifndef GEMMD_BENCHMARKS_KERNELS_BENCHMARK_OPERANDS_H_
#define GEMMD_BENCHMARKS_KERNELS_BENCHMARK_OPERANDS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "benchmarks/kernels/shape.h"
#include "kernels/backend.h"

namespace gemmd::bench {

// Holds enough distinct copies of B that cycling through them defeats caching.
class BenchmarkOperands {
 public:
  static absl::StatusOr<BenchmarkOperands> Create(const Shape& shape,
                                                  Backend& backend,
                                                  Stream& stream,
                                                  int64_t cache_bytes);

  const Shape& shape() const { return shape_; }
  int copy_count() const { return copy_count_; }

  // Contiguous row-major batches with the shape's extents.
  const std::byte* a() const { return a_.get(); }
  const std::byte* b(int copy_index) const {
    return b_.get() + copy_index * copy_bytes_;
  }
  std::byte* d() const { return d_.get(); }

  Problem GetProblem(int copy_index) const;

  // Enqueues gemmd's GEMM with copy `copy_index` of B.
  absl::Status LaunchGemm(const AccumulationOrder& accumulation_order,
                          int copy_index) const;

  // Overwrites the rows of D that VerifyOutput() reads with a sentinel.
  absl::Status ClearSampledOutput() const;

  // Compares a sample of D with an f64 reference, within the error bound of
  // `accumulation_order`. A baseline passes nullopt: it may keep partial sums
  // in 16 bits, so its tolerance is 5% of a typical element's magnitude.
  absl::Status VerifyOutput(
      const std::optional<AccumulationOrder>& accumulation_order,
      int copy_index) const;

 private:
  BenchmarkOperands(Shape shape, Stream& stream)
      : shape_(std::move(shape)), stream_(&stream) {}

  Operand GetOperandA() const;
  Operand GetOperandB(int copy_index) const;
  absl::Status PackWeights(Backend& backend);
  absl::Status VerifyRow(
      const std::optional<AccumulationOrder>& accumulation_order,
      int copy_index, int64_t row) const;

  Shape shape_;
  Stream* stream_;
  int copy_count_ = 1;
  int64_t copy_bytes_ = 0;
  PackedLayout packed_layout_;
  Buffer a_{nullptr, nullptr};
  Buffer b_{nullptr, nullptr};
  Buffer d_{nullptr, nullptr};
  Buffer packed_b_{nullptr, nullptr};
};

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_KERNELS_BENCHMARK_OPERANDS_H_
