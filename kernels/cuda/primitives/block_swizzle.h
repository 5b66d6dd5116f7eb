// Maps a thread block to a problem, an output tile and a range of k-tiles.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_BLOCK_SWIZZLE_H_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_BLOCK_SWIZZLE_H_

#include <algorithm>
#include <cstdint>

#include "kernels/host_device.h"

namespace gemmd::cuda {

struct Extent {
  int m = 1;
  int n = 1;

  constexpr int area() const { return m * n; }
  bool operator==(const Extent&) const = default;
};

// The rows of one cluster tile, which share one B. Row indices run through all
// problems of a launch.
struct RowBlock {
  int row;
  int row_end;  // The end of the rows that use this B.
  int b_batch_index;
};

struct WorkTileInfo {
  int row, row_end;  // May be empty in a cluster at the edge of the matrix.
  int col, col_end;
  int batch_index;    // 0 in a grouped GEMM.
  int row_in_matrix;  // Equal to `row` in a grouped GEMM.
  int b_batch_index;
  int split_index;  // The split-K partition.
  int first_k_tile, k_tile_count;
};

// Clusters are rasterized in column-major order within groups of `swizzle_size`
// row blocks, so that concurrent clusters share operands in L2. A swizzle_size
// of 1 gives row-major order.
struct BlockSwizzle {
  Extent tile;
  Extent cluster;
  int m;  // Per matrix; in a grouped GEMM, the total.
  int n;
  int batch_count;
  int row_block_count;  // Per matrix; in a grouped GEMM, the total.
  int col_block_count;
  int swizzle_size;
  int split_count;  // Split-K partitions that run in parallel.
  int k_tiles_per_split;
  int k_tile_count;
  const RowBlock* row_block_table;  // Null unless the GEMM is grouped.

  // If true, a partial edge tile is shifted back inside the matrix, and
  // rewrites part of its neighbor with bitwise identical values. TMA takes more
  // than twice as long for an out-of-bounds row as for one in bounds.
  bool shifts_edge_tiles;

  GEMMD_HOST_DEVICE int GetClusterCount() const {
    return split_count * batch_count * row_block_count * col_block_count;
  }

  // A multiple of 8 keeps the tile's loads and stores aligned.
  GEMMD_HOST_DEVICE static int GetLastTileStart(int extent, int tile_extent) {
    return (std::max(extent - tile_extent, 0) + 7) & ~7;
  }

  // Returns the tile of block `rank` of cluster `cluster_index`.
  GEMMD_HOST_DEVICE WorkTileInfo GetWorkTile(unsigned cluster_index,
                                             unsigned rank) const {
    const unsigned clusters_per_matrix = row_block_count * col_block_count;
    const unsigned split_batch_index = cluster_index / clusters_per_matrix;
    const int split_index = split_batch_index / batch_count;
    const int batch_index = split_batch_index - split_index * batch_count;

    const unsigned index_in_matrix =
        cluster_index - split_batch_index * clusters_per_matrix;
    const int group_first_row_block =
        index_in_matrix / (swizzle_size * col_block_count) * swizzle_size;
    const unsigned index_in_group =
        index_in_matrix - group_first_row_block * col_block_count;
    const unsigned group_height =
        std::min(swizzle_size, row_block_count - group_first_row_block);
    const int col_block = index_in_group / group_height;
    const int row_block =
        group_first_row_block + (index_in_group - col_block * group_height);

    const RowBlock row_range =
        row_block_table != nullptr
            ? row_block_table[row_block]
            : RowBlock{batch_index * m + row_block * cluster.m * tile.m,
                       batch_index * m + m, batch_index};
    const int col_rank = rank / cluster.m;
    int row = row_range.row + (rank - col_rank * cluster.m) * tile.m;
    int col = (col_block * cluster.n + col_rank) * tile.n;
    if (shifts_edge_tiles) {
      row = std::min(row, batch_index * m + GetLastTileStart(m, tile.m));
      col = std::min(col, GetLastTileStart(n, tile.n));
    }
    const int first_k_tile = split_index * k_tiles_per_split;
    return {.row = row,
            .row_end = std::min(row + tile.m, row_range.row_end),
            .col = col,
            .col_end = std::min(col + tile.n, n),
            .batch_index = batch_index,
            .row_in_matrix = row - batch_index * m,
            .b_batch_index = row_range.b_batch_index,
            .split_index = split_index,
            .first_k_tile = first_k_tile,
            .k_tile_count =
                std::min(k_tiles_per_split, k_tile_count - first_k_tile)};
  }
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_BLOCK_SWIZZLE_H_
