#include "tests/kernels/harness/test_matrix.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "absl/strings/str_format.h"
#include "common/tensor/element.h"

namespace gemmd::harness {
namespace {

constexpr std::byte kNaNByte{0xff};
// Forms a very large value or, in f16, a NaN that no operation produces.
constexpr std::byte kSentinelByte{0xfd};

// Sampling from a lookup table fills 1 GB in about a second.
constexpr int kTableBits = 14;

template <typename T>
std::vector<T> GenerateValueTable(Distribution distribution) {
  constexpr double kScale = std::is_integral_v<T> ? 127 : 1;
  std::mt19937_64 generator(1);
  std::normal_distribution<double> normal(0, std::is_integral_v<T> ? 50 : 1);
  std::uniform_real_distribution<double> positive(kScale / 64, kScale);
  std::vector<T> table(1 << kTableBits);
  for (T& value : table) {
    value = static_cast<T>(distribution == Distribution::kIntegers
                               ? static_cast<double>(generator() % 17) - 8
                           : distribution == Distribution::kNormal
                               ? std::clamp(normal(generator), -128.0, 127.0)
                               : positive(generator));
  }
  return table;
}

template <typename T>
const T* GetValueTable(Distribution distribution) {
  static const std::array kTables = {
      GenerateValueTable<T>(Distribution::kIntegers),
      GenerateValueTable<T>(Distribution::kNormal),
      GenerateValueTable<T>(Distribution::kPositive)};
  return kTables[static_cast<int>(distribution)].data();
}

uint64_t HashToTableIndex(uint64_t seed, uint64_t row, uint64_t col) {
  constexpr uint64_t kMultiplier = 0x9e3779b97f4a7c15;
  uint64_t hash = (seed * kMultiplier + (row << 32) + col) * kMultiplier;
  hash = (hash ^ hash >> 32) * kMultiplier;
  return (hash ^ hash >> 29) * kMultiplier >> (64 - kTableBits);
}

}  // namespace

double LoadElement(const void* data, DType dtype, int64_t index) {
  return VisitElement(dtype, [&]<typename T>(T) {
    return static_cast<double>(static_cast<const T*>(data)[index]);
  });
}

double RoundToDType(DType dtype, double value) {
  return VisitElement(dtype, [&]<typename T>(T) {
    return static_cast<double>(static_cast<T>(value));
  });
}

TestMatrix::TestMatrix(const MatrixSpec& spec)
    : spec_(spec),
      outer_extent_(spec.layout == Layout::kKMajor ? spec.row_count
                                                   : spec.column_count),
      inner_extent_(spec.layout == Layout::kKMajor ? spec.column_count
                                                   : spec.row_count),
      stride_(inner_extent_ + spec.padding),
      raw_bytes_(origin_offset() +
                     spec.batch_count * outer_extent_ * stride_ *
                         GetElementSize(spec.dtype) +
                     kGuardBytes,
                 kSentinelByte) {}

void TestMatrix::FillRandom(Distribution distribution, uint64_t seed,
                            int64_t first_row) {
  std::fill(raw_bytes_.begin(), raw_bytes_.end(), kNaNByte);
  const bool is_k_major = spec_.layout == Layout::kKMajor;
  VisitElement(spec_.dtype, [&]<typename T>(T) {
    const T* table = GetValueTable<T>(distribution);
    T* destination = reinterpret_cast<T*>(raw_bytes_.data() + origin_offset());
    for (int64_t batch_index = 0; batch_index < spec_.batch_count;
         ++batch_index) {
      const int64_t matrix_first_row =
          first_row + batch_index * spec_.row_count;
      for (int64_t outer_index = 0; outer_index < outer_extent_;
           ++outer_index, destination += stride_) {
        for (int64_t j = 0; j < inner_extent_; ++j) {
          destination[j] =
              table[is_k_major ? HashToTableIndex(
                                     seed, matrix_first_row + outer_index, j)
                               : HashToTableIndex(seed, matrix_first_row + j,
                                                  outer_index)];
        }
      }
    }
  });
}

double TestMatrix::GetElement(int64_t row, int64_t col) const {
  return LoadElement(raw_bytes_.data() + origin_offset(), spec_.dtype,
                     GetElementOffset(row, col));
}

void TestMatrix::SetElement(int64_t row, int64_t col, double value) {
  VisitElement(spec_.dtype, [&]<typename T>(T) {
    reinterpret_cast<T*>(raw_bytes_.data() +
                         origin_offset())[GetElementOffset(row, col)] =
        static_cast<T>(value);
  });
}

absl::Status TestMatrix::VerifyWrites() const {
  return VisitElement(spec_.dtype, [&]<typename T>(T) {
    std::array<std::byte, sizeof(T)> sentinel;
    sentinel.fill(kSentinelByte);
    const int64_t row_count = spec_.batch_count * outer_extent_;
    const int64_t element_size = sizeof(T);
    int64_t row = 0;  // A guard has coordinates outside the matrix.
    int64_t col = -origin_offset() / element_size;
    for (int64_t byte_offset = 0; byte_offset < std::ssize(raw_bytes_);
         byte_offset += element_size, ++col) {
      if (col == stride_ && row < row_count) col = 0, ++row;
      const bool is_element =
          row < row_count && col >= 0 && col < inner_extent_;
      if (is_element == (std::memcmp(&raw_bytes_[byte_offset], sentinel.data(),
                                     element_size) == 0)) {
        return absl::InternalError(absl::StrFormat(
            "(%d, %d) of a %d x %d output %s", row, col, row_count,
            inner_extent_,
            is_element ? "was never written" : "is a guard, and was written"));
      }
    }
    return absl::OkStatus();
  });
}

int64_t TestMatrix::origin_offset() const {
  return kGuardBytes + spec_.offset * GetElementSize(spec_.dtype);
}

Operand TestMatrix::MakeOperand(const std::byte* base_address,
                                MemorySpace memory_space) const {
  return {.data = base_address + origin_offset(),
          .stride = stride_,
          .layout = spec_.layout,
          .memory = memory_space,
          .batch_stride = spec_.batch_count > 1 ? outer_extent_ * stride_ : 0};
}

int64_t TestMatrix::GetElementOffset(int64_t row, int64_t col) const {
  if (spec_.layout == Layout::kKMajor) return row * stride_ + col;
  return (row / spec_.row_count * outer_extent_ + col) * stride_ +
         row % spec_.row_count;
}

}  // namespace gemmd::harness
