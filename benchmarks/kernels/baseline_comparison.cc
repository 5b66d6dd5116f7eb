#include "benchmarks/kernels/baseline_comparison.h"

#include <array>

#include "common/base/status_macros.h"

namespace gemmd::bench {

absl::StatusOr<GemmTiming> MeasureInterleaved(const TimedRun& time_gemmd,
                                              const TimedRun& time_baseline) {
  constexpr int kRoundCount = 8;
  std::array<std::array<double, kRoundCount>, 2> samples_us;
  for (int round = 0; round < kRoundCount; ++round) {
    for (const int library_index : {round % 2, 1 - round % 2}) {
      GEMMD_ASSIGN_OR_RETURN(
          samples_us[library_index][round],
          library_index == 0 ? time_gemmd() : time_baseline());
    }
  }
  const auto compute_median = [](std::array<double, kRoundCount>& samples) {
    std::sort(samples.begin(), samples.end());
    return (samples[kRoundCount / 2 - 1] + samples[kRoundCount / 2]) / 2;
  };
  return GemmTiming{compute_median(samples_us[0]),
                    compute_median(samples_us[1])};
}

}  // namespace gemmd::bench
