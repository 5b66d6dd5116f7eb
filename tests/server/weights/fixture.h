// A WeightManager on a temporary directory, with an asynchronous fake device.

#ifndef GEMMD_TESTS_SERVER_WEIGHTS_FIXTURE_H_
#define GEMMD_TESTS_SERVER_WEIGHTS_FIXTURE_H_

#include <gmock/gmock.h>

#include <functional>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/base/status_macros.h"
#include "kernels/cpu/backend.h"
#include "server/weights/weight_manager.h"
#include "tests/support/temporary_directory.h"

namespace gemmd {

MATCHER_P2(StatusIs, code, text, "") {
  return arg.code() == code &&
         arg.message().find(text) != absl::string_view::npos;
}

// Defers all work to Synchronize(), which first calls `before_synchronize`.
class DeferredStream : public Stream {
 public:
  DeferredStream(std::unique_ptr<Stream> delegate,
                 const std::function<absl::Status()>& before_synchronize)
      : delegate_(std::move(delegate)),
        before_synchronize_(before_synchronize) {}

  absl::Status CopyMemory(const Transfer& transfer) override {
    queue_.emplace_back([=, this] { return delegate_->CopyMemory(transfer); });
    return absl::OkStatus();
  }
  absl::Status PackWeight(const WeightShape& shape, const Operand& b,
                          void* destination) override {
    queue_.emplace_back(
        [=, this] { return delegate_->PackWeight(shape, b, destination); });
    return absl::OkStatus();
  }
  absl::Status LaunchGemm(const ProblemGroup&) override {
    return absl::UnimplementedError("a weight load launches no GEMM");
  }
  absl::StatusOr<std::vector<KernelTime>> Synchronize() override {
    GEMMD_RETURN_IF_ERROR(before_synchronize_());
    for (const auto& work : std::exchange(queue_, {})) {
      GEMMD_RETURN_IF_ERROR(work());
    }
    return delegate_->Synchronize();
  }

 private:
  std::unique_ptr<Stream> delegate_;
  const std::function<absl::Status()>& before_synchronize_;
  std::vector<std::function<absl::Status()>> queue_;
};

struct DeferredBackend : Backend {
  const DeviceInfo& info() const override { return delegate->info(); }
  absl::StatusOr<Buffer> AllocateMemory(MemorySpace memory,
                                        int64_t bytes) override {
    ++allocation_count;
    return delegate->AllocateMemory(memory, bytes);
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(int64_t bytes) override {
    return std::make_unique<DeferredStream>(
        delegate->CreateStream(bytes).value(), before_synchronize);
  }
  PackedLayout GetPackedLayout(const WeightShape& shape) const override {
    return delegate->GetPackedLayout(shape);
  }

  std::unique_ptr<Backend> delegate = cpu::OpenBackend(1);
  std::function<absl::Status()> before_synchronize = absl::OkStatus;
  int allocation_count = 0;
};

inline TensorSpec MakeVectorSpec(const std::string& bytes) {
  return {DType::kI8, {std::ssize(bytes)}};
}

// Puts a vector, and returns its version.
inline absl::StatusOr<std::string> PutVector(
    WeightManager& weights, const std::string& name, const std::string& bytes,
    OverwritePolicy policy = OverwritePolicy::kReplace) {
  GEMMD_ASSIGN_OR_RETURN(auto upload,
                         weights.BeginPut(name, MakeVectorSpec(bytes)));
  GEMMD_RETURN_IF_ERROR(upload->Append(bytes));
  GEMMD_RETURN_IF_ERROR(weights.FinishPut(*upload, policy));
  return upload->weight().version;
}

inline std::future<absl::StatusOr<WeightHandle>> StartFetch(
    WeightManager& weights, const WeightQuery& query) {
  auto promise = std::make_shared<std::promise<absl::StatusOr<WeightHandle>>>();
  auto future = promise->get_future();
  weights.FetchWeights({query}, [promise](auto handles) {
    handles.ok() ? promise->set_value(std::move(handles->at(0)))
                 : promise->set_value(handles.status());
  });
  return future;
}

inline std::string ReadElements(const WeightHandle& handle) {
  return {static_cast<const char*>(handle->operand.data),
          static_cast<size_t>(GetByteCount(handle->info.spec))};
}

// Returns the elements that a call would use, or its status as a string.
inline std::string FetchElements(WeightManager& weights,
                                 const std::string& name,
                                 const std::string& version = "") {
  const auto handle =
      StartFetch(weights, {name, version, WeightUse::kEpilogueOperand}).get();
  return handle.ok() ? ReadElements(*handle) : handle.status().ToString();
}

class WeightsTest : public testing::Test {
 protected:
  // All replicas share one directory.
  std::unique_ptr<WeightManager> OpenReplica() {
    return WeightManager::Create(backend_, options_, on_kernels_).value();
  }

  const TemporaryDirectory temporary_directory_;
  DeferredBackend backend_;
  KernelTimesCallback on_kernels_ = [](auto) {};
  WeightOptions options_ = {
      .directory = temporary_directory_.GetPath("new/weights"),
      .cache_bytes = 1 << 20};
};

}  // namespace gemmd

#endif  // GEMMD_TESTS_SERVER_WEIGHTS_FIXTURE_H_
