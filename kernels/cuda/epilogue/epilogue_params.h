// The kernel parameters that describe the output and the epilogue operations.

#ifndef GEMMD_KERNELS_CUDA_EPILOGUE_EPILOGUE_PARAMS_H_
#define GEMMD_KERNELS_CUDA_EPILOGUE_EPILOGUE_PARAMS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/epilogue/output_tile_thread_map.h"
#include "kernels/cuda/epilogue/top_k_candidates.h"
#include "kernels/cuda/primitives/device_operand.h"
#include "kernels/problem.h"

namespace gemmd::cuda {

// The operands of a bf16x3 GEMM, from which non-finite accumulators are
// recomputed. `a.data` is null for every other GEMM.
struct Bf16x3Operands {
  DeviceOperand a;
  DeviceOperand b;
  int k = 0;
};

// The epilogue operations that a launch requires, in increasing order of cost.
enum class EpilogueKind : uint8_t {
  kConvertOnly,   // Only a conversion to the type of D.
  kUniformScale,  // One scale factor for all elements.
  kUniformScaleAndBias,
  kGeneral,
};

struct EpilogueParams {
  Epilogue epilogue;  // Overridden per problem by `problem_table`.
  GroupedProblemTable problem_table;
  EpilogueKind kind = EpilogueKind::kGeneral;
  StorePattern store_pattern = StorePattern::kVectorized;
  // The partial sums of split s start at row s * rows_per_split.
  int rows_per_split = 0;
  Bf16x3Operands bf16x3_operands;
  TopKFilter top_k_filter;
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_EPILOGUE_EPILOGUE_PARAMS_H_
