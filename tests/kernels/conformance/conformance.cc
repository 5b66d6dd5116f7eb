#include "tests/kernels/conformance/conformance.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"

namespace gemmd::harness {
namespace {

constexpr int kMaxFailureCount = 4;

struct Device {
  absl::StatusOr<std::unique_ptr<Backend>> backend;
  absl::StatusOr<std::unique_ptr<Stream>> stream;
};

Device OpenDevice(const std::string& name) {
  Device device;
  if (name == "cpu") {
    device.backend = cpu::OpenBackend(/*thread_count=*/4);
  } else {
    device.backend =
        cuda::OpenBackend(0, name == "portable" ? cuda::Mainloop::kPortable
                                                : cuda::Mainloop::kFastest);
  }
  if (device.backend.ok()) {
    device.stream = (*device.backend)->CreateStream(kDefaultWorkspaceBytes);
  }
  return device;
}

// All tests share one stream, so each starts with the stale workspace contents
// of the previous one. Never destroyed, since the CUDA runtime may be unloaded
// before static destructors run.
const Device& GetSharedDevice(const std::string& name) {
  static auto& devices = *new std::map<std::string, Device>;
  if (!devices.contains(name)) devices.emplace(name, OpenDevice(name));
  return devices.at(name);
}

}  // namespace

void Conformance::SetUp() {
  const Device& device = GetSharedDevice(GetParam());
  if (absl::IsNotFound(device.backend.status())) {
    GTEST_SKIP() << "needs a GPU: " << device.backend.status().message();
  }
  ASSERT_TRUE(device.backend.ok()) << device.backend.status();
  ASSERT_TRUE(device.stream.ok()) << device.stream.status();
  backend_ = device.backend->get();
  stream_ = device.stream->get();
}

void Conformance::UseStreamWithWorkspace(int64_t workspace_bytes) {
  auto stream = backend_->CreateStream(workspace_bytes);
  ASSERT_TRUE(stream.ok()) << stream.status();
  private_stream_ = *std::move(stream);
  stream_ = private_stream_.get();
}

bool Conformance::ExpectOk(const absl::Status& status,
                           const GemmTestCase& test_case) {
  if (status.ok()) return true;
  ++failure_count_;
  ADD_FAILURE() << DescribeTestCase(test_case) << "\n" << status.message();
  return false;
}

bool Conformance::RunTestbed(GemmTestbed& testbed) {
  return failure_count_ < kMaxFailureCount &&
         ExpectOk(testbed.RunGemm(*stream_), testbed.test_case());
}

bool Conformance::RunAndVerify(GemmTestbed& testbed) {
  if (!RunTestbed(testbed)) return false;
  const absl::Status status = testbed.VerifyOutput();
  if (status.ok()) return true;
  std::string message(status.message());
  message += "\nkernels:";
  for (const KernelTime& kernel_time : testbed.kernel_times()) {
    if (message.size() < 1000) {
      absl::StrAppendFormat(&message, " %s", kernel_time.kernel);
    }
  }
  return ExpectOk(absl::InternalError(message), testbed.test_case());
}

bool Conformance::RunAndVerify(const GemmTestCase& test_case) {
  GemmTestbed testbed(*backend_, test_case);
  return RunAndVerify(testbed);
}

absl::Status VerifyBitwiseEqual(const TestMatrix& actual,
                                const TestMatrix& expected, int64_t first_row) {
  for (int64_t row = 0; row < actual.spec().row_count; ++row) {
    for (int64_t col = 0; col < actual.spec().column_count; ++col) {
      const double actual_value = actual.GetElement(row, col);
      const double expected_value = expected.GetElement(first_row + row, col);
      if (std::bit_cast<uint64_t>(actual_value) ==
          std::bit_cast<uint64_t>(expected_value)) {
        continue;
      }
      return absl::InternalError(
          absl::StrFormat("(%d, %d) is %a, expected %a from row %d of %d", row,
                          col, actual_value, expected_value, first_row + row,
                          expected.spec().row_count));
    }
  }
  return absl::OkStatus();
}

bool HasKernelStage(const GemmTestbed& testbed, KernelStage stage) {
  return std::any_of(testbed.kernel_times().begin(),
                     testbed.kernel_times().end(),
                     [stage](const KernelTime& kernel_time) {
                       return kernel_time.stage == stage;
                     });
}

INSTANTIATE_TEST_SUITE_P(Kernels, Conformance,
                         testing::Values("cpu", "cuda", "portable"),
                         [](const auto& info) { return info.param; });

}  // namespace gemmd::harness
