#include "server/telemetry/metrics.h"

#include <array>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "prometheus/counter.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace gemmd {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Histogram;
using prometheus::Labels;

const Histogram::BucketBoundaries kDurationBuckets = {
    2.5e-6, 5e-6, 1e-5,   2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3,
    5e-3,   1e-2, 2.5e-2, 5e-2,   0.1,  0.25, 0.5,    1,    2.5,  10};
const Histogram::BucketBoundaries kBatchSizeBuckets = {1,  2,  4,   8,   16,
                                                       32, 64, 128, 256, 512};

// Accumulates durations for one batched update of a histogram.
class HistogramAccumulator {
 public:
  void AddDuration(absl::Duration duration) {
    const double seconds = absl::ToDoubleSeconds(duration);
    ++bucket_counts_[absl::c_lower_bound(kDurationBuckets, seconds) -
                     kDurationBuckets.begin()];
    sum_ += seconds;
  }
  void UpdateHistogram(Histogram& histogram) const {
    histogram.ObserveMultiple(bucket_counts_, sum_);
  }

 private:
  std::vector<double> bucket_counts_ =
      std::vector<double>(kDurationBuckets.size() + 1);
  double sum_ = 0;
};

}  // namespace

// A counter for each status code.
class StatusCodeCounters {
 public:
  StatusCodeCounters(Family<Counter>& family, Labels labels)
      : family_(family),
        labels_(std::move(labels)),
        ok_(GetCounter(absl::StatusCode::kOk)) {}

  // Creates the series on first use.
  Counter& GetCounter(absl::StatusCode code) const {
    Labels labels = labels_;
    labels["code"] = absl::StatusCodeToString(code);
    return family_.Add(labels);
  }
  Counter& ok() const { return ok_; }

 private:
  Family<Counter>& family_;
  Labels labels_;
  Counter& ok_;
};

struct Metrics::Families {
  Family<Counter>& AddCounterFamily(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }
  Family<Histogram>& AddHistogramFamily(const char* name,
                                        const char* help) const {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(
        *registry);
  }

  Histogram& GetKernelHistogram(const KernelTime& time) {
    absl::MutexLock lock(&mutex);
    Histogram*& histogram =
        kernel_histograms[{time.stage, time.kernel, time.dtype}];
    if (histogram == nullptr) {
      histogram = &kernel_duration.Add(
          {{"stage", std::string(GetStageName(time.stage))},
           {"kernel", std::string(time.kernel)},
           {"dtype", std::string(GetDTypeName(time.dtype))}},
          kDurationBuckets);
    }
    return *histogram;
  }

  std::shared_ptr<prometheus::Registry> registry =
      std::make_shared<prometheus::Registry>();

  Family<Counter>& rpcs = AddCounterFamily(
      "gemmd_rpcs_total", "Completed RPCs. A streaming RPC counts once.");
  Family<Histogram>& rpc_duration =
      AddHistogramFamily("gemmd_rpc_duration_seconds",
                         "RPC duration, from arrival to completion.");
  StatusCodeCounters calls = {
      AddCounterFamily("gemmd_calls_total",
                       "Completed matmul calls, unary or streaming."),
      {}};
  Histogram& call_duration =
      AddHistogramFamily("gemmd_call_duration_seconds",
                         "Matmul call latency, from decoding to response.")
          .Add({}, kDurationBuckets);
  Counter& received_bytes = AddCounterFamily("gemmd_received_bytes_total",
                                             "Tensor bytes in matmul requests.")
                                .Add({});
  Counter& sent_bytes = AddCounterFamily("gemmd_sent_bytes_total",
                                         "Tensor bytes in matmul responses.")
                            .Add({});
  Histogram& queue_duration =
      AddHistogramFamily(
          "gemmd_queue_duration_seconds",
          "Time that a call or subtask waits for a device stream.")
          .Add({}, kDurationBuckets);
  Histogram& batch_duration =
      AddHistogramFamily(
          "gemmd_batch_duration_seconds",
          "Batch duration on its device stream, including copies.")
          .Add({}, kDurationBuckets);
  Histogram& batch_size =
      AddHistogramFamily("gemmd_batch_size", "Number of calls per batch.")
          .Add({}, kBatchSizeBuckets);
  Family<Counter>& operations =
      AddCounterFamily("gemmd_operations_total",
                       "Arithmetic operations: 2 * m * n * k per matmul.");
  Family<Histogram>& kernel_duration =
      AddHistogramFamily("gemmd_kernel_duration_seconds",
                         "Kernel duration, measured on the device.");

