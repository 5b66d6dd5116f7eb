#include "kernels/cpu/macro_kernel.h"

#include <algorithm>
#include <memory>

#include "common/base/integer_math.h"
#include "kernels/cpu/micro_kernel.h"
#include "kernels/cpu/panel.h"

namespace gemmd::cpu {
namespace {

constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kPageBytes = 4096;

// The K block size for a memory-bound tile with an MN-major B. Reading fewer
// rows of B at a time raises the memory bandwidth: 1.5x at 16 x 4096 x 4096 in
// f32.
constexpr int64_t kMemoryBoundBlockK = 32;

template <typename Real>
struct alignas(kCacheLineBytes) ScratchBuffers {
  static ScratchBuffers& GetThreadLocalInstance() {
    // Uninitialized, so that a small tile touches only a few pages.
    thread_local const auto scratch =
        std::make_unique_for_overwrite<ScratchBuffers>();
    return *scratch;
  }

  Real a[kMaxTileM * kMaxBlockK<Real>];
  Real b[kMaxBlockK<Real> * kPanelWidth];
  Real interval[kMaxTileM * kMaxTileN];
  Real partition[kMaxTileM * kMaxTileN];
  Real total[kMaxTileM * kMaxTileN];
};

// Prefetches a submatrix in `step_count` equal steps, so that its loads overlap
// the micro-kernel calls on the previous submatrix.
class Prefetcher {
 public:
  Prefetcher(const SubmatrixView& view, int64_t step_count)
      : view_(view),
        vectors_per_step_(CeilDiv(view.outer_extent, step_count)) {}

  void PrefetchNextStep() {
    const int64_t element_size = GetElementSize(view_.dtype);
    const int64_t end_index =
        std::min(vector_index_ + vectors_per_step_, view_.outer_extent);
    for (; vector_index_ < end_index; ++vector_index_) {
      const std::byte* data =
          view_.data + vector_index_ * view_.stride * element_size;
      for (int64_t i = 0; i < view_.inner_extent * element_size;
           i += kCacheLineBytes) {
        __builtin_prefetch(data + i, /*rw=*/0, /*locality=*/2);
      }
    }
  }

 private:
  SubmatrixView view_;
  int64_t vectors_per_step_;
  int64_t vector_index_ = 0;
};

// Prefetches part of a panel with its pages interleaved, one cache line per
// page. The hardware prefetcher runs ahead within every active page, so an f32
// GEMM with m = 1 takes 20% less time on a Xeon than with sequential pages.
void PrefetchPagesInterleaved(const SubmatrixView& panel) {
  const int64_t bytes =
      panel.outer_extent * kPanelWidth * GetElementSize(panel.dtype);
  for (int64_t page_offset = 0; page_offset < kPageBytes;
       page_offset += kCacheLineBytes) {
    for (int64_t offset = page_offset; offset < bytes; offset += kPageBytes) {
      __builtin_prefetch(panel.data + offset, /*rw=*/0, /*locality=*/2);
    }
  }
}

// The K range and accumulator buffers of one K block; see MicroKernelArgs.
template <typename Real>
struct KBlock {
  Range k_range;
  const Real* initial_accumulators = nullptr;
  Addends<Real> addends = {};
  Real* accumulators = nullptr;
};

template <typename Real>
class MacroKernel {
 public:
  MacroKernel(const AccumulationOrder& accumulation_order, const Tile& tile)
      : accumulation_order_(accumulation_order),
        tile_(tile),
        b_(tile.row_block->subproblems.front().b) {}

  // Accumulates `partition` in `accumulators`. If `total` is not null, the last
  // K block adds the partition's result to `total` instead, which saves a pass
  // over both buffers.
  void AccumulatePartition(int64_t partition, Real* accumulators, Real* total) {
    const int64_t k_begin = partition * accumulation_order_.partition_k;
    const int64_t k_end = std::min(k_begin + accumulation_order_.partition_k,
                                   accumulation_order_.k);
    for (int64_t i = k_begin; i < k_end;
         i += accumulation_order_.promotion_interval_k) {
      Real* final_total = i + accumulation_order_.promotion_interval_k >= k_end
                              ? total
                              : nullptr;
      AccumulateInterval(
          {i, std::min(accumulation_order_.promotion_interval_k, k_end - i)},
          {i == k_begin ? nullptr : accumulators, final_total},
          final_total ? final_total : accumulators);
    }
  }

