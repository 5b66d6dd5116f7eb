#include "kernels/cuda/primitives/block_swizzle.h"

#include <set>
#include <vector>

#include "gmock/gmock.h"
#include "kernels/cuda/planner/kernel_config.h"

namespace gemmd::cuda {
namespace {

const AccumulationOrder kAccumulationOrder = SelectAccumulationOrder(
    {.dtype = DType::kBF16, .n = 100, .k = 600, .split_k = 3});

// Returns the number of k-tiles accumulated into each element of D.
std::vector<int> CountKTilesPerElement(const BlockSwizzle& swizzle) {
  std::vector<int> k_tile_counts(size_t{1} * swizzle.batch_count * swizzle.m *
                                 swizzle.n);
  for (int i = 0; i < swizzle.GetClusterCount() * swizzle.cluster.area(); ++i) {
    const WorkTileInfo tile = swizzle.GetWorkTile(i / swizzle.cluster.area(),
                                                  i % swizzle.cluster.area());
    EXPECT_GT(tile.k_tile_count, 0);
    for (int row = tile.row; row < tile.row_end; ++row) {
      EXPECT_EQ(row / swizzle.m, tile.batch_index);
      for (int col = tile.col; col < tile.col_end; ++col) {
        k_tile_counts.at(row * swizzle.n + col) += tile.k_tile_count;
      }
    }
  }
  return k_tile_counts;
}

TEST(BlockSwizzle, AssignsEachKTileOfEachElementOnce) {
  for (const Extent cluster : {Extent{1, 1}, {2, 1}, {1, 4}, {2, 2}}) {
    for (const int split_count : {1, kAccumulationOrder.partition_count}) {
      for (const int swizzle_size : {1, 2, 3, 50}) {
        BlockSwizzle swizzle = MakeBlockSwizzle(
            {.accumulation_order = kAccumulationOrder,
             .m = 70,
             .n = 100,
             .batch_count = 2},
            {.tile = {16, 24}, .cluster = cluster, .split_count = split_count});
        swizzle.swizzle_size = swizzle_size;
        EXPECT_THAT(CountKTilesPerElement(swizzle), testing::Each(10));
      }
    }
  }
}

TEST(BlockSwizzle, ShiftedEdgeTilesAreInBoundsAndAligned) {
  BlockSwizzle swizzle =
      MakeBlockSwizzle({.accumulation_order = kAccumulationOrder,
                        .m = 70,
                        .n = 100,
                        .batch_count = 2},
                       {.tile = {32, 48}, .cluster = {2, 2}});
  swizzle.shifts_edge_tiles = true;

  EXPECT_THAT(CountKTilesPerElement(swizzle), testing::Each(testing::Ge(10)));
  const WorkTileInfo last =
      swizzle.GetWorkTile(swizzle.GetClusterCount() - 1, 3);
  EXPECT_EQ(last.row_in_matrix, 40);
  EXPECT_EQ(last.col, 56);
}

TEST(BlockSwizzle, StartsEachSplitAtItsPartition) {
  const BlockSwizzle swizzle = MakeBlockSwizzle(
      {.accumulation_order = kAccumulationOrder, .m = 1, .n = 1},
      {.tile = {16, 16}, .split_count = 3});
  for (int split_index = 0; split_index < 3; ++split_index) {
    EXPECT_EQ(swizzle.GetWorkTile(split_index, 0).first_k_tile *
                  GetTileK(kAccumulationOrder.dtype),
              split_index * kAccumulationOrder.partition_k);
  }
}

TEST(BlockSwizzle, WaveCoversNearlySquareRegion) {
  const BlockSwizzle swizzle = MakeBlockSwizzle(
      {.accumulation_order = kAccumulationOrder, .m = 16384, .n = 16384},
      {.tile = {128, 128}});
  std::set<int> rows;
  std::set<int> cols;
  for (int i = 0; i < 128; ++i) {
    rows.insert(swizzle.GetWorkTile(i, 0).row);
    cols.insert(swizzle.GetWorkTile(i, 0).col);
  }
  EXPECT_EQ(rows.size(), 16);
  EXPECT_EQ(cols.size(), 8);
}

TEST(BlockSwizzle, GroupedLaunchReadsRowsAndBBatchIndexFromTable) {
  const RowBlock row_block_table[] = {{0, 3, 7}, {3, 40, 2}, {35, 40, 2}};
  BlockSwizzle swizzle = MakeBlockSwizzle(
      {.accumulation_order = kAccumulationOrder, .m = 40, .n = 8},
      {.tile = {16, 8}, .cluster = {2, 1}});
  swizzle.row_block_table = row_block_table;
  swizzle.row_block_count = 3;

  EXPECT_THAT(CountKTilesPerElement(swizzle), testing::Each(10));
  EXPECT_EQ(swizzle.GetWorkTile(0, 0).b_batch_index, 7);
  EXPECT_EQ(swizzle.GetWorkTile(1, 1).b_batch_index, 2);
}

}  // namespace
}  // namespace gemmd::cuda
