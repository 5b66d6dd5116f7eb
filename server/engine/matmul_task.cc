#include "server/engine/matmul_task.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/integer_math.h"
#include "common/base/status_macros.h"
#include "common/tensor/convert.h"
#include "server/memory/staging_buffer.h"

namespace gemmd {
namespace {

// Up to this size, kernels access pinned memory over PCIe faster than a
// separate copy would transfer it.
constexpr int64_t kMaxZeroCopyBytes = 128 << 10;

int64_t AlignBytes(int64_t bytes) {
  return RoundUp(bytes, AdmissionController::kAlignment);
}

// Converts an f32 A to `dtype`, in blocks that fit the L1 cache.
absl::Status CopyRoundedA(const InlineTensor& a, DType dtype,
                          std::byte* destination) {
  float block[4096];
  constexpr int64_t kF32Bytes = sizeof(float);
  const int64_t element_count = a.buffer.range.size / kF32Bytes;
  for (int64_t first = 0; first < element_count; first += std::ssize(block)) {
    const int64_t count = std::min(element_count - first, std::ssize(block));
    a.buffer.source->Copy(
        {a.buffer.range.offset + first * kF32Bytes, count * kF32Bytes}, block);
    GEMMD_RETURN_IF_ERROR(CheckRoundA({{DType::kF32, {count}}, block}, dtype,
                                      {a.spec.dims, first}));
    ConvertTensor({{DType::kF32, {count}}, block}, dtype,
                  destination + first * GetElementSize(dtype));
  }
  return absl::OkStatus();
}

}  // namespace

MatmulTask::MatmulTask(const Engine& engine, MatmulRequest request)
    : engine_(engine), request_(std::move(request)) {}

int64_t MatmulTask::GetPayloadBytes() const {
  int64_t bytes = 0;
  for (const OperandId id : kOperandIds) {
    if (const auto* tensor = request_.GetInput<InlineTensor>(id)) {
      bytes += tensor->buffer.range.size;
    }
  }
  return bytes;
}

absl::Status MatmulTask::Validate() {
  InputSpecs specs = GetInputSpecs(request_);
  for (const OperandId id : kOperandIds) {
    if (weights_[id] != nullptr) specs[id] = &weights_[id]->info.spec;
  }
  if (request_.b_matrices) {
    GEMMD_ASSIGN_OR_RETURN(
        b_range_spec_,
        GetBatchRangeSpec(*specs[OperandId::kB], *request_.b_matrices));
    specs[OperandId::kB] = &b_range_spec_;
  }
  GEMMD_ASSIGN_OR_RETURN(operation_,
                         ValidateOperation(specs, request_.options));
  GEMMD_RETURN_IF_ERROR(CheckLimits());

  for (const OperandId id : kOperandIds) input_bytes_ += GetStagedBytes(id);
  staging_bytes_ = input_bytes_ + AlignBytes(GetByteCount(operation_.result)) +
                   AlignBytes(GetIndexBytes());
  const int64_t capacity =
      engine_.admission.GetCapacity(MemoryClass::kUnaryCall);
  if (staging_bytes_ <= capacity) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrFormat("the call needs %d bytes, but the daemon's "
                      "--memory-bytes is %d; send fewer rows per call",
                      staging_bytes_, capacity));
}

absl::Status MatmulTask::CheckLimits() const {
  const RequestLimits& limits = engine_.limits;
  const int64_t max_bytes =
      std::min(limits.max_result_bytes, request_.max_result_bytes);
  if (GetByteCount(operation_.result) > max_bytes - GetIndexBytes()) {
    return absl::OutOfRangeError(
        absl::StrFormat("the result would be %s, which exceeds the limit of %d "
                        "bytes for one response; send fewer rows per call",
                        ToString(operation_.result), max_bytes));
  }
  if (operation_.flops() > static_cast<double>(limits.max_operation_count)) {
    return absl::OutOfRangeError(absl::StrFormat(
        "the call needs %.3g operations, which exceeds the daemon's "
        "--max-operations of %d; send fewer rows per call",
        operation_.flops(), limits.max_operation_count));
  }
  return absl::OkStatus();
}

int64_t MatmulTask::GetStagedBytes(OperandId id) const {
  const auto* tensor = request_.GetInput<InlineTensor>(id);
  if (tensor == nullptr) return 0;
  return AlignBytes(GetElementCount(tensor->spec.dims) *
                    GetElementSize(operation_.dtypes[id]));
}

int64_t MatmulTask::GetIndexBytes() const {
  if (!operation_.options.top_k) return 0;
  return GetElementCount(operation_.result.dims) * GetElementSize(DType::kI32);
}

int64_t MatmulTask::GetResultBytes() const {
  return GetByteCount(operation_.result) + GetIndexBytes();
}

