// The `sweep` workload: one caller's latency by row count and idle time, and
// the CPU use at a low call rate.

#ifndef GEMMD_BENCHMARKS_SERVICE_SWEEP_WORKLOAD_H_
#define GEMMD_BENCHMARKS_SERVICE_SWEEP_WORKLOAD_H_

#include "absl/status/statusor.h"
#include "benchmarks/service/benchmark_config.h"
#include "benchmarks/service/csv_report.h"

namespace gemmd::bench {

absl::StatusOr<CsvRows> MeasureSweep(const BenchmarkConfig& config);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_SWEEP_WORKLOAD_H_
