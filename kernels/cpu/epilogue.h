// The stages after the micro-kernel: the split-K reduction, and the epilogue
// that converts accumulators to D.

#ifndef GEMMD_KERNELS_CPU_EPILOGUE_H_
#define GEMMD_KERNELS_CPU_EPILOGUE_H_

#include <cstdint>

#include "kernels/problem.h"

namespace gemmd::cpu {

// With 512, A is reloaded so often that a 2048^3 f32 GEMM runs 4% slower.
inline constexpr int64_t kMaxTileN = 1024;

// A view of one tile's accumulators, stored as consecutive row-major panels of
// kPanelWidth columns.
template <typename Real>
struct AccumulatorTile {
  Real* GetPointer(int64_t row, int64_t col) const {
    return data + col / kPanelWidth * panel_stride + row * kPanelWidth +
           col % kPanelWidth;
  }

  Real* data = nullptr;
  int64_t panel_stride = 0;
  int64_t row_count = 0;
  int64_t column_count = 0;  // At most kMaxTileN.
};

// Computes destination[i] += source[i] for each i below `count`.
void AddAccumulators(const float* source, int64_t count, float* destination);
void AddAccumulators(const double* source, int64_t count, double* destination);
void AddAccumulators(const int32_t* source, int64_t count,
                     int32_t* destination);

// Writes the first tile.row_count x tile.column_count elements of epilogue.d.
// Computes in f64 for an f64 D and otherwise in f32, as the GPU does.
void ApplyEpilogue(const AccumulatorTile<float>& tile,
                   const Epilogue& epilogue);
void ApplyEpilogue(const AccumulatorTile<double>& tile,
                   const Epilogue& epilogue);
void ApplyEpilogue(const AccumulatorTile<int32_t>& tile,
                   const Epilogue& epilogue);

}  // namespace gemmd::cpu

#endif  // GEMMD_KERNELS_CPU_EPILOGUE_H_
