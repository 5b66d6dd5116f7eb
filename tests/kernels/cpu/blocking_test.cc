#include "kernels/cpu/blocking.h"

#include <vector>

#include "common/base/integer_math.h"
#include "gtest/gtest.h"
#include "kernels/backend.h"

namespace gemmd::cpu {
namespace {

BlockingConfig SelectConfigForShape(
    int64_t m, int64_t n, int64_t k,
    int64_t workspace_bytes = kDefaultWorkspaceBytes) {
  const Problem problem{.m = m};
  return SelectBlockingConfig(
      {SelectAccumulationOrder({.n = n, .k = k, .split_k = 4}),
       n,
       {&problem, 1}},
      /*thread_count=*/16, workspace_bytes);
}

TEST(SelectBlockingConfig, UsesOneThreadForSmallGemm) {
  EXPECT_EQ(SelectConfigForShape(4, 64, 64).thread_count, 1);
}

TEST(SelectBlockingConfig, CreatesAtLeastOneTilePerThread) {
  for (const int64_t m : {1, 100, 1024}) {
    const BlockingConfig config =
        SelectConfigForShape(m, 4096, 4096, /*workspace_bytes=*/0);
    EXPECT_EQ(config.thread_count, 16);
    EXPECT_GE(CeilDiv(m, config.tile_m) * CeilDiv(4096, config.tile_n), 16);
  }
}

TEST(SelectBlockingConfig, UsesParallelSplitKForFewTilesIfWorkspaceFits) {
  constexpr int64_t kRequiredBytes = 4 * 8 * 64 * sizeof(float);
  EXPECT_TRUE(
      SelectConfigForShape(8, 64, 8192, kRequiredBytes).is_parallel_split_k);
  EXPECT_FALSE(SelectConfigForShape(8, 64, 8192, kRequiredBytes - 1)
                   .is_parallel_split_k);
  EXPECT_FALSE(SelectConfigForShape(1024, 1024, 8192).is_parallel_split_k);
}

TEST(SelectBlockingConfig, UsesSinglePanelTilesForSmallMAndLargeN) {
  const Problem problem{.m = 1, .b = {.layout = Layout::kPanels}};
  const auto select_config = [&](int64_t n) {
    return SelectBlockingConfig(
        {SelectAccumulationOrder({.n = n, .k = 8192, .split_k = 4}),
         n,
         {&problem, 1}},
        /*thread_count=*/8, kDefaultWorkspaceBytes);
  };
  EXPECT_EQ(select_config(3000).tile_n, kPanelWidth);
  EXPECT_FALSE(select_config(3000).is_parallel_split_k);
  EXPECT_TRUE(select_config(500).is_parallel_split_k);
}

TEST(SplitIntoRowBlocks, ConcatenatesOnlyAdjacentProblemsWithEqualB) {
  static float buffer[1];
  const Epilogue epilogue{.d = {buffer}};
  const Problem problems[] = {{.m = 3, .epilogue = epilogue},
                              {.m = 4, .epilogue = epilogue},
                              {.m = 1, .b = {buffer}, .epilogue = epilogue}};

  std::vector<std::vector<int64_t>> row_counts;
  for (const RowBlock& row_block :
       SplitIntoRowBlocks({.problems = problems}, 5)) {
    row_counts.emplace_back();
    for (const Problem& subproblem : row_block.subproblems) {
      row_counts.back().push_back(subproblem.m);
    }
  }

  EXPECT_EQ(row_counts, (std::vector<std::vector<int64_t>>{{3, 2}, {2}, {1}}));
}

}  // namespace
}  // namespace gemmd::cpu
