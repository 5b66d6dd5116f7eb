#include "server/scheduler/job_descriptor.h"

namespace gemmd {
namespace {

Operand MakeOperand(const TensorBinding& tensor, Layout layout,
                    int64_t mn_extent, int64_t k) {
  if (tensor.packed != nullptr) return *tensor.packed;
  if (mn_extent == 1) layout = Layout::kKMajor;  // Equivalent, and faster.
  return {.data = tensor.data,
          .stride = layout == Layout::kKMajor ? k : mn_extent,
          .layout = layout,
          .memory = tensor.memory,
          .batch_stride = mn_extent * k};
}

// A single value is broadcast.
EpilogueOperand MakeEpilogueOperand(const TensorBinding& tensor,
                                    int64_t row_stride, int32_t col_stride) {
  if (tensor.spec == nullptr) return {};
  const bool is_scalar = GetElementCount(tensor.spec->dims) == 1;
  return {.data = tensor.data,
          .row_stride = is_scalar ? 0 : row_stride,
          .col_stride = is_scalar ? 0 : col_stride,
          .dtype = tensor.spec->dtype};
}

}  // namespace

JobDescriptor MakeJobDescriptor(const Operation& op,
                                const TensorBindings& bindings) {
  const MatmulOptions& options = op.options;
  if (GetByteCount(op.result) == 0) return {};
  const AccumulationOrder accumulation_order =
      SelectAccumulationOrder({.dtype = op.input_dtype(),
                               .precision = options.precision,
                               .n = op.n,
                               .k = op.k,
                               .split_k = options.split_k});
  const Layout a_layout = options.trans_a ? Layout::kMNMajor : Layout::kKMajor;
  const Layout b_layout = options.trans_b ? Layout::kKMajor : Layout::kMNMajor;
  const OperandArray<TensorBinding>& inputs = bindings.inputs;
  const Epilogue epilogue = {
      .d = {bindings.d, op.result_column_count(), op.result.dtype},
      .alpha = options.alpha,
      .beta = options.beta.value_or(0),
      .c = MakeEpilogueOperand(inputs[OperandId::kC], op.n, 1),
      .bias = MakeEpilogueOperand(inputs[OperandId::kBias], 0, 1),
      .scale_a = MakeEpilogueOperand(inputs[OperandId::kScaleA], 1, 0),
      .scale_b = MakeEpilogueOperand(inputs[OperandId::kScaleB], 0, 1),
      .activation = options.activation};
  return {.batch_key = {accumulation_order, op.n, options.top_k.has_value()},
          .row_count = op.row_count(),
          .batch = op.batch,
          .first_problem = {
              .m = op.m,
              .a = MakeOperand(inputs[OperandId::kA], a_layout, op.m, op.k),
              .b = MakeOperand(inputs[OperandId::kB], b_layout, op.n, op.k),
              .epilogue = epilogue,
              .top_k = {options.top_k.value_or(0),
                        static_cast<int32_t*>(bindings.indices)}}};
}

}  // namespace gemmd
