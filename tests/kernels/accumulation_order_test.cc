#include "kernels/accumulation_order.h"

#include "gtest/gtest.h"
#include "tests/kernels/harness/gemm_test_case.h"

namespace gemmd {
namespace {

void ExpectValidOrder(const AccumulationOrderKey& key) {
  const AccumulationOrder accumulation_order = SelectAccumulationOrder(key);
  SCOPED_TRACE(testing::Message()
               << GetDTypeName(key.dtype) << " n=" << key.n << " k=" << key.k
               << " split_k=" << key.split_k);
  EXPECT_GE(accumulation_order.partition_count * accumulation_order.partition_k,
            key.k);
  EXPECT_LT(
      (accumulation_order.partition_count - 1) * accumulation_order.partition_k,
      key.k);
  EXPECT_EQ(
      accumulation_order.partition_k % accumulation_order.promotion_interval_k,
      0);
  EXPECT_EQ(accumulation_order.promotion_interval_k % GetTileK(key.dtype), 0);
  if (key.split_k > 0) {
    EXPECT_LE(accumulation_order.partition_count, key.split_k);
  }
}

TEST(SelectAccumulationOrder, CoversKWithWholeIntervalsAndNoEmptyPartition) {
  for (const harness::InputType type : harness::kInputTypes) {
    for (const int64_t n : {0, 1, 100, 1000, 100'000}) {
      for (const int64_t k : {0, 1, 65, 520, 4097, 500'000, int{kMaxK}}) {
        for (const int split_k : {0, 1, 7, kMaxSplitK}) {
          ExpectValidOrder({type.dtype, type.precision, n, k, split_k});
        }
      }
    }
  }
}

TEST(SelectAccumulationOrder, BoundsPromotionIntervalForEveryN) {
  for (const int64_t n : {1, 1'000'000}) {
    EXPECT_LE(
        SelectAccumulationOrder({.dtype = DType::kBF16, .n = n, .k = 500'000})
            .promotion_interval_k,
        16384);
    EXPECT_LE(
        SelectAccumulationOrder({.dtype = DType::kF8E4M3, .n = n, .k = 8192})
            .promotion_interval_k,
        256);
  }
}

}  // namespace
}  // namespace gemmd
