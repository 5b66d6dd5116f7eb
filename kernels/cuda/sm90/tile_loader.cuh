// The sm90 global tile iterator for A and B: one thread iterates over a tile's
// k-tiles and issues their TMA loads. Out-of-bounds elements are zero-filled.

#ifndef GEMMD_KERNELS_CUDA_SM90_TILE_LOADER_CUH_
#define GEMMD_KERNELS_CUDA_SM90_TILE_LOADER_CUH_

#include "kernels/cuda/primitives/ptx.cuh"
#include "kernels/cuda/sm90/kernel_params.h"
#include "kernels/cuda/sm90/pipeline.cuh"

namespace gemmd::cuda::sm90 {

// The blocks of a cluster that share an operand tile with this block.
struct MulticastGroup {
  int index;                // This block's index in the group.
  uint16_t multicast_mask;  // One bit per block rank.
};

// Block ranks are column-major in the cluster. A row of blocks shares its A.
__device__ inline MulticastGroup GetMulticastGroupOfA(Extent cluster,
                                                      int rank) {
  const int first_row_mask =
      ((1 << cluster.area()) - 1) / ((1 << cluster.m) - 1);
  return {rank / cluster.m,
          static_cast<uint16_t>(first_row_mask << rank % cluster.m)};
}

__device__ inline MulticastGroup GetMulticastGroupOfB(Extent cluster,
                                                      int rank) {
  const int index = rank % cluster.m;
  return {index,
          static_cast<uint16_t>(((1 << cluster.m) - 1) << (rank - index))};
}

// The loops are minimal, because one thread runs them, and its time per stage
// limits the throughput of a narrow tile.
class TileLoader {
 public:
  __device__ TileLoader(const TmaLoadParams& load_params, int k_tiles_per_stage,
                        MulticastGroup group)
      : load_params_(load_params),
        k_tiles_per_stage_(k_tiles_per_stage),
        first_row_(min(group.index * load_params.multicast_row_count,
                       load_params.last_multicast_row)),
        multicast_mask_(group.multicast_mask),
        cache_policy_(ptx::CreateCachePolicy(load_params.is_read_once)) {
    ptx::PrefetchTensorMap(load_params.tensor_map);
  }

  // Loads all k-tiles of `tile`, for the operand tile that starts at
  // `mn_index`.
  __device__ void LoadTile(const WorkTileInfo& tile, int batch_index,
                           int mn_index, TmaPipeline& pipeline) const {
    const bool is_k_major = load_params_.layout == Layout::kKMajor;
    const int3 origin = {tile.first_k_tile * load_params_.k_tile_step.x +
                             (is_k_major ? 0 : mn_index),
                         tile.first_k_tile * load_params_.k_tile_step.y +
                             (is_k_major ? mn_index : 0) + first_row_,
                         batch_index * load_params_.batch_step};
    // A resident operand is loaded while the previous kernel is still running.
    if (!load_params_.is_resident) ptx::WaitOnDependentGrids();
    const auto issue_loads = [&](auto load_box) {
      IssueLoads(origin, tile.k_tile_count, pipeline, load_box);
    };
    if (load_params_.is_multicast) {
      issue_loads([&](const ptx::TmaBox& box, uint32_t barrier) {
        ptx::TmaLoadMulticast(box, barrier, cache_policy_, multicast_mask_);
      });
    } else if (load_params_.is_read_once) {
      issue_loads([&](const ptx::TmaBox& box, uint32_t barrier) {
        ptx::TmaLoad(box, barrier, cache_policy_);
      });
    } else {
      issue_loads([](const ptx::TmaBox& box, uint32_t barrier) {
        ptx::TmaLoad(box, barrier);
      });
    }
  }

 private:
  template <typename LoadFunction>
  __device__ void IssueLoads(int3 origin, int k_tile_count,
                             TmaPipeline& pipeline,
                             LoadFunction load_box) const {
    const int offset =
        load_params_.stage_offset + first_row_ * load_params_.row_bytes;
    const int k_tile_bytes = load_params_.box_count * load_params_.box_bytes;
#pragma unroll 1
    do {
      const int stage_k_tile_count = min(k_tile_count, k_tiles_per_stage_);
      ptx::TmaBox box = {&load_params_.tensor_map, origin,
                         pipeline.stage_address() + offset};
      const uint32_t end_address =
          box.smem_address + stage_k_tile_count * k_tile_bytes;
      const uint32_t barrier =
          pipeline.AcquireStage(stage_k_tile_count * load_params_.load_bytes);
#pragma unroll 1
      do {
        load_box(box, barrier);
        box.origin.x += load_params_.box_step.x;
        box.origin.y += load_params_.box_step.y;
        box.smem_address += load_params_.box_bytes;
      } while (box.smem_address != end_address);
      origin.x += k_tiles_per_stage_ * load_params_.k_tile_step.x;
      origin.y += k_tiles_per_stage_ * load_params_.k_tile_step.y;
      pipeline.AdvanceStage();
      k_tile_count -= k_tiles_per_stage_;
    } while (k_tile_count > 0);
  }

  const TmaLoadParams& load_params_;
  int k_tiles_per_stage_;
  int first_row_;  // Of this block's row range in each box.
  uint16_t multicast_mask_;
  uint64_t cache_policy_;
};

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_TILE_LOADER_CUH_
