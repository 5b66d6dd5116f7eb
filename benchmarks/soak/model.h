// The soak test's weights, and the exact expected result of every request.

#ifndef GEMMD_BENCHMARKS_SOAK_MODEL_H_
#define GEMMD_BENCHMARKS_SOAK_MODEL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "client/cpp/types.h"
#include "common/tensor/tensor.h"

namespace gemmd::soak {

struct Layer {
  DType dtype;
  int64_t n;
  int64_t k;
  bool trans_b;
};

// A weight with several versions. All elements are small integers, so results
// must be exact. Immutable after the last AddVersionHash().
class Model {
 public:
  static constexpr int kVersionCount = 4;
  // Large enough for the client to split a request into row chunks.
  static constexpr int64_t kMaxRowCount = 4096;

  Model(int seed, const Layer& layer);

  const std::string& name() const { return name_; }
  TensorView weight(int version) const { return weights_[version].view(); }
  void AddVersionHash(std::string hash) { hashes_.push_back(std::move(hash)); }

  // Returns a request that multiplies `row_count` rows of A, selected by
  // `seed`, by the named weight.
  client::MatmulRequest MakeRequest(int64_t seed, int64_t row_count) const;

  // Returns true if `d` is the result of MakeRequest(seed, row_count) for the
  // weight version `hash`. A `d` with one column is compared with each row's
  // maximum (top_k = 1).
  bool IsResultCorrect(int64_t seed, int64_t row_count, const std::string& hash,
                       const TensorView& d) const;

  const std::string& hash(int version) const { return hashes_[version]; }

 private:
  // The rows of A repeat with this period.
  static constexpr int64_t kRowPeriod = 61;

  std::string name_;
  Layer layer_;
  Tensor a_;
  std::vector<Tensor> weights_;
  std::vector<std::string> hashes_;
  // One [kRowPeriod, n] matrix per version.
  std::vector<std::vector<float>> expected_results_;
};

}  // namespace gemmd::soak

#endif  // GEMMD_BENCHMARKS_SOAK_MODEL_H_
