#include "kernels/cuda/epilogue/output_tile_thread_map.h"

#include <vector>

#include "gmock/gmock.h"

namespace gemmd::cuda {
namespace {

TEST(OutputTileThreadMap, AssignsEachElementOnce) {
  constexpr int kIterationCount = 4;
  for (const StorePattern store_pattern :
       {StorePattern::kVectorized, StorePattern::kInterleaved}) {
    for (const int col_count : {8, 16, 32, 64, 256}) {
      std::vector<int> assignment_counts(size_t{kIterationCount} * kWarpSize *
                                         kElementsPerAccess);
      for (int i = 0; i < kIterationCount * kWarpSize; ++i) {
        const FragmentCoord coord =
            OutputTileThreadMap{col_count, store_pattern}.GetFragmentCoord(
                i % kWarpSize, i / kWarpSize);
        for (int j = 0; j < kElementsPerAccess; ++j) {
          const int col = coord.col + j * coord.col_stride;
          ASSERT_LT(col, col_count);
          ++assignment_counts.at(coord.row * col_count + col);
        }
      }
      EXPECT_THAT(assignment_counts, testing::Each(1))
          << col_count << " columns";
    }
  }
}

TEST(OutputTileThreadMap, AdjacentLanesStoreAdjacentElements) {
  const OutputTileThreadMap vectorized = {64, StorePattern::kVectorized};
  const OutputTileThreadMap interleaved = {64, StorePattern::kInterleaved};
  for (int lane = 0; lane < 8; ++lane) {
    EXPECT_THAT(vectorized.GetFragmentCoord(lane, 0),
                testing::FieldsAre(0, 8 * lane, 1));
    EXPECT_THAT(interleaved.GetFragmentCoord(lane, 0),
                testing::FieldsAre(0, lane, 8));
  }
}

}  // namespace
}  // namespace gemmd::cuda
