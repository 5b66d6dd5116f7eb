#include "benchmarks/kernels/benchmark_operands.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/integer_math.h"
#include "common/base/status_macros.h"
#include "kernels/subproblem.h"
#include "tests/kernels/harness/reference.h"
#include "tests/kernels/harness/test_matrix.h"

namespace gemmd::bench {
namespace {

// Operands repeat a pool of normally distributed values, so the host can
// compute any element without a copy of the operand. The pool size is prime, so
// that rows and columns do not repeat with a short period.
constexpr int64_t kPoolElementCount = 1'000'003;
constexpr int64_t kFirstPoolIndexOfB = kPoolElementCount / 2;
constexpr int kMaxCopyCount = 256;

const std::byte* GetValuePool(DType dtype) {
  static std::map<DType, harness::TestMatrix> pools;
  const auto [entry, is_new] = pools.try_emplace(
      dtype, harness::MatrixSpec{dtype, 1, kPoolElementCount});
  harness::TestMatrix& pool = entry->second;
  if (is_new) pool.FillRandom(harness::Distribution::kNormal, 1);
  return pool.raw_bytes().data() + pool.origin_offset();
}

// Fills `destination` by repeating the pool, starting at `first_pool_index`.
absl::Status FillFromPool(Stream& stream, DType dtype, int64_t first_pool_index,
                          absl::Span<std::byte> destination) {
  const int64_t bytes = std::ssize(destination);
  const int64_t skipped_bytes = first_pool_index * GetElementSize(dtype);
  const int64_t pool_bytes = kPoolElementCount * GetElementSize(dtype);
  const auto copy_range = [&](int64_t offset, const std::byte* source,
                              int64_t byte_count) {
    byte_count = std::min(byte_count, bytes - offset);
    return byte_count > 0
               ? stream.CopyMemory({&destination[offset], source, byte_count})
               : absl::OkStatus();
  };
  GEMMD_RETURN_IF_ERROR(copy_range(0, GetValuePool(dtype) + skipped_bytes,
                                   pool_bytes - skipped_bytes));
  GEMMD_RETURN_IF_ERROR(copy_range(pool_bytes - skipped_bytes,
                                   GetValuePool(dtype), skipped_bytes));
  for (int64_t filled_bytes = pool_bytes; filled_bytes < bytes;
       filled_bytes *= 2) {
    GEMMD_RETURN_IF_ERROR(
        copy_range(filled_bytes, destination.data(), filled_bytes));
  }
  return absl::OkStatus();
}

// Returns the row of op(A) or column of op(B) that starts at
// `first_pool_index`.
std::vector<std::byte> ReadKVector(const Shape& shape, const Operand& operand,
                                   int64_t first_pool_index) {
  const int64_t element_size = GetElementSize(shape.dtype);
  const int64_t k_stride = operand.layout == Layout::kKMajor
                               ? 1
                               : operand.stride % kPoolElementCount;
  const std::byte* pool = GetValuePool(shape.dtype);
  std::vector<std::byte> elements(shape.k * element_size);
  for (int64_t i = 0, pool_index = first_pool_index % kPoolElementCount;
       i < shape.k; ++i) {
    std::memcpy(&elements[i * element_size], pool + pool_index * element_size,
                element_size);
    pool_index += pool_index + k_stride < kPoolElementCount
                      ? k_stride
                      : k_stride - kPoolElementCount;
  }
  return elements;
}

absl::Status VerifyWithLooseTolerance(const Shape& shape,
                                      const Problem& element_problem) {
  double expected = 0;
  double sum_of_squares = 0;
  for (int64_t i = 0; i < shape.k; ++i) {
    const double product =
        harness::LoadElement(element_problem.a.data, shape.dtype, i) *
        harness::LoadElement(element_problem.b.data, shape.dtype, i);
    expected += product;
    sum_of_squares += product * product;
  }
  const Output& d = element_problem.epilogue.d;
  const double actual = harness::LoadElement(d.data, d.dtype, 0);
  if (std::abs(actual - expected) <= 0.05 * std::sqrt(sum_of_squares)) {
    return absl::OkStatus();
  }
  return absl::InternalError(
      absl::StrFormat("got %g, expected %g", actual, expected));
}

std::vector<int64_t> SampleIndices(int64_t count) {
  return {0, count * 3 / 7, count - 1};
}

}  // namespace

absl::StatusOr<BenchmarkOperands> BenchmarkOperands::Create(
    const Shape& shape, Backend& backend, Stream& stream, int64_t cache_bytes) {
  BenchmarkOperands operands(shape, stream);
  const int64_t k_vector_bytes = shape.k * GetElementSize(shape.dtype);
  const int64_t a_bytes = shape.batch_count * shape.m * k_vector_bytes;
  operands.copy_bytes_ =
      RoundUp(shape.batch_count * shape.n * k_vector_bytes, 256);
  operands.copy_count_ = static_cast<int>(std::min<int64_t>(
      kMaxCopyCount, CeilDiv(3 * cache_bytes, operands.copy_bytes_)));
  const int64_t b_bytes = operands.copy_count_ * operands.copy_bytes_;
  const int64_t d_bytes =
      shape.batch_count * shape.m * shape.n * GetElementSize(shape.out_dtype());
  GEMMD_ASSIGN_OR_RETURN(operands.a_,
                         backend.AllocateMemory(MemorySpace::kDevice, a_bytes));
  GEMMD_ASSIGN_OR_RETURN(operands.b_,
                         backend.AllocateMemory(MemorySpace::kDevice, b_bytes));
  GEMMD_ASSIGN_OR_RETURN(operands.d_,
                         backend.AllocateMemory(MemorySpace::kDevice, d_bytes));
  GEMMD_RETURN_IF_ERROR(FillFromPool(
      stream, shape.dtype, 0, absl::MakeSpan(operands.a_.get(), a_bytes)));
  GEMMD_RETURN_IF_ERROR(
      FillFromPool(stream, shape.dtype, kFirstPoolIndexOfB,
                   absl::MakeSpan(operands.b_.get(), b_bytes)));
  if (shape.is_resident) GEMMD_RETURN_IF_ERROR(operands.PackWeights(backend));
  GEMMD_RETURN_IF_ERROR(stream.Synchronize().status());
  return operands;
}

Operand BenchmarkOperands::GetOperandA() const {
  return {.data = a(),
          .stride = shape_.trans_a ? shape_.m : shape_.k,
          .layout = shape_.trans_a ? Layout::kMNMajor : Layout::kKMajor,
          .batch_stride = shape_.m * shape_.k};
}

Operand BenchmarkOperands::GetOperandB(int copy_index) const {
  return {.data = b(copy_index),
          .stride = shape_.trans_b ? shape_.k : shape_.n,
          .layout = shape_.trans_b ? Layout::kKMajor : Layout::kMNMajor,
          .batch_stride = shape_.n * shape_.k};
}

absl::Status BenchmarkOperands::PackWeights(Backend& backend) {
  const WeightShape weight_shape = {shape_.dtype, shape_.n, shape_.k};
  packed_layout_ = backend.GetPackedLayout(weight_shape);
  GEMMD_ASSIGN_OR_RETURN(
      packed_b_, backend.AllocateMemory(
                     MemorySpace::kResident,
                     copy_count_ * shape_.batch_count * packed_layout_.bytes));
  for (int64_t i = 0; i < copy_count_ * shape_.batch_count; ++i) {
    Operand source = GetOperandB(static_cast<int>(i / shape_.batch_count));
    source.data = static_cast<const std::byte*>(source.data) +
                  i % shape_.batch_count * source.batch_stride *
                      GetElementSize(shape_.dtype);
    GEMMD_RETURN_IF_ERROR(stream_->PackWeight(
        weight_shape, source, packed_b_.get() + i * packed_layout_.bytes));
  }
  return absl::OkStatus();
}

Problem BenchmarkOperands::GetProblem(int copy_index) const {
  Problem problem = {.m = shape_.m,
                     .batch_count = shape_.batch_count,
                     .a = GetOperandA(),
                     .b = GetOperandB(copy_index),
                     .epilogue = {.d = {d(), shape_.n, shape_.out_dtype()}}};
  if (shape_.is_resident) {
    problem.b = {packed_b_.get() +
                     copy_index * shape_.batch_count * packed_layout_.bytes,
                 packed_layout_.stride, packed_layout_.layout,
                 MemorySpace::kResident,
                 packed_layout_.bytes / GetElementSize(shape_.dtype)};
  }
  return problem;
}

absl::Status BenchmarkOperands::LaunchGemm(
    const AccumulationOrder& accumulation_order, int copy_index) const {
  const Problem problem = GetProblem(copy_index);
  return stream_->LaunchGemm({accumulation_order, shape_.n, {&problem, 1}});
}

absl::Status BenchmarkOperands::ClearSampledOutput() const {
  const int64_t row_bytes = shape_.n * GetElementSize(shape_.out_dtype());
  const std::vector<std::byte> sentinel_bytes(row_bytes, std::byte{0x7f});
  for (const int64_t row : SampleIndices(shape_.batch_count * shape_.m)) {
    GEMMD_RETURN_IF_ERROR(stream_->CopyMemory(
        {d() + row * row_bytes, sentinel_bytes.data(), row_bytes}));
  }
  return stream_->Synchronize().status();
}

absl::Status BenchmarkOperands::VerifyRow(
    const std::optional<AccumulationOrder>& accumulation_order, int copy_index,
    int64_t row) const {
  const DType output_dtype = shape_.out_dtype();
  std::vector<std::byte> result(shape_.n * GetElementSize(output_dtype));
  GEMMD_RETURN_IF_ERROR(stream_->CopyMemory(
      {result.data(), d() + row * result.size(), std::ssize(result)}));
  GEMMD_RETURN_IF_ERROR(stream_->Synchronize().status());

  // Returns the element offset in `buffer` at which `mn_index` starts, in the
  // matrix of the batch that contains `row`.
  const auto get_element_offset = [&](Operand operand, int64_t mn_index,
                                      const std::byte* buffer) {
    const auto* first_element = static_cast<const std::byte*>(
        SliceOperand(operand, shape_.dtype, mn_index).data);
    return (first_element - buffer) / GetElementSize(shape_.dtype) +
           row / shape_.m * operand.batch_stride;
  };
  const auto a_row =
      ReadKVector(shape_, GetOperandA(),
                  get_element_offset(GetOperandA(), row % shape_.m, a()));
  for (const int64_t col : SampleIndices(shape_.n)) {
    const auto b_column =
        ReadKVector(shape_, GetOperandB(copy_index),
                    kFirstPoolIndexOfB +
                        get_element_offset(GetOperandB(copy_index), col, b(0)));
    const Problem element_problem = {
        .m = 1,
        .a = {a_row.data(), shape_.k},
        .b = {b_column.data(), shape_.k},
        .epilogue = {.d = {&result[col * GetElementSize(output_dtype)], 1,
                           output_dtype}}};
    GEMMD_RETURN_IF_ERROR(
        accumulation_order.has_value()
            ? harness::VerifyGemmOutput(*accumulation_order, 1, element_problem)
            : VerifyWithLooseTolerance(shape_, element_problem));
  }
  return absl::OkStatus();
}

absl::Status BenchmarkOperands::VerifyOutput(
    const std::optional<AccumulationOrder>& accumulation_order,
    int copy_index) const {
  for (const int64_t row : SampleIndices(shape_.batch_count * shape_.m)) {
    GEMMD_RETURN_IF_ERROR(VerifyRow(accumulation_order, copy_index, row));
  }
  return absl::OkStatus();
}

}  // namespace gemmd::bench
