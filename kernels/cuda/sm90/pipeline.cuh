// The multistage shared memory pipeline between a block's producers and
// consumers (CUTLASS's PipelineTmaAsync). With multicast, producers also write
// to the stages of other blocks, so a stage is empty only when the consumers of
// every block of the cluster have released it.

#ifndef GEMMD_KERNELS_CUDA_SM90_PIPELINE_CUH_
#define GEMMD_KERNELS_CUDA_SM90_PIPELINE_CUH_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/planner/sm90_kernel_traits.h"
#include "kernels/cuda/primitives/ptx.cuh"
#include "kernels/cuda/sm90/kernel_params.h"

namespace gemmd::cuda::sm90 {

// Each thread holds a copy, with its own stage index and phase.
class TmaPipeline {
 public:
  // One for A and one for B.
  static constexpr int kProducerCount = 2;

  __device__ TmaPipeline(const KernelParams& params,
                         const PipelineBarriers& barriers)
      : barriers_address_(ptx::GetSmemAddress(&barriers)),
        first_stage_address_(barriers_address_ +
                             GetFirstStageOffset(params.consumer_warp_count)),
        stage_bytes_(params.stage_bytes),
        stage_count_(params.stage_count),
        cluster_size_(params.swizzle.cluster.area()),
        consumer_group_thread_count_(params.consumer_group_thread_count) {}

  // All threads of the block call it before any other method.
  __device__ void InitBarriers(int consumer_warp_count) const {
    if (threadIdx.x < stage_count_) {
      ptx::InitMbarrier(GetFullBarrier(threadIdx.x), kProducerCount);
      ptx::InitMbarrier(GetEmptyBarrier(threadIdx.x),
                        consumer_warp_count * kWarpSize /
                            consumer_group_thread_count_ * cluster_size_);
      ptx::FenceMbarrierInit();
    }
    // No thread uses a barrier of this block, or of another block of the
    // cluster, before it is initialized.
    __syncthreads();
    if (cluster_size_ > 1) ptx::SyncCluster();
  }

  __device__ int stage_index() const { return stage_index_; }
  __device__ uint32_t first_stage_address() const {
    return first_stage_address_;
  }
  __device__ uint32_t stage_offset() const { return stage_offset_; }
  __device__ uint32_t stage_address() const {
    return first_stage_address_ + stage_offset_;
  }

  __device__ void AdvanceStage() {
    stage_offset_ += stage_bytes_;
    if (++stage_index_ == stage_count_) {
      stage_index_ = 0;
      stage_offset_ = 0;
      phase_ ^= 1;
    }
  }

  // Waits until the current stage is empty. Returns its full barrier, which
  // then expects `transaction_bytes`. CUTLASS's producer_acquire.
  __device__ uint32_t AcquireStage(int transaction_bytes) const {
    ptx::MbarrierWaitParity(GetEmptyBarrier(stage_index_), phase_ ^ 1);
    ptx::MbarrierArriveExpectTx(GetFullBarrier(stage_index_),
                                transaction_bytes);
    return GetFullBarrier(stage_index_);
  }

  // Keeps the block, and therefore its barriers, alive until every consumer of
  // the cluster has arrived on them. CUTLASS's producer_tail.
  __device__ void WaitForConsumers() {
    if (cluster_size_ == 1) return;
#pragma unroll 1
    for (int i = 0; i < stage_count_; ++i, AdvanceStage()) {
      ptx::MbarrierWaitParity(GetEmptyBarrier(stage_index_), phase_ ^ 1);
    }
  }

  // Waits until the current stage is full. CUTLASS's consumer_wait.
  __device__ void WaitForStage() const {
    ptx::MbarrierWaitParity(GetFullBarrier(stage_index_), phase_);
  }

  // Called by all threads of a consumer group; its thread i arrives on the
  // empty barrier of block i. CUTLASS's consumer_release.
  __device__ void ReleaseStage(int stage_index) const {
    const int rank = threadIdx.x & (consumer_group_thread_count_ - 1);
    if (rank < cluster_size_) {
      ptx::MbarrierArriveCluster(
          ptx::MapSharedClusterAddress(GetEmptyBarrier(stage_index), rank));
    }
  }

 private:
  __device__ uint32_t GetFullBarrier(int stage_index) const {
    return barriers_address_ + offsetof(PipelineBarriers, full_barriers) +
           stage_index * sizeof(uint64_t);
  }
  __device__ uint32_t GetEmptyBarrier(int stage_index) const {
    return barriers_address_ + offsetof(PipelineBarriers, empty_barriers) +
           stage_index * sizeof(uint64_t);
  }

  uint32_t barriers_address_;
  uint32_t first_stage_address_;
  int stage_bytes_;
  int stage_count_;
  int cluster_size_;
  int consumer_group_thread_count_;
  int stage_index_ = 0;
  uint32_t stage_offset_ = 0;
  uint32_t phase_ = 0;
};

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_PIPELINE_CUH_
