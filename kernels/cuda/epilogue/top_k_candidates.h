// Per-row lists of the scores that can still be in the top k. A top-k GEMM
// processes its columns in chunks, and writes these lists instead of D.

#ifndef GEMMD_KERNELS_CUDA_EPILOGUE_TOP_K_CANDIDATES_H_
#define GEMMD_KERNELS_CUDA_EPILOGUE_TOP_K_CANDIDATES_H_

#include <cstdint>

namespace gemmd::cuda {

template <typename Score>
struct alignas(2 * sizeof(Score)) Candidate {
  Score score;
  int col;
};

// The header at the start of each row of D. It is followed by the top k of the
// previous chunks, and then by the current chunk's candidates in any order.
template <typename Score>
struct alignas(Candidate<Score>) CandidateList {
  // Minimum score of a new candidate. NaN rejects every score.
  Score threshold;
  int count;  // A value above the capacity means that the list overflowed.

  // Returns the entry count of a list whose total size is `bytes`.
  static constexpr int GetCapacity(int64_t bytes) {
    return static_cast<int>(bytes / sizeof(Candidate<Score>)) - 1;
  }

  constexpr Candidate<Score>* entries() {
    return reinterpret_cast<Candidate<Score>*>(this + 1);
  }
};

struct TopKFilter {
  enum class Mode : uint8_t {
    kDisabled,
    // For the first chunk: writes entry `col`, and does not update `count`.
    kKeepAll,
    kAboveThreshold,
  };

  Mode mode = Mode::kDisabled;
  int first_col = 0;  // The launch's column offset in the complete B.
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_EPILOGUE_TOP_K_CANDIDATES_H_
