// Appends the scores that reach a row's threshold to its candidate list. The
// append order is nondeterministic, but the selection sorts by a total order,
// so the result is deterministic.

#ifndef GEMMD_KERNELS_CUDA_EPILOGUE_TOP_K_FILTER_CUH_
#define GEMMD_KERNELS_CUDA_EPILOGUE_TOP_K_FILTER_CUH_

#include "kernels/cuda/epilogue/epilogue_params.h"
#include "kernels/cuda/epilogue/global_tile_iterator.cuh"
#include "kernels/cuda/epilogue/top_k_candidates.h"

namespace gemmd::cuda {

template <typename Score>
__device__ CandidateList<Score>& GetCandidateList(const Output& d, int row) {
  return *reinterpret_cast<CandidateList<Score>*>(static_cast<Score*>(d.data) +
                                                  row * d.row_stride);
}

template <typename Score>
__device__ int GetCandidateCapacity(const Output& d) {
  return CandidateList<Score>::GetCapacity(d.row_stride * sizeof(Score));
}

template <typename Score, int kElementCount>
__device__ void FilterCandidates(TopKFilter top_k_filter, const Output& d,
                                 const GlobalTileIterator& iterator,
                                 const Fragment<Score, kElementCount>& scores) {
  CandidateList<Score>& list = GetCandidateList<Score>(d, iterator.row());
  const bool keeps_all = top_k_filter.mode == TopKFilter::Mode::kKeepAll;
  const Score threshold = keeps_all ? 0 : list.threshold;
  unsigned pass_mask = 0;
#pragma unroll
  for (int i = 0; i < kElementCount; ++i) {
    if (iterator.IsInBounds(i) &&
        (keeps_all || scores.values[i] >= threshold)) {
      pass_mask |= 1U << i;
    }
  }
  if (pass_mask == 0) return;
  int entry_index = keeps_all ? 0 : atomicAdd(&list.count, __popc(pass_mask));
  if (entry_index > GetCandidateCapacity<Score>(d) - __popc(pass_mask)) return;
#pragma unroll
  for (int i = 0; i < kElementCount; ++i) {
    if ((pass_mask >> i & 1) == 0) continue;
    const int col = top_k_filter.first_col + iterator.col(i);
    list.entries()[keeps_all ? col : entry_index++] = {scores.values[i], col};
  }
}

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_EPILOGUE_TOP_K_FILTER_CUH_
