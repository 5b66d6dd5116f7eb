// The micro-kernel: multiplies up to kMicroTileM rows of A by one panel of B,
// with the accumulators in vector registers.

#ifndef GEMMD_KERNELS_CPU_MICRO_KERNEL_H_
#define GEMMD_KERNELS_CPU_MICRO_KERNEL_H_

#include <array>
#include <cstdint>
#include <type_traits>

#include "kernels/problem.h"

namespace gemmd::cpu {

// MR in BLIS. With four vectors per row, the accumulators occupy 24 of
// AVX-512's 32 registers.
inline constexpr int64_t kMicroTileM = 6;

// The number of operand elements in one Real, which is float, double or, for
// int8 inputs, int32_t. An int32_t of A or B holds two elements that are
// adjacent along K, each as an int16_t.
template <typename Real>
inline constexpr int64_t kElementsPerWord = std::is_integral_v<Real> ? 2 : 1;

// KC in BLIS, in units of Real. A panel of this K extent is 32 KiB, so it stays
// in the L1 cache while all micro-tiles of a row block read it.
template <typename Real>
inline constexpr int64_t kMaxBlockK = 512 / sizeof(Real);

// Partial results that are added, in order, after the K loop: the partition's
// earlier promotion intervals, then the earlier partitions. Null is skipped.
template <typename Real>
using Addends = std::array<const Real*, 2>;

// One K block of one micro-tile. `b` has kPanelWidth readable columns.
// `initial_accumulators`, `addends` and `accumulators` are row-major with a row
// stride of kPanelWidth, and may alias each other.
template <typename Real>
struct MicroKernelArgs {
  int64_t m = 0;  // 1 to kMicroTileM.
  int64_t n = 0;  // Later columns may be overwritten too.
  int64_t k = 0;
  const Real* a = nullptr;  // (row, i) is at row * kMaxBlockK + i.
  const Real* b = nullptr;  // (i, col) is at i * b_stride + col.
  int64_t b_stride = 0;
  const Real* initial_accumulators = nullptr;  // Null starts from zero.
  Addends<Real> addends = {};
  Real* accumulators = nullptr;
};

// Updates each accumulator with one FMA per K index, in increasing order. On a
// processor without FMA, each product is rounded before it is added.
void RunMicroKernel(const MicroKernelArgs<float>& args);
void RunMicroKernel(const MicroKernelArgs<double>& args);
void RunMicroKernel(const MicroKernelArgs<int32_t>& args);

}  // namespace gemmd::cpu

#endif  // GEMMD_KERNELS_CPU_MICRO_KERNEL_H_
