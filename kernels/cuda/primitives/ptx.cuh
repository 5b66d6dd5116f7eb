// One wrapper per PTX instruction. Shared memory is passed as a 32-bit address.
// The MMA instructions are in ptx_mma.cuh.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_PTX_CUH_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_PTX_CUH_

#include <cuda.h>

#include <cstdint>

namespace gemmd::cuda {

// Reinterprets a pair of 16-bit floats as a 32-bit register.
template <typename Pair>
__device__ uint32_t CastToUint32(Pair pair) {
  static_assert(sizeof(Pair) == sizeof(uint32_t));
  return reinterpret_cast<const uint32_t&>(pair);
}

}  // namespace gemmd::cuda

namespace gemmd::cuda::ptx {

__device__ inline uint32_t GetSmemAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The read is volatile, so the compiler cannot hoist addresses derived from it
// and keep them in registers across a mainloop.
__device__ inline int ReadLaneId() {
  int lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  __builtin_assume(lane >= 0 && lane < 32);
  return lane;
}

// Loads from global memory, in program order with other volatile loads.
template <typename T>
__device__ T LoadVolatileGlobal(const T* source) {
  T value;
  auto* words = reinterpret_cast<uint32_t*>(&value);
#pragma unroll
  for (int i = 0; i < sizeof(T) / 4; i += sizeof(T) >= 16 ? 4 : 1) {
    const auto* address = reinterpret_cast<const uint32_t*>(source) + i;
    if constexpr (sizeof(T) >= 16) {
      asm volatile("ld.volatile.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[i]), "=r"(words[i + 1]), "=r"(words[i + 2]),
                     "=r"(words[i + 3])
                   : "l"(address));
    } else {
      asm volatile("ld.volatile.global.b32 %0, [%1];"
                   : "=r"(words[i])
                   : "l"(address));
    }
  }
  return value;
}

inline constexpr int kCacheLineBytes = 128;

// Lets L2 drop the cache line at `address` without a write-back. Its contents
// are undefined until the next write.
__device__ inline void DiscardGlobalL2(const void* address) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(address) : "memory");
}

__device__ inline uint64_t ReadGlobalTimer() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Programmatic dependent launch: blocks until the stream's previous kernel has
// completed and its writes are visible. Kernels do not overlap before sm_90.
__device__ inline void WaitOnDependentGrids() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Allows the stream's next kernel to run up to its WaitOnDependentGrids().
__device__ inline void LaunchDependentGrids() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Reads one word per cache line of `parameter`, a part of the kernel's
// parameters. The constant cache misses then overlap the wait for the previous
// kernel, instead of occurring serially in the epilogue.
template <typename T>
__device__ void PrefetchKernelParameter(const T& parameter) {
  const auto* words = reinterpret_cast<const uint32_t*>(&parameter);
  uint32_t checksum = words[sizeof(T) / 4 - 1];
#pragma unroll
  for (int i = 0; i < sizeof(T) / 4; i += 8) checksum += words[i];
  // Prevents the compiler from eliminating the loads.
  if (checksum == 1) __nanosleep(0);
}

// Copies `bytes` <= 16 to shared memory, and zero-fills up to 16 bytes.
__device__ inline void CpAsync(uint32_t destination, const void* source,
                               int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               :
               : "r"(destination), "l"(source), "r"(bytes)
               : "memory");
}

// Copies 16 bytes to shared memory.
__device__ inline void CpAsync(uint32_t destination, const void* source) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
               :
               : "r"(destination), "l"(source)
               : "memory");
}

// Commits this thread's uncommitted copies as one group.
__device__ inline void CpAsyncCommitGroup() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until at most kPendingGroupCount of this thread's groups are pending.
template <int kPendingGroupCount>
__device__ void CpAsyncWaitGroup() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPendingGroupCount) : "memory");
}

// Loads four 8 x 8 matrices of 16-bit elements per warp. Lane i supplies the
// address of row i % 8 of matrix i / 8, and receives word i % 4 of row i / 4 of
// each matrix.
__device__ inline uint4 LdMatrix(uint32_t row_address) {
  uint4 fragment;
  asm volatile(
      "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(fragment.x), "=r"(fragment.y), "=r"(fragment.z), "=r"(fragment.w)
      : "r"(row_address)
      : "memory");
  return fragment;
}

// Rounds to nearest, with ties away from zero.
__device__ inline uint32_t RoundToTF32(uint32_t bits) {
  asm("cvt.rna.tf32.f32 %0, %0;" : "+r"(bits));
  return bits;
}

// The remaining instructions require sm_90.

// The inverse of LdMatrix().
__device__ inline void StMatrix(uint32_t row_address, uint4 fragment) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
      :
      : "r"(row_address), "r"(fragment.x), "r"(fragment.y), "r"(fragment.z),
        "r"(fragment.w)
      : "memory");
}

