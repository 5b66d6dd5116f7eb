// The per-fragment epilogue: linear combination, activation, and then a store
// to D or the top-k filter.

#ifndef GEMMD_KERNELS_CUDA_EPILOGUE_EPILOGUE_CUH_
#define GEMMD_KERNELS_CUDA_EPILOGUE_EPILOGUE_CUH_

#include <type_traits>

#include "kernels/cuda/epilogue/epilogue_params.h"
#include "kernels/cuda/epilogue/global_tile_iterator.cuh"
#include "kernels/cuda/epilogue/top_k_filter.cuh"
#include "kernels/cuda/primitives/bf16x3.cuh"
#include "kernels/cuda/primitives/strided_vector.cuh"
#include "kernels/epilogue.h"

namespace gemmd::cuda {

// The element type of the epilogue's arithmetic (CUTLASS's ElementCompute).
template <typename ElementAccumulator>
using ComputeType = std::conditional_t<std::is_integral_v<ElementAccumulator>,
                                       float, ElementAccumulator>;

// Returns alpha * scale_a * scale_b. Not valid for EpilogueKind::kGeneral.
__device__ inline float LoadUniformScale(const Epilogue& epilogue) {
  const GlobalTileIterator origin({0, 0, 1}, 1);
  return ComputeScale(EpilogueValues<float>{
      .alpha = static_cast<float>(epilogue.alpha),
      .scale_a = origin.LoadFragment<1>(epilogue.scale_a, 1.0F).values[0],
      .scale_b = origin.LoadFragment<1>(epilogue.scale_b, 1.0F).values[0]});
}

// Returns element (row, col) of a bf16x3 GEMM, computed with f32 FMAs.
__device__ inline float ComputeDotProductFma(
    const EpilogueParams& epilogue_params, int row, int col) {
  const auto& [a, b, k] = epilogue_params.bf16x3_operands;
  const int batch_index = row / a.mn_extent;
  const uint16_t* a_vector =
      GetKVector<uint16_t>(a, batch_index, row % a.mn_extent).data;
  const float* b_vector =
      GetKVector<float>(
          b, GetBBatchIndex(epilogue_params.problem_table, row, batch_index),
          col)
          .data;
  float accumulator = 0;
#pragma unroll 1
  for (int i = 0; i < k && !isnan(accumulator); ++i) {
    accumulator = fmaf(LoadFromBf16x3(a_vector, i), b_vector[i], accumulator);
  }
  return accumulator;
}

// Recomputes the accumulators of a bf16x3 GEMM that are Inf or NaN.
template <int kElementCount>
__device__ void RecomputeNonFinite(
    const EpilogueParams& epilogue_params, const GlobalTileIterator& iterator,
    Fragment<float, kElementCount>& accumulators) {
  unsigned non_finite_mask = 0;
#pragma unroll
  for (int i = 0; i < kElementCount; ++i) {
    if (iterator.IsInBounds(i) && !isfinite(accumulators.values[i])) {
      non_finite_mask |= 1U << i;
    }
  }
  for (; non_finite_mask != 0; non_finite_mask &= non_finite_mask - 1) {
    const int element_index = __ffs(non_finite_mask) - 1;
    const float accumulator = ComputeDotProductFma(
        epilogue_params, iterator.row(), iterator.col(element_index));
#pragma unroll  // A dynamic index would spill the fragment to local memory.
    for (int i = 0; i < kElementCount; ++i) {
      if (i == element_index) accumulators.values[i] = accumulator;
    }
  }
}

template <typename ElementCompute, int kElementCount>
__device__ void ApplyEpilogue(
    const Epilogue& epilogue, const GlobalTileIterator& iterator,
    Fragment<ElementCompute, kElementCount>& fragment) {
  EpilogueValues<ElementCompute> epilogue_values = {
      .alpha = static_cast<ElementCompute>(epilogue.alpha)};
  // Avoids a beta of -0.
  if (epilogue.beta != 0) epilogue_values.beta = epilogue.beta;
  epilogue_values.scale_a =
      iterator.LoadFragment<1>(epilogue.scale_a, epilogue_values.scale_a)
          .values[0];
  const auto scale_b = iterator.LoadFragment<kElementCount>(
      epilogue.scale_b, epilogue_values.scale_b);
  const auto bias =
      iterator.LoadFragment<kElementCount>(epilogue.bias, epilogue_values.bias);
  const auto c = iterator.LoadFragment<kElementCount>(
      epilogue.beta != 0 ? epilogue.c : EpilogueOperand{}, epilogue_values.c);
#pragma unroll
  for (int i = 0; i < kElementCount; ++i) {
    epilogue_values.scale_b = scale_b.values[i];
    epilogue_values.bias = bias.values[i];
    epilogue_values.c = c.values[i];
    fragment.values[i] =
        ComputeLinearCombination(fragment.values[i], epilogue_values);
  }
  const Activation activation = epilogue.activation;
  if (activation == Activation::kNone) return;
#pragma unroll 1  // Rotating the fragment avoids replicating the activations.
  for (int iteration = 0; iteration < kElementCount; ++iteration) {
    const ElementCompute activated =
        ApplyActivation(activation, fragment.values[0]);
#pragma unroll
    for (int i = 1; i < kElementCount; ++i) {
      fragment.values[i - 1] = fragment.values[i];
    }
    fragment.values[kElementCount - 1] = activated;
  }
}

// Whether RunEpilogue() would only convert and store.
template <typename ElementAccumulator>
__device__ bool IsConvertOnly(const EpilogueParams& epilogue_params) {
  return epilogue_params.kind == EpilogueKind::kConvertOnly &&
         epilogue_params.top_k_filter.mode == TopKFilter::Mode::kDisabled &&
         epilogue_params.bf16x3_operands.a.data == nullptr &&
         (!std::is_integral_v<ElementAccumulator> ||
          epilogue_params.epilogue.d.dtype == DType::kI32);
}

// Requires `iterator` to be in bounds. Its row index is relative to the launch,
// not to a problem of a grouped GEMM.
template <typename ElementAccumulator, int kElementCount>
__device__ void RunEpilogue(
    const EpilogueParams& epilogue_params, GlobalTileIterator iterator,
    Fragment<ElementAccumulator, kElementCount> accumulators) {
  if constexpr (std::is_same_v<ElementAccumulator, float>) {
    if (epilogue_params.bf16x3_operands.a.data != nullptr) {
      RecomputeNonFinite(epilogue_params, iterator, accumulators);
    }
  }
  Fragment<ComputeType<ElementAccumulator>, kElementCount> values;
#pragma unroll
  for (int i = 0; i < kElementCount; ++i) {
    values.values[i] = accumulators.values[i];
  }

  Output d = epilogue_params.epilogue.d;
  if (epilogue_params.kind != EpilogueKind::kConvertOnly) {
    const Epilogue* epilogue = &epilogue_params.epilogue;
    if (epilogue_params.problem_table.problems != nullptr) {
      const GroupedProblem& problem =
          epilogue_params.problem_table.problems
              [epilogue_params.problem_table.problem_indices[iterator.row()]];
      epilogue = &problem.epilogue;
      iterator.AddRowOffset(-problem.first_row);
    }
    d = epilogue->d;
    ApplyEpilogue(*epilogue, iterator, values);
  }
  if (epilogue_params.top_k_filter.mode != TopKFilter::Mode::kDisabled) {
    FilterCandidates(epilogue_params.top_k_filter, d, iterator, values);
  } else if (std::is_integral_v<ElementAccumulator> && d.dtype == DType::kI32) {
    iterator.StoreFragment<ElementAccumulator>(d, accumulators);
  } else {
    VisitStoredType<ComputeType<ElementAccumulator>>(d.dtype, [&](auto stored) {
      iterator.StoreFragment<decltype(stored)>(d, values);
    });
  }
}

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_EPILOGUE_EPILOGUE_CUH_
