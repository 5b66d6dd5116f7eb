#include "kernels/cpu/micro_kernel.h"

#include <vector>

#include "gtest/gtest.h"
#include "tests/kernels/cpu/for_each_target.h"

namespace gemmd::cpu {
namespace {

template <typename Real>
std::vector<Real> MakeSmallIntegers(int64_t count, int multiplier) {
  std::vector<Real> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = i * multiplier % 17 - 8;
  return values;
}

template <typename Real>
void ExpectExactAccumulators(int64_t m, int64_t n, int64_t k) {
  const auto a = MakeSmallIntegers<Real>(m * kMaxBlockK<Real>, 3);
  const auto b = MakeSmallIntegers<Real>(k * kPanelWidth, 5);
  const auto initial_accumulators = MakeSmallIntegers<Real>(m * kPanelWidth, 7);
  const auto addend = MakeSmallIntegers<Real>(m * kPanelWidth, 11);
  std::vector<Real> accumulators(m * kPanelWidth);

  RunMicroKernel(MicroKernelArgs<Real>{m,
                                       n,
                                       k,
                                       a.data(),
                                       b.data(),
                                       kPanelWidth,
                                       initial_accumulators.data(),
                                       {addend.data()},
                                       accumulators.data()});

  for (int64_t row = 0; row < m; ++row) {
    for (int64_t col = 0; col < n; ++col) {
      const int64_t offset = row * kPanelWidth + col;
      Real expected = initial_accumulators[offset] + addend[offset];
      for (int64_t i = 0; i < k; ++i) {
        expected += a[row * kMaxBlockK<Real> + i] * b[i * kPanelWidth + col];
      }
      ASSERT_EQ(accumulators[offset], expected)
          << "(" << row << ", " << col << ") of " << m << " x " << n << " x "
          << k;
    }
  }
}

TEST(RunMicroKernel, IsExactForEveryMicroTileShape) {
  ForEachTarget([](bool /*has_fma*/) {
    for (int64_t m = 1; m <= kMicroTileM; ++m) {
      for (int64_t n = 1; n <= kPanelWidth; ++n) {
        ExpectExactAccumulators<float>(m, n, 2 * n - m % 2);
        ExpectExactAccumulators<double>(m, n, n);
      }
    }
  });
}

TEST(RunMicroKernel, AddsAddendsInOrderAfterKLoop) {
  const std::vector<float> ones(2 * kPanelWidth, 1);
  const std::vector<float> large_values(kPanelWidth,
                                        0x1p24);  // 2^24 + 1 rounds to 2^24.
  std::vector<float> accumulators(kPanelWidth);
  MicroKernelArgs<float> args{1, 1, 2, ones.data(), ones.data(), kPanelWidth};
  args.accumulators = accumulators.data();

  args.addends = {large_values.data()};
  RunMicroKernel(args);
  EXPECT_EQ(accumulators[0], 0x1p24 + 2);

  std::swap(args.addends[0], args.initial_accumulators);
  RunMicroKernel(args);
  EXPECT_EQ(accumulators[0], 0x1p24);

  args.k = 1;
  args.initial_accumulators = nullptr;
  args.addends = {ones.data(), large_values.data()};
  RunMicroKernel(args);
  EXPECT_EQ(accumulators[0], 0x1p24 + 2);
}

}  // namespace
}  // namespace gemmd::cpu