// StMatrix() with each matrix transposed.
__device__ inline void StMatrixTrans(uint32_t row_address, uint4 fragment) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
      :
      : "r"(row_address), "r"(fragment.x), "r"(fragment.y), "r"(fragment.z),
        "r"(fragment.w)
      : "memory");
}

// Returns true in one lane of the warp.
__device__ inline bool ElectOne() {
  int is_elected;
  asm volatile(
      "{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.b32 %0, 1, 0, "
      "p;\n}"
      : "=r"(is_elected));
  return is_elected != 0;
}

__device__ inline void InitMbarrier(uint32_t barrier, int arrival_count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(barrier), "r"(arrival_count)
               : "memory");
}

// Makes initialized mbarriers visible to the cluster and to TMA.
__device__ inline void FenceMbarrierInit() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ inline void SyncCluster() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::
                   : "memory");
}

// Arrives, and adds `bytes` to the transaction count of the current phase.
__device__ inline void MbarrierArriveExpectTx(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(barrier), "r"(bytes)
               : "memory");
}

// Maps a shared memory address of this block to block `rank` of the cluster.
__device__ inline uint32_t MapSharedClusterAddress(uint32_t address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// `barrier` is a result of MapSharedClusterAddress().
__device__ inline void MbarrierArriveCluster(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier)
               : "memory");
}

// Blocks until the barrier's phase with `parity` has completed.
__device__ inline void MbarrierWaitParity(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{\n.reg .pred done;\n"
      "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra retry;\n}"
      :
      : "r"(barrier), "r"(parity)
      : "memory");
}

__device__ inline void PrefetchTensorMap(const CUtensorMap& tensor_map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&tensor_map) : "memory");
}

// The box of `tensor_map` at `origin`, and its address in shared memory.
struct TmaBox {
  const CUtensorMap* tensor_map;
  int3 origin;
  uint32_t smem_address;
};

// Returns an L2 eviction policy for TmaLoad().
__device__ inline uint64_t CreateCachePolicy(bool evicts_first) {
  uint64_t policy;
  if (evicts_first) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_unchanged.b64 %0, 1.0;"
        : "=l"(policy));
  }
  return policy;
}

// Completes the box's bytes on `barrier`. Out-of-bounds elements are
// zero-filled.
__device__ inline void TmaLoad(const TmaBox& box, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::"
      "bytes [%0], [%1, {%2, %3, %4}], [%5];"
      :
      : "r"(box.smem_address), "l"(box.tensor_map), "r"(box.origin.x),
        "r"(box.origin.y), "r"(box.origin.z), "r"(barrier)
      : "memory");
}

// TmaLoad() with an L2 cache hint. Omit the hint for data that many SMs load:
// even evict_normal made such GEMMs a third slower.
__device__ inline void TmaLoad(const TmaBox& box, uint32_t barrier,
                               uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::"
      "bytes.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;"
      :
      : "r"(box.smem_address), "l"(box.tensor_map), "r"(box.origin.x),
        "r"(box.origin.y), "r"(box.origin.z), "r"(barrier), "l"(policy)
      : "memory");
}

// TmaLoad() to each block of the cluster whose bit is set in `multicast_mask`.
__device__ inline void TmaLoadMulticast(const TmaBox& box, uint32_t barrier,
                                        uint64_t policy,
                                        uint16_t multicast_mask) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::"
      "bytes.multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], "
      "%6, %7;"
      :
      : "r"(box.smem_address), "l"(box.tensor_map), "r"(box.origin.x),
        "r"(box.origin.y), "r"(box.origin.z), "r"(barrier), "h"(multicast_mask),
        "l"(policy)
      : "memory");
}

// Orders this thread's shared memory accesses before later TMA accesses.
__device__ inline void FenceAsyncProxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Stores the box and commits it as one group. Out-of-bounds elements are
// skipped.
__device__ inline void TmaStore(const TmaBox& box) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group "
      "[%1, {%2, %3, %4}], [%0];\ncp.async.bulk.commit_group;"
      :
      : "r"(box.smem_address), "l"(box.tensor_map), "r"(box.origin.x),
        "r"(box.origin.y), "r"(box.origin.z)
      : "memory");
}

// Waits until all but kPendingGroupCount of this thread's TMA stores have read
// their shared memory.
template <int kPendingGroupCount>
__device__ void TmaStoreWait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPendingGroupCount)
               : "memory");
}

// These two functions set the warpgroup's per-thread register count.
template <int kRegisterCount>
__device__ void DeallocateRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisterCount));
}

template <int kRegisterCount>
__device__ void AllocateRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisterCount));
}

}  // namespace gemmd::cuda::ptx

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_PTX_CUH_
