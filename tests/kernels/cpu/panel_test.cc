#include "kernels/cpu/panel.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "gtest/gtest.h"
#include "tests/kernels/cpu/for_each_target.h"
#include "tests/kernels/harness/test_matrix.h"

namespace gemmd::cpu {
namespace {

using harness::TestMatrix;

TestMatrix MakeRandomMatrix(const harness::MatrixSpec& spec) {
  TestMatrix matrix(spec);
  matrix.FillRandom(harness::Distribution::kNormal, /*seed=*/1);
  return matrix;
}

Operand MakeOperand(TestMatrix& matrix) {
  return matrix.MakeOperand(matrix.raw_bytes().data(), MemorySpace::kDevice);
}

TEST(PackPanel, InterleavesColumnsAndPadsWithZeros) {
  constexpr WeightShape kShape{DType::kF32, kPanelWidth + 3, 21};
  for (const Layout layout : {Layout::kKMajor, Layout::kMNMajor}) {
    TestMatrix b =
        MakeRandomMatrix({kShape.dtype, kShape.n, kShape.k, 1, layout, 2});
    std::vector<float> packed_weight(2 * kPanelWidth * kShape.k, -1);

    PackPanel(kShape, MakeOperand(b), 1, packed_weight.data());

    for (int64_t offset = 0; offset < kPanelWidth * kShape.k; ++offset) {
      const int64_t mn_index = kPanelWidth + offset % kPanelWidth;
      ASSERT_EQ(packed_weight[offset], -1);
      ASSERT_EQ(packed_weight[kPanelWidth * kShape.k + offset],
                mn_index < kShape.n
                    ? b.GetElement(mn_index, offset / kPanelWidth)
                    : 0);
    }
  }
}

template <typename Real>
void ExpectTransposedPanel(DType dtype) {
  TestMatrix b = MakeRandomMatrix({dtype, 40, 50});
  std::vector<Real> panel(37 * kPanelWidth);

  WidenSubmatrix(
      GetSubmatrixView(MakeOperand(b), dtype, {2, 35}, {5, 37}),
      WidenParams<Real>{panel.data(), kPanelWidth, /*transpose=*/true});

  for (int64_t offset = 0; offset < std::ssize(panel); ++offset) {
    const int64_t mn_index = offset % kPanelWidth;
    ASSERT_EQ(panel[offset],
              mn_index < 35
                  ? b.GetElement(2 + mn_index, 5 + offset / kPanelWidth)
                  : 0)
        << GetDTypeName(dtype) << " at " << offset;
  }
}

TEST(WidenSubmatrix, TransposesFullTilesAndRemainders) {
  ForEachTarget([](bool /*has_fma*/) {
    ExpectTransposedPanel<float>(DType::kF32);
    ExpectTransposedPanel<float>(DType::kBF16);
    ExpectTransposedPanel<double>(DType::kF64);
  });
}

TEST(WidenSubmatrix, IsExactForEvery8BitAnd16BitValue) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  ForEachTarget([&](bool /*has_fma*/) {
    for (const DType dtype : {DType::kBF16, DType::kF16, DType::kF8E4M3}) {
      std::vector<float> widened(bits.size());
      WidenSubmatrix({reinterpret_cast<std::byte*>(bits.data()), 1,
                      std::ssize(widened), 0, dtype},
                     WidenParams<float>{widened.data()});
      for (int64_t i = 0; i < std::ssize(widened); ++i) {
        const double expected = harness::LoadElement(bits.data(), dtype, i);
        ASSERT_TRUE(std::isnan(expected) ? std::isnan(widened[i])
                                         : widened[i] == expected)
            << GetDTypeName(dtype) << " at " << i;
      }
    }
  });
}

TEST(WidenSubmatrix, RoundsToNearestTF32) {
  const std::vector<float> source = {1 + 0x1p-10, 1 + 0x1p-12, -1 - 0x1p-11,
                                     INFINITY,
                                     std::bit_cast<float>(0x7fffffff)};
  std::vector<float> destination(source.size());

  WidenSubmatrix({reinterpret_cast<const std::byte*>(source.data()), 1,
                  std::ssize(source)},
                 WidenParams<float>{.destination = destination.data(),
                                    .precision = Precision::kTF32});

  EXPECT_TRUE(std::isnan(destination.back()));
  destination.pop_back();
  EXPECT_EQ(destination,
            (std::vector<float>{1 + 0x1p-10, 1, -1 - 0x1p-10, INFINITY}));
}

}  // namespace
}  // namespace gemmd::cpu
