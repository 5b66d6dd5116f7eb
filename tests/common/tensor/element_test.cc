#include "common/tensor/element.h"

#include <cmath>

#include "gtest/gtest.h"

namespace gemmd {
namespace {

template <typename T>
T MakeFromBits(int bits) {
  return std::bit_cast<T>(static_cast<decltype(T::bits)>(bits));
}

template <typename T>
class NarrowFloatTest : public testing::Test {};
using NarrowFloats = testing::Types<BF16, F16, F8E4M3>;
TYPED_TEST_SUITE(NarrowFloatTest, NarrowFloats);

TYPED_TEST(NarrowFloatTest, EveryValueRoundTrips) {
  for (int bits = 0; bits < 1 << (8 * sizeof(TypeParam)); ++bits) {
    const auto value = static_cast<float>(MakeFromBits<TypeParam>(bits));
    if (std::isnan(value)) {
      ASSERT_TRUE(std::isnan(static_cast<float>(TypeParam(value))));
    } else {
      ASSERT_EQ(TypeParam(value).bits, bits);
      ASSERT_EQ(TypeParam(double{value}).bits, bits);
    }
  }
}

TYPED_TEST(NarrowFloatTest, RoundsToNearestAndTiesToEven) {
  for (int bits = 0;; ++bits) {
    const auto next_value =
        static_cast<double>(MakeFromBits<TypeParam>(bits + 1));
    if (!std::isfinite(next_value)) break;
    const double tie =
        (static_cast<double>(MakeFromBits<TypeParam>(bits)) + next_value) / 2;
    ASSERT_EQ(TypeParam(tie).bits, bits + bits % 2);
    ASSERT_EQ(TypeParam(static_cast<float>(tie)).bits, bits + bits % 2);
    ASSERT_EQ(TypeParam(std::nextafter(tie, 0.0)).bits, bits);
    ASSERT_EQ(TypeParam(std::nextafter(tie, next_value)).bits, bits + 1);
  }
}

TEST(NarrowFloat, RangeMatchesFormat) {
  EXPECT_EQ(BF16(1.0F).bits, 0x3f80);
  EXPECT_EQ(static_cast<float>(F16(65519.0F)), 65504);
  EXPECT_EQ(static_cast<float>(F16(-65520.0F)), -INFINITY);
  EXPECT_EQ(static_cast<float>(MakeFromBits<F16>(1)), 0x1p-24F);
  EXPECT_EQ(static_cast<float>(F8E4M3(464.0F)), 448);
  EXPECT_TRUE(std::isnan(static_cast<float>(F8E4M3(465.0F))));
  EXPECT_EQ(static_cast<float>(MakeFromBits<F8E4M3>(1)), 0x1p-9F);
}

}  // namespace
}  // namespace gemmd
