// A whole engine on the CPU backend, and a front end without gRPC.

#ifndef GEMMD_TESTS_SERVER_ENGINE_ENGINE_FIXTURE_H_
#define GEMMD_TESTS_SERVER_ENGINE_ENGINE_FIXTURE_H_

#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cpu/backend.h"
#include "server/engine/request_pipeline.h"
#include "server/memory/staging_buffer.h"
#include "tests/support/temporary_directory.h"

namespace gemmd {

class VectorSource : public ByteSource {
 public:
  explicit VectorSource(std::vector<float> values)
      : values_(std::move(values)) {}

  void Copy(ByteRange range, void* destination) const override {
    std::memcpy(destination,
                reinterpret_cast<const char*>(values_.data()) + range.offset,
                range.size);
  }

 private:
  const std::vector<float> values_;
};

inline InlineTensor MakeInlineTensor(Dims dims, std::vector<float> values) {
  const TensorSpec spec = {DType::kF32, std::move(dims)};
  return {spec,
          {std::make_shared<VectorSource>(std::move(values)),
           {.size = GetByteCount(spec)}}};
}

// Posted tasks run only when the test asks, so the test decides the order of
// events.
class FakeFrontEnd : public RequestPipeline {
 public:
  using Response = absl::StatusOr<std::vector<float>>;

  FakeFrontEnd(const Engine& engine, const Options& options)
      : RequestPipeline(engine, options) {}

  JobPtr SubmitRequest(uint64_t id, absl::StatusOr<MatmulRequest> request) {
    JobPtr job;
    ProcessEvent([&] { job = AddRequest(id, std::move(request)); });
    return job;
  }

  void SetResponseCapacity(bool has_capacity) {
    ProcessEvent([&] { has_response_capacity_ = has_capacity; });
  }

  // Blocks until a task has been posted, and runs it.
  void RunNextTask() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !tasks_.empty(); });
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }

  bool HasResponse(uint64_t id) {
    const std::scoped_lock lock(mutex_);
    return responses_.contains(id);
  }

  Response WaitForResponse(uint64_t id) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return responses_.contains(id); });
    return responses_.at(id);
  }

 private:
  bool HasResponseCapacity() override { return has_response_capacity_; }

  void PostTask(std::function<void()> task) override {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    changed_.notify_all();
  }

  void SendResponses(absl::Span<Completion> completions) override {
    const std::scoped_lock lock(mutex_);
    for (auto& [id, reserved_bytes, result] : completions) {
      Response response = result.ok() ? Response(CopyValues(result->d))
                                      : Response(result.status());
      result = absl::UnknownError("consumed");  // Releases the staging memory.
      EXPECT_TRUE(responses_.emplace(id, std::move(response)).second)
          << "request " << id << " completed twice";
    }
    changed_.notify_all();
  }

  static std::vector<float> CopyValues(const OutputBuffer& buffer) {
    std::vector<float> values(buffer.size / sizeof(float));
    std::memcpy(values.data(), buffer.data, buffer.size);
    return values;
  }

  bool has_response_capacity_ = true;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  std::map<uint64_t, Response> responses_;
};

class EngineTest : public testing::Test {
 protected:
  static constexpr int64_t kStagingBytes = 1 << 20;

  std::shared_ptr<FakeFrontEnd> MakeFrontEnd(OverloadPolicy policy) {
    return std::make_shared<FakeFrontEnd>(
        engine_,
        RequestPipeline::Options{.connection = 1, .overload_policy = policy});
  }

  // Stores `elements` as a weight, which is not yet resident.
  void PutWeight(const std::string& name, const TensorSpec& spec,
                 const void* elements) {
    const auto upload = weights_->BeginPut(name, spec).value();
    ASSERT_EQ(upload->Append({static_cast<const char*>(elements),
                              static_cast<size_t>(GetByteCount(spec))}),
              absl::OkStatus());
    ASSERT_EQ(weights_->FinishPut(*upload, OverwritePolicy::kReplace),
              absl::OkStatus());
  }

  // Reserves all staging memory for another connection.
  ReservationPtr ExhaustStaging() {
    return admission_.TryReserve({MemoryClass::kUnaryCall, 2, kStagingBytes})
        .value();
  }

  const TemporaryDirectory directory_;
  const std::unique_ptr<Backend> backend_ = cpu::OpenBackend(1);
  Metrics metrics_;
  const StagingBuffer staging_ =
      StagingBuffer::Create(*backend_, kStagingBytes).value();
  AdmissionController admission_{staging_.range()};
  const std::unique_ptr<WeightManager> weights_ =
      WeightManager::Create(
          *backend_,
          {.directory = directory_.GetPath("weights"), .cache_bytes = 1 << 20},
          [](auto) {})
          .value();
  Scheduler scheduler_{StreamPool::Create(*backend_, 2).value(), metrics_,
                       /*worker_count=*/2};
  const Engine engine_ = {*weights_,
                          admission_,
                          scheduler_,
                          metrics_,
                          {.max_result_bytes = kStagingBytes / 2,
                           .max_operation_count = 1 << 30,
                           .batch = {.flops = 1e9, .bytes = 1 << 20}}};
};

}  // namespace gemmd

#endif  // GEMMD_TESTS_SERVER_ENGINE_ENGINE_FIXTURE_H_
