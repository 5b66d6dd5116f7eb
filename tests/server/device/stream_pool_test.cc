#include "server/device/stream_pool.h"

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"

namespace gemmd {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// Rejects every GEMM, and reports its workspace size in the error.
class ExhaustedStream : public Stream {
 public:
  explicit ExhaustedStream(int64_t workspace_bytes)
      : workspace_bytes_(workspace_bytes) {}

  absl::Status CopyMemory(const Transfer&) override { return absl::OkStatus(); }
  absl::Status PackWeight(const WeightShape&, const Operand&, void*) override {
    return absl::OkStatus();
  }
  absl::Status LaunchGemm(const ProblemGroup&) override {
    return absl::ResourceExhaustedError(
        absl::StrCat("workspace_bytes=", workspace_bytes_));
  }
  absl::StatusOr<std::vector<KernelTime>> Synchronize() override {
    return std::vector<KernelTime>();
  }

 private:
  int64_t workspace_bytes_;
};

class ExhaustedBackend : public Backend {
 public:
  const DeviceInfo& info() const override { return info_; }
  absl::StatusOr<Buffer> AllocateMemory(MemorySpace, int64_t) override {
    return absl::ResourceExhaustedError("out of memory");
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      int64_t workspace_bytes) override {
    return std::make_unique<ExhaustedStream>(workspace_bytes);
  }
  PackedLayout GetPackedLayout(const WeightShape&) const override { return {}; }

 private:
  DeviceInfo info_;
};

std::string GetLaunchError(int64_t workspace_bytes, StreamPriority priority) {
  ExhaustedBackend backend;
  StreamPool pool = StreamPool::Create(backend, 2, workspace_bytes).value();
  DeviceBatch batch;
  batch.problems.emplace_back();
  return pool.FindIdleStream(priority)->RunBatch(batch).status().ToString();
}

TEST(StreamPool, ReportsFixOnlyWhenReducedWorkspaceIsExhausted) {
  for (const auto priority : {StreamPriority::kNormal, StreamPriority::kHigh}) {
    EXPECT_THAT(GetLaunchError(4096, priority),
                AllOf(HasSubstr("workspace_bytes=4096"), HasSubstr("--lanes")));
    EXPECT_THAT(
        GetLaunchError(kDefaultWorkspaceBytes, priority),
        AllOf(HasSubstr("RESOURCE_EXHAUSTED"), Not(HasSubstr("--lanes"))));
  }
}

}  // namespace
}  // namespace gemmd