absl::StatusOr<JobDescriptor> MatmulTask::StageInputs(
    ReservationPtr reservation, int64_t offset) {
  reservation_ = std::move(reservation);
  const HostDeviceRange inputs =
      reservation_->range().GetSubrange(offset, input_bytes_);
  outputs_ = reservation_->range().GetSubrange(offset + input_bytes_,
                                               staging_bytes_ - input_bytes_);
  const bool copies_outputs = outputs_.bytes > kMaxZeroCopyBytes;
  const bool copies_inputs = copies_outputs || inputs.bytes > kMaxZeroCopyBytes;

  TensorBindings bindings;
  int64_t input_offset = 0;
  for (const OperandId id : kOperandIds) {
    TensorBinding& binding = bindings.inputs[id];
    if (weights_[id] != nullptr) {
      binding = BindWeight(id);
    } else if (const auto* upload = request_.GetInput<UploadPtr>(id)) {
      binding = {&(*upload)->spec(), (*upload)->device_data(),
                 MemorySpace::kResident};
    } else if (const auto* tensor = request_.GetInput<InlineTensor>(id)) {
      const auto range = inputs.GetSubrange(input_offset, GetStagedBytes(id));
      input_offset += range.bytes;
      GEMMD_RETURN_IF_ERROR(CopyInlineInput(id, range));
      binding = {&tensor->spec, copies_inputs ? range.device : range.host,
                 copies_inputs ? MemorySpace::kDevice : MemorySpace::kHost};
    }
  }

  const HostDeviceRange d =
      outputs_.GetSubrange(0, GetByteCount(operation_.result));
  const HostDeviceRange indices =
      outputs_.GetSubrange(AlignBytes(d.bytes), GetIndexBytes());
  bindings.d = copies_outputs ? d.device : d.host;
  bindings.indices = copies_outputs ? indices.device : indices.host;
  JobDescriptor descriptor = MakeJobDescriptor(operation_, bindings);
  if (copies_inputs) descriptor.inputs = inputs;
  if (copies_outputs) {
    descriptor.d = d;
    descriptor.indices = indices;
  }
  return descriptor;
}

TensorBinding MatmulTask::BindWeight(OperandId id) {
  const TensorSpec* spec = &weights_[id]->info.spec;
  const Operand* operand = &weights_[id]->operand;
  if (id == OperandId::kB && request_.b_matrices) {
    const auto [first, count] = *request_.b_matrices;
    b_range_operand_ = *operand;
    SelectBatchRange(b_range_operand_, spec->dtype, first, count > 1 ? 1 : 0);
    spec = &b_range_spec_;
    operand = &b_range_operand_;
  }
  return {spec, operand->data, operand->memory, operand};
}

absl::Status MatmulTask::CopyInlineInput(OperandId id,
                                         const HostDeviceRange& range) {
  auto& tensor = std::get<InlineTensor>(request_.inputs[id]);
  if (tensor.spec.dtype == operation_.dtypes[id]) {
    CopyToStaging(*tensor.buffer.source, tensor.buffer.range, range);
  } else {
    GEMMD_RETURN_IF_ERROR(
        CopyRoundedA(tensor, operation_.dtypes[id], range.host));
  }
  tensor.buffer.source.reset();
  return absl::OkStatus();
}

absl::StatusOr<MatmulResult> MatmulTask::TakeResult(const Job& job) {
  ReservationPtr reservation = std::move(reservation_);
  GEMMD_RETURN_IF_ERROR(job.status);
  MatmulResult result = {.spec = operation_.result,
                         .queue_time = job.queue_time,
                         .device_time = job.device_time,
                         .batch_size = job.batch_size};
  GEMMD_ASSIGN_OR_RETURN(result.d,
                         ExportOutputs(std::move(reservation), job.connection));
  result.d.size = GetByteCount(operation_.result);
  if (operation_.options.top_k) {
    result.indices = {result.d.data + AlignBytes(result.d.size),
                      GetIndexBytes(), result.d.owner};
  }
  for (const OperandId id : kOperandIds) {
    if (weights_[id] != nullptr) {
      result.weight_versions[id] = &weights_[id]->info.version;
    }
  }
  return result;
}

// If the response quota is exhausted, the outputs move to pageable memory, so
// that a slow reader does not hold staging memory.
absl::StatusOr<OutputBuffer> MatmulTask::ExportOutputs(
    ReservationPtr reservation, ConnectionId connection) const {
  if (engine_.admission.TryChargeToResponseQuota(*reservation)) {
    return OutputBuffer{outputs_.host, outputs_.bytes, std::move(reservation)};
  }
  GEMMD_ASSIGN_OR_RETURN(
      ReservationPtr pageable,
      engine_.admission.TryReserve(
          {MemoryClass::kPageable, connection, outputs_.bytes}));
  auto copy =
      std::make_shared<std::pair<ReservationPtr, std::vector<std::byte>>>(
          std::move(pageable),
          std::vector(outputs_.host, outputs_.host + outputs_.bytes));
  return OutputBuffer{copy->second.data(), outputs_.bytes, copy};
}

}  // namespace gemmd
