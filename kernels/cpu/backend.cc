#include "kernels/cpu/backend.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/base/cgroup.h"
#include "common/base/core_count.h"
#include "common/base/integer_math.h"
#include "common/base/status_macros.h"
#include "hwy/targets.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/panel.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cpu/top_k.h"

namespace gemmd::cpu {
namespace {

constexpr int64_t kAlignmentBytes = 256;

class CpuStream final : public Stream {
 public:
  CpuStream(ThreadPool& pool, Buffer workspace, size_t workspace_bytes)
      : workspace_(std::move(workspace)),
        context_{.pool = &pool,
                 .workspace = {workspace_.get(), workspace_bytes},
                 .kernel_times = &kernel_times_} {}

  absl::Status CopyMemory(const Transfer& transfer) override {
    std::copy_n(static_cast<const std::byte*>(transfer.source), transfer.bytes,
                static_cast<std::byte*>(transfer.destination));
    return absl::OkStatus();
  }

  absl::Status PackWeight(const WeightShape& shape, const Operand& b,
                          void* destination) override {
    context_.LaunchKernel({KernelStage::kPack, "cpu_pack", shape.dtype},
                          {.task_count = CeilDiv(shape.n, kPanelWidth)},
                          [&](int64_t panel_index) {
                            PackPanel(shape, b, panel_index, destination);
                          });
    return absl::OkStatus();
  }

  absl::Status LaunchGemm(const ProblemGroup& group) override {
    if (group.n == 0 || group.problems.empty()) return absl::OkStatus();
    if (group.problems.front().top_k.count > 0) {
      RunGemmWithTopK(group, context_);
    } else {
      cpu::RunGemm(group, context_);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<KernelTime>> Synchronize() override {
    return std::exchange(kernel_times_, {});
  }

 private:
  Buffer workspace_;
  std::vector<KernelTime> kernel_times_;
  LaunchContext context_;
};

DeviceInfo GetDeviceInfo(int thread_count) {
  const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  const int64_t best_target = targets & -targets;
  return {.id = "cpu",
          .name = absl::StrFormat("%d threads, %s", thread_count,
                                  hwy::TargetName(best_target)),
          .free_bytes = GetUsableMemoryBytes()};
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int thread_count)
      : info_(GetDeviceInfo(thread_count)), pool_(thread_count) {}

  const DeviceInfo& info() const override { return info_; }

  absl::StatusOr<Buffer> AllocateMemory(MemorySpace /*memory_space*/,
                                        int64_t bytes) override {
    void* data = bytes > info_.free_bytes
                     ? nullptr
                     : std::aligned_alloc(kAlignmentBytes,
                                          RoundUp(std::max<int64_t>(bytes, 1),
                                                  kAlignmentBytes));
    if (data == nullptr) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("cannot allocate %d bytes of host memory", bytes));
    }
    return Buffer(static_cast<std::byte*>(data),
                  [](std::byte* buffer) { std::free(buffer); });
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      int64_t workspace_bytes) override {
    const int64_t bytes = std::max(workspace_bytes, kMinTopKWorkspaceBytes);
    GEMMD_ASSIGN_OR_RETURN(Buffer workspace,
                           AllocateMemory(MemorySpace::kDevice, bytes));
    return std::make_unique<CpuStream>(pool_, std::move(workspace), bytes);
  }

  PackedLayout GetPackedLayout(const WeightShape& shape) const override {
    return {.layout = Layout::kPanels,
            .stride = shape.k,
            .bytes = RoundUp(shape.n, kPanelWidth) * shape.k *
                     GetElementSize(shape.dtype)};
  }

 private:
  DeviceInfo info_;
  ThreadPool pool_;
};

}  // namespace

std::unique_ptr<Backend> OpenBackend(int thread_count) {
  return std::make_unique<CpuBackend>(thread_count > 0 ? thread_count
                                                       : GetUsableCoreCount());
}

}  // namespace gemmd::cpu
