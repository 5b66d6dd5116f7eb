// The fields of gemmd.v1's matmul messages that belong to each OperandId.

#ifndef GEMMD_COMMON_RPC_OPERAND_FIELDS_H_
#define GEMMD_COMMON_RPC_OPERAND_FIELDS_H_

#include <string>

#include "common/tensor/operands.h"
#include "wire/gemmd.pb.h"

namespace gemmd {

// A and C are Tensor fields. The others are Operand fields, which may name a
// weight and so have a version in the response. Unused accessors are null.
struct OperandAccessors {
  using Request = v1::wire::MatmulRequest;
  using Response = v1::wire::MatmulResponse;

  bool (Request::*has_tensor)() const = nullptr;
  const v1::wire::Tensor& (Request::*tensor)() const = nullptr;
  v1::wire::Tensor* (Request::*mutable_tensor)() = nullptr;
  const v1::wire::Operand& (Request::*operand)() const = nullptr;
  v1::wire::Operand* (Request::*mutable_operand)() = nullptr;
  const std::string& (Response::*version)() const = nullptr;
  std::string* (Response::*mutable_version)() = nullptr;
};

#define GEMMD_TENSOR_FIELD(name)                               \
  OperandAccessors {                                           \
    .has_tensor = &v1::wire::MatmulRequest::has_##name,        \
    .tensor = &v1::wire::MatmulRequest::name,                  \
    .mutable_tensor = &v1::wire::MatmulRequest::mutable_##name \
  }
#define GEMMD_OPERAND_FIELD(name)                                          \
  OperandAccessors {                                                       \
    .operand = &v1::wire::MatmulRequest::name,                             \
    .mutable_operand = &v1::wire::MatmulRequest::mutable_##name,           \
    .version = &v1::wire::MatmulResponse::name##_version,                  \
    .mutable_version = &v1::wire::MatmulResponse::mutable_##name##_version \
  }

inline constexpr OperandArray<OperandAccessors> kOperandFields = {
    GEMMD_TENSOR_FIELD(a),        GEMMD_OPERAND_FIELD(b),
    GEMMD_TENSOR_FIELD(c),        GEMMD_OPERAND_FIELD(bias),
    GEMMD_OPERAND_FIELD(scale_a), GEMMD_OPERAND_FIELD(scale_b)};

#undef GEMMD_TENSOR_FIELD
#undef GEMMD_OPERAND_FIELD

struct OperandFieldValue {
  const v1::wire::Tensor* tensor;    // Null unless the operand is inline.
  const v1::wire::Operand* operand;  // Never null; empty for A and C.
};

inline OperandFieldValue GetOperandField(const v1::wire::MatmulRequest& request,
                                         OperandId id) {
  const OperandAccessors& field = kOperandFields[id];
  if (field.operand == nullptr) {
    return {
        (request.*field.has_tensor)() ? &(request.*field.tensor)() : nullptr,
        &v1::wire::Operand::default_instance()};
  }
  const v1::wire::Operand& operand = (request.*field.operand)();
  return {operand.has_tensor() ? &operand.tensor() : nullptr, &operand};
}

}  // namespace gemmd

#endif  // GEMMD_COMMON_RPC_OPERAND_FIELDS_H_
