// Packs operands into the layout and element type that the micro-kernel reads.
//
// A panel holds kPanelWidth columns of op(B): the element (k_index, j) is at
// k_index * kPanelWidth + j. Columns beyond n are zero.

#ifndef GEMMD_KERNELS_CPU_PANEL_H_
#define GEMMD_KERNELS_CPU_PANEL_H_

#include <cstddef>
#include <cstdint>

#include "kernels/backend.h"
#include "kernels/subproblem.h"

namespace gemmd::cpu {

// Writes panel `panel_index` of `b`, with its dtype unchanged, at that panel's
// offset in `packed_weight`.
void PackPanel(const WeightShape& shape, const Operand& b, int64_t panel_index,
               void* packed_weight);

// A submatrix of an operand in its storage order: `outer_extent` vectors of
// `inner_extent` contiguous elements.
struct SubmatrixView {
  const std::byte* data = nullptr;
  int64_t outer_extent = 0;
  int64_t inner_extent = 0;
  int64_t stride = 0;  // Between vectors, in elements.
  DType dtype = DType::kF32;
  bool is_k_major = false;  // Whether the inner dimension is K.
};

// Returns the submatrix `mn_range` x `k_range` of `operand`. For
// Layout::kPanels, `mn_range` must lie within one panel.
SubmatrixView GetSubmatrixView(const Operand& operand, DType dtype,
                               Range mn_range, Range k_range);

// The destination and options of WidenSubmatrix().
template <typename Real>
struct WidenParams {
  Real* destination = nullptr;
  int64_t stride = 0;
  bool transpose = false;  // Each source vector becomes a column, not a row.
  Precision precision = Precision::kFull;
};

// The largest `inner_extent` that WidenSubmatrix() can transpose.
inline constexpr int64_t kMaxTransposedLength = 512;

// Converts each element of `view` exactly or, with Precision::kTF32, to the
// nearest tf32.
void WidenSubmatrix(const SubmatrixView& view,
                    const WidenParams<float>& params);
void WidenSubmatrix(const SubmatrixView& view,
                    const WidenParams<double>& params);

// Converts int8 elements to pairs of int16_t along K, and pads an odd K extent
// with 0. Requires view.inner_extent <= kMaxTransposedLength.
void WidenSubmatrix(const SubmatrixView& view,
                    const WidenParams<int32_t>& params);

}  // namespace gemmd::cpu

#endif  // GEMMD_KERNELS_CPU_PANEL_H_