 private:
  // Sets `accumulators` to the result of the promotion interval `k_range`, plus
  // the `addends`.
  void AccumulateInterval(Range k_range, Addends<Real> addends,
                          Real* accumulators) {
    Real* interval_accumulators =
        addends == Addends<Real>{} ? accumulators : scratch_.interval;
    const int64_t k_end = k_range.first + k_range.count;
    const int64_t block_k =
        b_.layout == Layout::kMNMajor && row_count_ <= kMaxMemoryBoundM
            ? kMemoryBoundBlockK
            : kMaxBlockK<Real> * kElementsPerWord<Real>;
    for (int64_t i = k_range.first; i < k_end; i += block_k) {
      const bool is_last_block = i + block_k >= k_end;
      const KBlock<Real> k_block{
          .k_range = {i, std::min(block_k, k_end - i)},
          .initial_accumulators =
              i == k_range.first ? nullptr : interval_accumulators,
          .addends = is_last_block ? addends : Addends<Real>{},
          .accumulators = is_last_block ? accumulators : interval_accumulators};
      WidenA(k_block.k_range);
      for (int64_t col = 0; col < tile_.column_range.count;
           col += kPanelWidth) {
        MultiplyPanel(k_block, col);
      }
    }
  }

  SubmatrixView GetAView(const Problem& subproblem, Range k_range) const {
    return GetSubmatrixView(subproblem.a, accumulation_order_.dtype,
                            {0, subproblem.m}, k_range);
  }

  SubmatrixView GetBPanelView(int64_t col, Range k_range) const {
    const Range mn_range{tile_.column_range.first + col,
                         std::min(kPanelWidth, tile_.column_range.count - col)};
    return GetSubmatrixView(b_, accumulation_order_.dtype, mn_range, k_range);
  }

  void WidenA(Range k_range) {
    Real* destination = scratch_.a;
    for (const Problem& subproblem : tile_.row_block->subproblems) {
      WidenSubmatrix(
          GetAView(subproblem, k_range),
          WidenParams<Real>{.destination = destination,
                            .stride = kMaxBlockK<Real>,
                            .transpose = subproblem.a.layout != Layout::kKMajor,
                            .precision = accumulation_order_.precision});
      destination += subproblem.m * kMaxBlockK<Real>;
    }
  }

  // Returns arguments with the B fields set. They refer to B itself if it needs
  // no conversion or packing, and otherwise to a widened copy in the scratch
  // buffer.
  MicroKernelArgs<Real> WidenB(int64_t col, Range k_range) {
    const SubmatrixView panel = GetBPanelView(col, k_range);
    MicroKernelArgs<Real> args{
        .n = std::min(kPanelWidth, tile_.column_range.count - col),
        .k = CeilDiv(k_range.count, kElementsPerWord<Real>),
        .b = reinterpret_cast<const Real*>(panel.data),
        .b_stride = panel.stride};
    const bool has_compute_type =
        GetElementSize(panel.dtype) == sizeof(Real) &&
        accumulation_order_.precision == Precision::kFull;
    const bool has_usable_layout =
        b_.layout == Layout::kPanels ||
        (b_.layout == Layout::kMNMajor && row_count_ <= kMicroTileM &&
         args.n == kPanelWidth);
    if (has_compute_type && has_usable_layout) return args;
    WidenSubmatrix(
        panel, WidenParams<Real>{.destination = scratch_.b,
                                 .stride = kPanelWidth,
                                 .transpose = b_.layout == Layout::kKMajor,
                                 .precision = accumulation_order_.precision});
    args.b = scratch_.b;
    args.b_stride = kPanelWidth;
    return args;
  }

