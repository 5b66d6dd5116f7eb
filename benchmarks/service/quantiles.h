// Exact quantiles of a non-empty list of samples.

#ifndef GEMMD_BENCHMARKS_SERVICE_QUANTILES_H_
#define GEMMD_BENCHMARKS_SERVICE_QUANTILES_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace gemmd::bench {

// Returns the lowest sample that is at least as high as `fraction` of the
// samples (the nearest-rank method). `fraction` is in (0, 1].
inline double ComputeQuantile(std::vector<double> samples, double fraction) {
  const auto rank = static_cast<int64_t>(
      std::ceil(fraction * static_cast<double>(samples.size())));
  std::ranges::nth_element(samples, samples.begin() + rank - 1);
  return samples[rank - 1];
}

// For an even count, returns the mean of the two middle samples.
inline double ComputeMedian(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_QUANTILES_H_
