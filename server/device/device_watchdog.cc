#include "server/device/device_watchdog.h"

#include <atomic>
#include <list>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "common/base/periodic_task.h"
#include "common/base/status_macros.h"
#include "common/base/stopwatch.h"

namespace gemmd {
namespace {

constexpr absl::Duration kCheckPeriod = absl::Milliseconds(50);

// Thread-safe.
class Watchdog {
 public:
  explicit Watchdog(WatchdogOptions options) : options_(std::move(options)) {}

  // The stopwatch lives as long as this watchdog.
  Stopwatch& AddStopwatch() {
    absl::MutexLock lock(&mutex_);
    return stopwatches_.emplace_back();
  }

  void RecordFailure(absl::string_view cause) {
    absl::MutexLock lock(&mutex_);
    failure_.Update(
        absl::UnavailableError(absl::StrCat("the device has failed: ", cause)));
    has_failed_ = true;
  }

  absl::Status GetStatus() const {
    if (!has_failed_) return absl::OkStatus();
    absl::MutexLock lock(&mutex_);
    return failure_;
  }

 private:
  bool IsAnyStreamHung() const {
    absl::MutexLock lock(&mutex_);
    return std::ranges::any_of(stopwatches_, [&](const Stopwatch& stopwatch) {
      return stopwatch.GetElapsedTime() > options_.hang_timeout;
    });
  }

  void CheckDevice() {
    if (IsAnyStreamHung()) {
      RecordFailure(absl::StrCat("a stream is hung, blocked for more than ",
                                 absl::FormatDuration(options_.hang_timeout),
                                 " (--device-timeout)"));
    }
    if (has_failed_ && !std::exchange(is_failure_reported_, true)) {
      options_.on_failure(GetStatus());
    }
  }

  const WatchdogOptions options_;
  mutable absl::Mutex mutex_;
  std::list<Stopwatch> stopwatches_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> has_failed_ = false;
  bool is_failure_reported_ = false;  // Used only by `check_task_`.
  PeriodicTask check_task_{kCheckPeriod, [this] { CheckDevice(); }};
};

class MonitoredStream : public Stream {
 public:
  MonitoredStream(std::unique_ptr<Stream> stream, Watchdog& watchdog)
      : stream_(std::move(stream)),
        watchdog_(watchdog),
        stopwatch_(watchdog.AddStopwatch()) {}

  absl::Status CopyMemory(const Transfer& transfer) override {
    return EnqueueWork([&] { return stream_->CopyMemory(transfer); });
  }

  absl::Status PackWeight(const WeightShape& shape, const Operand& b,
                          void* destination) override {
    return EnqueueWork(
        [&] { return stream_->PackWeight(shape, b, destination); });
  }

  absl::Status LaunchGemm(const ProblemGroup& group) override {
    return EnqueueWork([&] { return stream_->LaunchGemm(group); });
  }

  // Waits after a failure too, since enqueued work may still access its memory.
  absl::StatusOr<std::vector<KernelTime>> Synchronize() override {
    absl::StatusOr<std::vector<KernelTime>> kernel_times;
    GEMMD_RETURN_IF_ERROR(MonitorCall([&] {
      kernel_times = stream_->Synchronize();
      return kernel_times.status();
    }));
    return kernel_times;
  }

 private:
  absl::Status EnqueueWork(const auto& call) {
    GEMMD_RETURN_IF_ERROR(watchdog_.GetStatus());
    return MonitorCall(call);
  }

  absl::Status MonitorCall(const auto& call) {
    stopwatch_.Start();
    absl::Status status = call();
    stopwatch_.Stop();
    if (absl::IsUnavailable(status)) watchdog_.RecordFailure(status.message());
    GEMMD_RETURN_IF_ERROR(watchdog_.GetStatus());
    return status;
  }

  const std::unique_ptr<Stream> stream_;
  Watchdog& watchdog_;
  Stopwatch& stopwatch_;
};

class MonitoredBackend : public Backend {
 public:
  MonitoredBackend(std::unique_ptr<Backend> backend, WatchdogOptions options)
      : backend_(std::move(backend)), watchdog_(std::move(options)) {}

  const DeviceInfo& info() const override { return backend_->info(); }

  absl::StatusOr<Buffer> AllocateMemory(MemorySpace memory,
                                        int64_t bytes) override {
    return backend_->AllocateMemory(memory, bytes);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      int64_t workspace_bytes) override {
    return MonitorStream(backend_->CreateStream(workspace_bytes));
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateHighPriorityStream(
      int64_t workspace_bytes) override {
    return MonitorStream(backend_->CreateHighPriorityStream(workspace_bytes));
  }

  PackedLayout GetPackedLayout(const WeightShape& shape) const override {
    return backend_->GetPackedLayout(shape);
  }

 private:
  absl::StatusOr<std::unique_ptr<Stream>> MonitorStream(
      absl::StatusOr<std::unique_ptr<Stream>> stream) {
    GEMMD_RETURN_IF_ERROR(stream.status());
    return std::make_unique<MonitoredStream>(*std::move(stream), watchdog_);
  }

  const std::unique_ptr<Backend> backend_;
  Watchdog watchdog_;
};

}  // namespace

std::unique_ptr<Backend> AttachWatchdog(std::unique_ptr<Backend> backend,
                                        WatchdogOptions options) {
  return std::make_unique<MonitoredBackend>(std::move(backend),
                                            std::move(options));
}

}  // namespace gemmd