  void MultiplyPanel(const KBlock<Real>& k_block, int64_t col) {
    const int64_t micro_tile_count = CeilDiv(row_count_, kMicroTileM);
    const int64_t k_end = k_block.k_range.first + k_block.k_range.count;
    const Range next_k_range{
        k_end, std::min(k_block.k_range.count, accumulation_order_.k - k_end)};
    const bool is_last_panel = col + kPanelWidth >= tile_.column_range.count;
    const SubmatrixView next_panel =
        is_last_panel ? GetBPanelView(0, next_k_range)
                      : GetBPanelView(col + kPanelWidth, k_block.k_range);
    const bool interleaves_pages =
        row_count_ <= kMaxMemoryBoundM && b_.layout == Layout::kPanels;
    if (interleaves_pages) PrefetchPagesInterleaved(next_panel);
    Prefetcher b_prefetcher(interleaves_pages ? SubmatrixView{} : next_panel,
                            micro_tile_count);
    Prefetcher a_prefetcher(
        is_last_panel
            ? GetAView(tile_.row_block->subproblems.front(), next_k_range)
            : SubmatrixView{},
        micro_tile_count);

    MicroKernelArgs<Real> args = WidenB(col, k_block.k_range);
    for (int64_t row = 0; row < row_count_; row += kMicroTileM) {
      a_prefetcher.PrefetchNextStep();
      b_prefetcher.PrefetchNextStep();
      const int64_t offset = col * row_count_ + row * kPanelWidth;
      args.m = std::min(kMicroTileM, row_count_ - row);
      args.a = scratch_.a + row * kMaxBlockK<Real>;
      const auto add_offset = [=](const Real* buffer) {
        return buffer ? buffer + offset : buffer;
      };
      args.initial_accumulators = add_offset(k_block.initial_accumulators);
      args.addends = {add_offset(k_block.addends[0]),
                      add_offset(k_block.addends[1])};
      args.accumulators = k_block.accumulators + offset;
      RunMicroKernel(args);
    }
  }

  const AccumulationOrder& accumulation_order_;
  const Tile& tile_;
  const Operand& b_;
  const int64_t row_count_ = tile_.row_block->row_count;
  ScratchBuffers<Real>& scratch_ =
      ScratchBuffers<Real>::GetThreadLocalInstance();
};

}  // namespace

template <typename Real>
void AccumulatePartition(const AccumulationOrder& accumulation_order,
                         const Tile& tile, int64_t partition,
                         Real* accumulators) {
  MacroKernel<Real>(accumulation_order, tile)
      .AccumulatePartition(partition, accumulators, nullptr);
}

template <typename Real>
Real* AccumulateAllPartitions(const AccumulationOrder& accumulation_order,
                              const Tile& tile) {
  ScratchBuffers<Real>& scratch =
      ScratchBuffers<Real>::GetThreadLocalInstance();
  const int64_t accumulator_count =
      tile.row_block->row_count * RoundUp(tile.column_range.count, kPanelWidth);
  if (accumulation_order.partition_count == 0) {
    std::fill_n(scratch.total, accumulator_count, Real{0});
  }
  MacroKernel<Real> macro_kernel(accumulation_order, tile);
  macro_kernel.AccumulatePartition(0, scratch.total, nullptr);
  for (int partition = 1; partition < accumulation_order.partition_count;
       ++partition) {
    macro_kernel.AccumulatePartition(partition, scratch.partition,
                                     scratch.total);
  }
  return scratch.total;
}

template void AccumulatePartition(const AccumulationOrder&, const Tile&,
                                  int64_t, float*);
template void AccumulatePartition(const AccumulationOrder&, const Tile&,
                                  int64_t, double*);
template void AccumulatePartition(const AccumulationOrder&, const Tile&,
                                  int64_t, int32_t*);
template float* AccumulateAllPartitions(const AccumulationOrder&, const Tile&);
template double* AccumulateAllPartitions(const AccumulationOrder&, const Tile&);
template int32_t* AccumulateAllPartitions(const AccumulationOrder&,
                                          const Tile&);

}  // namespace gemmd::cpu
