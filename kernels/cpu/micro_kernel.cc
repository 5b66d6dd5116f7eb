#include "kernels/cpu/micro_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "micro_kernel.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gemmd::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Only AVX-512 has enough registers for four accumulator vectors per row.
constexpr int kMaxVectorsPerRow = HWY_MAX_BYTES == 64 ? 4 : 2;

// A vector type whose size is a compile-time constant, as arrays require.
template <typename Real>
using Tag = hn::CappedTag<Real, 64 / sizeof(Real)>;

template <typename Real>
constexpr int64_t kLaneCount = hn::MaxLanes(Tag<Real>());

// Returns a * b + accumulator. For integers, a * b is the dot product of two
// pairs of int16_t.
template <typename V>
HWY_INLINE V MultiplyAccumulate(V a, V b, V accumulator) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::MulAdd(a, b, accumulator);
  } else {
#if HWY_TARGET == HWY_AVX3_DL
    // Highway 1.0 detects VNNI, but does not use it, and its intrinsic does not
    // compile under Highway's target attributes.
    asm("vpdpwssd %2, %1, %0" : "+v"(accumulator.raw) : "v"(a.raw), "v"(b.raw));
    return accumulator;
#elif HWY_TARGET == HWY_SCALAR
    return V(accumulator.raw + (a.raw >> 16) * (b.raw >> 16) +
             static_cast<int16_t>(a.raw) * static_cast<int16_t>(b.raw));
#else
    const Tag<int32_t> tag;
    const hn::Repartition<int16_t, Tag<int32_t>> int16_tag;
    V second_products = hn::Zero(tag);
    const V first_products = hn::ReorderWidenMulAccumulate(
        tag, hn::BitCast(int16_tag, a), hn::BitCast(int16_tag, b),
        hn::Zero(tag), second_products);
    return hn::Add(accumulator,
                   hn::RearrangeToOddPlusEven(first_products, second_products));
#endif
  }
}

// Computes the micro-tile of kRowCount rows and kVectorCount vectors that
// starts at column `col`.
template <int kRowCount, int kVectorCount, typename Real>
HWY_INLINE void ComputeMicroTile(const MicroKernelArgs<Real>& args,
                                 int64_t col) {
  const Tag<Real> tag;
  constexpr int kAccumulatorCount = kRowCount * kVectorCount;
  const auto get_offset = [col](int vector_index) {
    return vector_index / kVectorCount * kPanelWidth + col +
           vector_index % kVectorCount * kLaneCount<Real>;
  };
  // A local copy, which stores to the accumulators cannot alias.
  const MicroKernelArgs<Real> local_args = args;

  hn::Vec<Tag<Real>> accumulators[kAccumulatorCount];
#pragma GCC unroll 24
  for (int j = 0; j < kAccumulatorCount; ++j) {
    accumulators[j] =
        local_args.initial_accumulators
            ? hn::LoadU(tag, local_args.initial_accumulators + get_offset(j))
            : hn::Zero(tag);
    __builtin_prefetch(local_args.accumulators + get_offset(j));
  }
  const Real* b = local_args.b + col;
#pragma GCC unroll 2
  for (int64_t i = 0; i < local_args.k; ++i, b += local_args.b_stride) {
#pragma GCC unroll 24
    for (int j = 0; j < kAccumulatorCount; ++j) {
      accumulators[j] = MultiplyAccumulate(
          hn::Set(tag, local_args.a[j / kVectorCount * kMaxBlockK<Real> + i]),
          hn::LoadU(tag, b + j % kVectorCount * kLaneCount<Real>),
          accumulators[j]);
    }
  }
#pragma GCC unroll 24
  for (int j = 0; j < kAccumulatorCount; ++j) {
    for (const Real* addend : local_args.addends) {
      if (addend) {
        accumulators[j] =
            hn::Add(hn::LoadU(tag, addend + get_offset(j)), accumulators[j]);
      }
    }
    hn::StoreU(accumulators[j], tag, local_args.accumulators + get_offset(j));
  }
}

template <int kRowCount, typename Real>
void DispatchMicroTiles(const MicroKernelArgs<Real>& args) {
  if constexpr (kRowCount > 1) {
    if (args.m < kRowCount) return DispatchMicroTiles<kRowCount - 1>(args);
  }
  constexpr int64_t kMicroTileN = kMaxVectorsPerRow * kLaneCount<Real>;
  int64_t col = 0;
  for (; args.n - col > kMicroTileN / 2; col += kMicroTileN) {
    ComputeMicroTile<kRowCount, kMaxVectorsPerRow>(args, col);
  }
  for (; col < args.n; col += kLaneCount<Real>) {
    ComputeMicroTile<kRowCount, 1>(args, col);
  }
}

void RunMicroKernelF32(const MicroKernelArgs<float>& args) {
  DispatchMicroTiles<kMicroTileM>(args);
}
void RunMicroKernelF64(const MicroKernelArgs<double>& args) {
  DispatchMicroTiles<kMicroTileM>(args);
}
void RunMicroKernelI32(const MicroKernelArgs<int32_t>& args) {
  DispatchMicroTiles<kMicroTileM>(args);
}

}  // namespace gemmd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gemmd::cpu {

HWY_EXPORT(RunMicroKernelF32);
HWY_EXPORT(RunMicroKernelF64);
HWY_EXPORT(RunMicroKernelI32);

void RunMicroKernel(const MicroKernelArgs<float>& args) {
  HWY_DYNAMIC_DISPATCH(RunMicroKernelF32)(args);
}
void RunMicroKernel(const MicroKernelArgs<double>& args) {
  HWY_DYNAMIC_DISPATCH(RunMicroKernelF64)(args);
}
void RunMicroKernel(const MicroKernelArgs<int32_t>& args) {
  HWY_DYNAMIC_DISPATCH(RunMicroKernelI32)(args);
}

}  // namespace gemmd::cpu
#endif  // HWY_ONCE