  std::array<Counter*, kDTypes.size()> operations_by_dtype = {};
  absl::Mutex mutex;
  absl::flat_hash_map<std::tuple<KernelStage, absl::string_view, DType>,
                      Histogram*>
      kernel_histograms ABSL_GUARDED_BY(mutex);
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {
  for (const DType dtype : kDTypes) {
    families_->operations_by_dtype[static_cast<int>(dtype)] =
        &families_->operations.Add(
            {{"dtype", std::string(GetDTypeName(dtype))}});
  }
  // rate() misses the first increment of a series that did not exist at zero.
  for (int code = 0;
       code <= static_cast<int>(absl::StatusCode::kUnauthenticated); ++code) {
    families_->calls.GetCounter(static_cast<absl::StatusCode>(code));
  }
}

Metrics::~Metrics() = default;

void Metrics::RecordBatch(const BatchRecord& batch,
                          absl::Span<const KernelTime> kernels) {
  Families& families = *families_;
  HistogramAccumulator queue_times;
  for (const absl::Duration queue_time : batch.queue_times) {
    queue_times.AddDuration(queue_time);
  }
  queue_times.UpdateHistogram(families.queue_duration);
  families.batch_size.Observe(static_cast<double>(batch.queue_times.size()));
  families.batch_duration.Observe(absl::ToDoubleSeconds(batch.duration));
  families.operations_by_dtype[static_cast<int>(batch.dtype)]->Increment(
      batch.flops);
  RecordKernels(kernels);
}

void Metrics::RecordKernels(absl::Span<const KernelTime> kernels) {
  for (const KernelTime& kernel : kernels) {
    families_->GetKernelHistogram(kernel).Observe(
        absl::ToDoubleSeconds(kernel.duration));
  }
}

void Metrics::RecordCalls(absl::Span<const CallRecord> calls) {
  Families& families = *families_;
  HistogramAccumulator durations;
  double success_count = 0;
  CallRecord totals;
  for (const CallRecord& call : calls) {
    durations.AddDuration(call.duration);
    totals.received_bytes += call.received_bytes;
    totals.sent_bytes += call.sent_bytes;
    if (call.code == absl::StatusCode::kOk) {
      ++success_count;
    } else {
      families.calls.GetCounter(call.code).Increment();
    }
  }
  durations.UpdateHistogram(families.call_duration);
  families.calls.ok().Increment(success_count);
  families.received_bytes.Increment(static_cast<double>(totals.received_bytes));
  families.sent_bytes.Increment(static_cast<double>(totals.sent_bytes));
}

void Metrics::RecordChunk(int64_t bytes) {
  families_->received_bytes.Increment(static_cast<double>(bytes));
}

Metrics::RpcRecorder Metrics::AddMethod(absl::string_view method) {
  const Labels labels = {{"method", std::string(method)}};
  return [codes = StatusCodeCounters(families_->rpcs, labels),
          &durations = families_->rpc_duration.Add(labels, kDurationBuckets)](
             absl::StatusCode code, absl::Duration duration) {
    (code == absl::StatusCode::kOk ? codes.ok() : codes.GetCounter(code))
        .Increment();
    durations.Observe(absl::ToDoubleSeconds(duration));
  };
}

std::shared_ptr<prometheus::Collectable> Metrics::collectable() const {
  return families_->registry;
}

}  // namespace gemmd
