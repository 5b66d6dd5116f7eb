#include "benchmarks/soak/model.h"

#include <algorithm>
#include <random>

#include "common/tensor/convert.h"

namespace gemmd::soak {
namespace {

std::vector<float> GenerateValues(std::mt19937& generator,
                                  int64_t element_count) {
  std::vector<float> values(element_count);
  for (float& value : values) value = static_cast<float>(generator() % 9) - 4;
  return values;
}

Tensor MakeTensor(DType dtype, const Dims& dims,
                  const std::vector<float>& values) {
  return ConvertTensor({{DType::kF32, dims}, values.data()}, dtype).value();
}

std::vector<float> ComputeReference(const std::vector<float>& a,
                                    const std::vector<float>& b,
                                    const Layer& layer) {
  const auto [dtype, n, k, trans_b] = layer;
  std::vector<float> d(a.size() / k * n);
  for (int64_t index = 0; index < std::ssize(d); ++index) {
    const int64_t column = index % n;
    for (int64_t i = 0; i < k; ++i) {
      d[index] +=
          a[index / n * k + i] * b[trans_b ? column * k + i : i * n + column];
    }
  }
  return d;
}

}  // namespace

Model::Model(int seed, const Layer& layer)
    : name_("soak/" + std::to_string(seed)), layer_(layer) {
  const auto [dtype, n, k, trans_b] = layer;
  std::mt19937 generator(seed);
  const std::vector<float> distinct_rows =
      GenerateValues(generator, kRowPeriod * k);
  std::vector<float> a((kRowPeriod + kMaxRowCount) * k);
  for (size_t i = 0; i < a.size(); ++i) {
    a[i] = distinct_rows[i % distinct_rows.size()];
  }
  a_ = MakeTensor(dtype, {kRowPeriod + kMaxRowCount, k}, a);
  for (int version = 0; version < kVersionCount; ++version) {
    const std::vector<float> b = GenerateValues(generator, n * k);
    weights_.push_back(MakeTensor(dtype, trans_b ? Dims{n, k} : Dims{k, n}, b));
    expected_results_.push_back(ComputeReference(distinct_rows, b, layer));
  }
}

client::MatmulRequest Model::MakeRequest(int64_t seed,
                                         int64_t row_count) const {
  const auto [dtype, n, k, trans_b] = layer_;
  client::MatmulRequest request = {
      .a = {{dtype, {row_count, k}},
            a_.data() + seed % kRowPeriod * k * GetElementSize(dtype)},
      .b = client::WeightRef{name_},
      .options = {.trans_b = trans_b}};
  if (GetElementSize(dtype) == 2 || dtype == DType::kF8E4M3) {
    request.options.out_dtype = DType::kF32;
  }
  return request;
}

bool Model::IsResultCorrect(int64_t seed, int64_t row_count,
                            const std::string& hash,
                            const TensorView& d) const {
  const int64_t n = layer_.n;
  const bool is_top_1 = d.spec.dims == Dims{row_count, 1};
  const auto version = std::find(hashes_.begin(), hashes_.end(), hash);
  if (version == hashes_.end() ||
      !(is_top_1 || d.spec.dims == Dims{row_count, n})) {
    return false;
  }
  std::vector<float> actual(GetElementCount(d.spec.dims));
  ConvertTensor(d, DType::kF32, actual.data());
  for (int64_t row = 0; row < row_count; ++row) {
    const float* expected = &expected_results_[version - hashes_.begin()]
                                              [(seed + row) % kRowPeriod * n];
    if (is_top_1 ? actual[row] != *std::max_element(expected, expected + n)
                 : !std::equal(expected, expected + n, &actual[row * n])) {
      return false;
    }
  }
  return true;
}

}  // namespace gemmd::soak
