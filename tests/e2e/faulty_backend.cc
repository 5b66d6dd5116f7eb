#include "tests/e2e/faulty_backend.h"

#include <atomic>
#include <utility>

#include "common/base/status_macros.h"

namespace gemmd {
namespace {

struct FaultState {
  absl::Status GetDeviceStatus() const {
    return is_device_lost ? absl::UnavailableError(
                                "an illegal memory access was encountered")
                          : absl::OkStatus();
  }

  sem_t& semaphore;
  std::atomic<bool> is_device_lost = false;
  std::atomic<bool> has_launched_gemm = false;
};

class FaultyStream : public Stream {
 public:
  FaultyStream(std::unique_ptr<Stream> delegate, FaultState& faults)
      : delegate_(std::move(delegate)), faults_(faults) {}

  absl::Status CopyMemory(const Transfer& transfer) override {
    return delegate_->CopyMemory(transfer);
  }

  absl::Status PackWeight(const WeightShape& shape, const Operand& b,
                          void* destination) override {
    should_block_ = shape.k == kBlockOnSemaphoreK;
    return delegate_->PackWeight(shape, b, destination);
  }

  absl::Status LaunchGemm(const ProblemGroup& group) override {
    faults_.has_launched_gemm = true;
    for (const Problem& problem : group.problems) {
      const double alpha = problem.epilogue.alpha;
      if (alpha == kLoseDevice) faults_.is_device_lost = true;
      if (alpha == kOutOfMemory) {
        return absl::ResourceExhaustedError("out of memory");
      }
      if (alpha == kIllegalAddress) {
        Problem invalid_problem = problem;
        invalid_problem.epilogue.d.data = nullptr;
        return delegate_->LaunchGemm(
            {group.accumulation_order, group.n, {&invalid_problem, 1}});
      }
      while (alpha == kBlockOnSemaphore && sem_wait(&faults_.semaphore) != 0) {
      }
    }
    return delegate_->LaunchGemm(group);
  }

  // As on a GPU, a fault is reported only at synchronization.
  absl::StatusOr<std::vector<KernelTime>> Synchronize() override {
    while (should_block_) should_block_ = sem_wait(&faults_.semaphore) != 0;
    GEMMD_RETURN_IF_ERROR(faults_.GetDeviceStatus());
    return delegate_->Synchronize();
  }

 private:
  std::unique_ptr<Stream> delegate_;
  FaultState& faults_;
  bool should_block_ = false;
};

class FaultyBackend : public Backend {
 public:
  FaultyBackend(std::unique_ptr<Backend> delegate, sem_t& semaphore)
      : delegate_(std::move(delegate)), faults_{semaphore} {}

  const DeviceInfo& info() const override { return info_; }

  absl::StatusOr<Buffer> AllocateMemory(MemorySpace memory,
                                        int64_t bytes) override {
    if (faults_.has_launched_gemm) {
      return absl::InternalError("allocated on the request path");
    }
    return delegate_->AllocateMemory(memory, bytes);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      int64_t workspace_bytes) override {
    GEMMD_ASSIGN_OR_RETURN(auto stream,
                           delegate_->CreateStream(workspace_bytes));
    return std::make_unique<FaultyStream>(std::move(stream), faults_);
  }

  PackedLayout GetPackedLayout(const WeightShape& shape) const override {
    return delegate_->GetPackedLayout(shape);
  }

 private:
  const std::unique_ptr<Backend> delegate_;
  const DeviceInfo info_ = {delegate_->info().id, "a faulty device",
                            delegate_->info().free_bytes, true};
  FaultState faults_;
};

}  // namespace

std::unique_ptr<Backend> OpenFaultyBackend(std::unique_ptr<Backend> delegate,
                                           sem_t& semaphore) {
  return std::make_unique<FaultyBackend>(std::move(delegate), semaphore);
}

}  // namespace gemmd
