// Binds a validated operation to memory addresses, in the kernels' terms.

#ifndef GEMMD_SERVER_SCHEDULER_JOB_DESCRIPTOR_H_
#define GEMMD_SERVER_SCHEDULER_JOB_DESCRIPTOR_H_

#include "common/tensor/operands.h"
#include "common/tensor/operation.h"
#include "kernels/problem.h"
#include "server/scheduler/subtask_iterator.h"

namespace gemmd {

// A tensor at an address that kernels can access. Absent if `spec` is null.
struct TensorBinding {
  const TensorSpec* spec = nullptr;
  const void* data = nullptr;
  MemorySpace memory = MemorySpace::kDevice;
  const Operand* packed = nullptr;  // The packed layout of a resident B.
};

struct TensorBindings {
  OperandArray<TensorBinding> inputs;
  void* d = nullptr;
  void* indices = nullptr;
};

// The caller sets the ranges that must be copied to and from the device.
JobDescriptor MakeJobDescriptor(const Operation& op,
                                const TensorBindings& bindings);

}  // namespace gemmd

#endif  // GEMMD_SERVER_SCHEDULER_JOB_DESCRIPTOR_H_
