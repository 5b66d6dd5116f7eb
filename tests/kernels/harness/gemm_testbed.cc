#include "tests/kernels/harness/gemm_testbed.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status_macros.h"
#include "kernels/subproblem.h"
#include "tests/kernels/harness/reference.h"

namespace gemmd::harness {
namespace {

enum Seed : uint64_t { kA, kC, kBias, kScaleA, kScaleB, kFirstWeight };

constexpr int64_t kGuardBytes = TestMatrix::kGuardBytes;

absl::Status CopyAndSynchronize(Stream& stream, void* destination,
                                const void* source, int64_t bytes) {
  GEMMD_RETURN_IF_ERROR(stream.CopyMemory(
      {.destination = destination, .source = source, .bytes = bytes}));
  return stream.Synchronize().status();
}

}  // namespace

GemmTestbed::GemmTestbed(Backend& backend, GemmTestCase test_case)
    : backend_(backend), test_case_(std::move(test_case)) {
  for (const ProblemSpec& spec : test_case_.problem_specs) {
    problem_matrices_.push_back(MakeMatrices(spec));
  }
}

TestMatrix* GemmTestbed::AddMatrix(MatrixSpec matrix_spec,
                                   const StorageSpec& storage, Role role) {
  matrix_spec.layout = storage.layout;
  matrix_spec.padding = storage.padding;
  matrix_spec.offset = storage.offset;
  TestMatrix* matrix = &matrices_.emplace_back(matrix_spec);
  backend_copies_.emplace(matrix, BackendCopy{role, storage.memory});
  return matrix;
}

GemmTestbed::Matrices GemmTestbed::MakeMatrices(const ProblemSpec& spec) {
  const auto add_input = [&](const MatrixSpec& matrix_spec,
                             const StorageSpec& storage, uint64_t seed,
                             int64_t first_matrix_row) {
    TestMatrix* matrix = AddMatrix(matrix_spec, storage, Role::kInput);
    matrix->FillRandom(test_case_.distribution, seed, first_matrix_row);
    return matrix;
  };
  const auto get_batch_count = [&](BroadcastOperand operand) {
    return spec.broadcast_operand == operand ? 1 : spec.batch_count;
  };
  const DType dtype = test_case_.input_type.dtype;
  const int64_t row_count = spec.batch_count * spec.m;
  const int64_t n = test_case_.n;
  const int64_t first_row = spec.first_row;

  TestMatrix*& b = weights_[spec.weight_id];
  if (b == nullptr) {
    b = add_input(
        {dtype, n, test_case_.k, get_batch_count(BroadcastOperand::kB)},
        test_case_.b, kFirstWeight + spec.weight_id, 0);
  }
  Matrices matrices{
      .a = add_input(
          {dtype, spec.m, test_case_.k, get_batch_count(BroadcastOperand::kA)},
          spec.a, kA, first_row),
      .b = b,
      .d = AddMatrix({spec.output_dtype.value_or(
                          GetOutputTypes(test_case_.input_type).front()),
                      row_count, spec.top_k > 0 ? spec.top_k : n},
                     spec.d, Role::kOutput)};
  if (spec.top_k > 0) {
    matrices.indices =
        AddMatrix({DType::kI32, row_count, spec.top_k}, spec.d, Role::kOutput);
  }
  if (spec.c) {
    matrices.c = add_input({*spec.c, row_count, n}, spec.d, kC, first_row);
  }
  if (spec.bias) {
    matrices.bias = add_input({*spec.bias, 1, n}, spec.d, kBias, 0);
  }
  if (spec.scale_a != ScaleMode::kNone) {
    const bool is_per_row = spec.scale_a == ScaleMode::kVector;
    matrices.scale_a = add_input({DType::kF32, is_per_row ? row_count : 1, 1},
                                 {.memory = spec.d.memory}, kScaleA,
                                 is_per_row ? first_row : 0);
  }
  if (spec.scale_b != ScaleMode::kNone) {
    matrices.scale_b =
        add_input({DType::kF32, 1, spec.scale_b == ScaleMode::kVector ? n : 1},
                  spec.d, kScaleB, 0);
  }
  return matrices;
}

Problem GemmTestbed::GetHostProblem(size_t index) const {
  return MakeProblem(index, AddressSpace::kHost);
}

Problem GemmTestbed::GetBackendProblem(size_t index) const {
  Problem problem = MakeProblem(index, AddressSpace::kBackend);
  if (const Buffer& packed_buffer =
          backend_copies_.at(problem_matrices_[index].b).packed_buffer) {
    const PackedLayout packed_layout = backend_.GetPackedLayout(
        {test_case_.input_type.dtype, test_case_.n, test_case_.k});
    problem.b = {packed_buffer.get() + kGuardBytes, packed_layout.stride,
                 packed_layout.layout, MemorySpace::kResident};
  }
  return problem;
}

Problem GemmTestbed::MakeProblem(size_t index,
                                 AddressSpace address_space) const {
  const ProblemSpec& spec = test_case_.problem_specs[index];
  const Matrices& matrices = problem_matrices_[index];
  const auto get_base_address = [&](TestMatrix* matrix) {
    return address_space == AddressSpace::kHost
               ? matrix->raw_bytes().data()
               : backend_copies_.at(matrix).buffer.get();
  };
  const auto get_data = [&](TestMatrix* matrix) -> void* {
    return matrix == nullptr
               ? nullptr
               : get_base_address(matrix) + matrix->origin_offset();
  };
  const auto make_operand = [&](TestMatrix* matrix, bool varies_by_row,
                                bool varies_by_column) {
    if (matrix == nullptr) return EpilogueOperand{};
    return EpilogueOperand{get_data(matrix),
                           varies_by_row ? matrix->stride() : 0,
                           varies_by_column ? 1 : 0, matrix->spec().dtype};
  };
  return {
      .m = spec.m,
      .batch_count = spec.batch_count,
      .a = matrices.a->MakeOperand(get_base_address(matrices.a), spec.a.memory),
      .b = matrices.b->MakeOperand(get_base_address(matrices.b),
                                   test_case_.b.memory),
      .epilogue = {.d = {get_data(matrices.d), matrices.d->stride(),
                         matrices.d->spec().dtype},
                   .alpha = spec.alpha,
                   .beta = spec.beta,
                   .c = make_operand(matrices.c, true, true),
                   .bias = make_operand(matrices.bias, false, true),
                   .scale_a =
                       make_operand(matrices.scale_a,
                                    spec.scale_a == ScaleMode::kVector, false),
                   .scale_b = make_operand(matrices.scale_b, false,
                                           spec.scale_b == ScaleMode::kVector),
                   .activation = spec.activation},
      .top_k = {spec.top_k, static_cast<int32_t*>(get_data(matrices.indices))}};
}

absl::Status GemmTestbed::UploadMatrix(Stream& stream, TestMatrix& matrix) {
  BackendCopy& backend_copy = backend_copies_.at(&matrix);
  if (backend_copy.role == Role::kOutput) matrix = TestMatrix(matrix.spec());
  const int64_t bytes = std::ssize(matrix.raw_bytes());
  if (backend_copy.buffer == nullptr) {
    GEMMD_ASSIGN_OR_RETURN(backend_copy.buffer,
                           backend_.AllocateMemory(backend_copy.memory, bytes));
  }
  return CopyAndSynchronize(stream, backend_copy.buffer.get(),
                            matrix.raw_bytes().data(), bytes);
}

// Fills the destination with NaN first, to expose padding that
// Stream::PackWeight() does not clear.
absl::Status GemmTestbed::PrepackWeight(Stream& stream, const TestMatrix& b) {
  const DType dtype = test_case_.input_type.dtype;
  const PackedLayout packed_layout =
      backend_.GetPackedLayout({dtype, test_case_.n, test_case_.k});
  const int64_t bytes = packed_layout.bytes + 2 * kGuardBytes;
  BackendCopy& backend_copy = backend_copies_.at(&b);
  GEMMD_ASSIGN_OR_RETURN(
      backend_copy.packed_buffer,
      backend_.AllocateMemory(MemorySpace::kResident, bytes));
  const std::vector<std::byte> nan_bytes(bytes, std::byte{0xff});
  GEMMD_RETURN_IF_ERROR(CopyAndSynchronize(
      stream, backend_copy.packed_buffer.get(), nan_bytes.data(), bytes));

  const Operand source =
      b.MakeOperand(backend_copy.buffer.get(), backend_copy.memory);
  const int64_t columns_per_call =
      test_case_.packing == Packing::kPerPanel ? kPanelWidth : test_case_.n;
  for (int64_t first_column = 0; first_column < test_case_.n;
       first_column += columns_per_call) {
    GEMMD_RETURN_IF_ERROR(stream.PackWeight(
        {dtype, std::min(columns_per_call, test_case_.n - first_column),
         test_case_.k},
        SliceOperand(source, dtype, first_column),
        &backend_copy
             .packed_buffer[kGuardBytes + first_column * packed_layout.stride *
                                              GetElementSize(dtype)]));
  }
  std::vector<std::byte> guard(kGuardBytes);
  for (const int64_t guard_offset : {int64_t{0}, bytes - kGuardBytes}) {
    GEMMD_RETURN_IF_ERROR(CopyAndSynchronize(
        stream, guard.data(), &backend_copy.packed_buffer[guard_offset],
        kGuardBytes));
    if (std::memcmp(guard.data(), nan_bytes.data(), kGuardBytes) != 0) {
      return absl::InternalError("packing wrote outside the packed weight");
    }
  }
  return absl::OkStatus();
}

absl::Status GemmTestbed::DownloadMatrix(Stream& stream, TestMatrix& matrix) {
  const BackendCopy& backend_copy = backend_copies_.at(&matrix);
  const absl::Span<std::byte> host_bytes = matrix.raw_bytes();
  const int64_t bytes = std::ssize(host_bytes);
  if (backend_copy.role == Role::kOutput) {
    GEMMD_RETURN_IF_ERROR(CopyAndSynchronize(stream, host_bytes.data(),
                                             backend_copy.buffer.get(), bytes));
    return matrix.VerifyWrites();
  }
  std::vector<std::byte> backend_bytes(bytes);
  GEMMD_RETURN_IF_ERROR(CopyAndSynchronize(stream, backend_bytes.data(),
                                           backend_copy.buffer.get(), bytes));
  return std::memcmp(backend_bytes.data(), host_bytes.data(), bytes) == 0
             ? absl::OkStatus()
             : absl::InternalError("the backend modified an input matrix");
}

absl::Status GemmTestbed::RunGemm(Stream& stream) {
  for (TestMatrix& matrix : matrices_) {
    GEMMD_RETURN_IF_ERROR(UploadMatrix(stream, matrix));
  }
  for (const auto& [weight_id, b] : weights_) {
    if (test_case_.packing == Packing::kNone || b->spec().batch_count > 1) {
      continue;
    }
    GEMMD_RETURN_IF_ERROR(PrepackWeight(stream, *b));
  }
  std::vector<Problem> problems;
  for (size_t i = 0; i < problem_matrices_.size(); ++i) {
    const Problem problem = GetBackendProblem(i);
    if (!test_case_.splits_batches) problems.push_back(problem);
    for (int64_t j = 0; test_case_.splits_batches && j < problem.batch_count;
         ++j) {
      problems.push_back(
          SliceBatch(problem, test_case_.input_type.dtype, {j, 1}));
    }
  }
  GEMMD_RETURN_IF_ERROR(stream.LaunchGemm(
      {test_case_.GetAccumulationOrder(), test_case_.n, problems}));
  GEMMD_ASSIGN_OR_RETURN(kernel_times_, stream.Synchronize());
  for (TestMatrix& matrix : matrices_) {
    GEMMD_RETURN_IF_ERROR(DownloadMatrix(stream, matrix));
  }
  return absl::OkStatus();
}

absl::Status GemmTestbed::VerifyOutput() const {
  const int64_t max_multiply_add_count =
      std::max<int64_t>(4'000'000 / std::ssize(problem_matrices_), 200'000);
  for (size_t i = 0; i < problem_matrices_.size(); ++i) {
    const absl::Status status =
        VerifyGemmOutput(test_case_.GetAccumulationOrder(), test_case_.n,
                         GetHostProblem(i), max_multiply_add_count);
    if (status.ok()) continue;
    return absl::InternalError(
        absl::StrCat("problem ", i, ": ", status.message()));
  }
  return absl::OkStatus();
}

}  // namespace gemmd::harness
