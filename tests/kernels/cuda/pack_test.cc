#include "kernels/cuda/pack/pack.h"

#include <vector>

#include "gmock/gmock.h"

namespace gemmd::cuda {
namespace {

TEST(PackThreadMap, WritesEachVectorOnce) {
  constexpr int kMNExtent = 70;
  for (const unsigned mn_group_size : {1, 5, 32}) {
    const PackThreadMap thread_map = {.vector_count = 9,
                                      .mn_group_size = mn_group_size};
    std::vector<int> write_counts(size_t{kMNExtent} * thread_map.vector_count);
    // A launch rounds its thread count up to whole blocks.
    for (unsigned i = 0;
         i < thread_map.GetThreadCount(kMNExtent) + kPackThreadCount; ++i) {
      const auto [mn_index, vector_index] = thread_map.GetVectorCoord(i);
      if (mn_index < kMNExtent) {
        ++write_counts.at(mn_index * thread_map.vector_count + vector_index);
      }
    }
    EXPECT_THAT(write_counts, testing::Each(1)) << mn_group_size;
  }
}

TEST(GetPackedStrideBytes, AlignsToCacheLineOnlyForLargeK) {
  EXPECT_EQ(GetPackedStrideBytes(DType::kBF16, 3, PackMode::kCopy), 16);
  EXPECT_EQ(GetPackedStrideBytes(DType::kBF16, 4097, PackMode::kCopy), 8320);
  EXPECT_EQ(GetPackedStrideBytes(DType::kF32, 33, PackMode::kBf16x3),
            2 * 3 * 64);
}

}  // namespace
}  // namespace gemmd::cuda
